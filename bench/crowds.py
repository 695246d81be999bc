"""Many containers, and a long history of runs."""

import asyncio
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import docker

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.runs import Run, RunSpec, Status
from runwatch.core.store import runs
from runwatch.core.store.database import Database
from runwatch.core.store.run_state import Location, RunState
from tests.lab import images
from tests.lab.lab import Lab


def add_containers(lab: Lab, prefix: str, count: int, *, running: bool) -> list[str]:
    names = [f"{prefix}-{number}" for number in range(count)]
    lab.load(images.BUSYBOX)
    with docker.APIClient(lab.docker_host, version="auto") as engine, ThreadPoolExecutor(4) as pool:
        no_network = engine.create_host_config(network_mode="none")

        def add(name: str) -> None:
            engine.create_container(images.BUSYBOX, ["sleep", "100000"], name=name, host_config=no_network)
            if running:
                engine.start(name)

        list(pool.map(add, names))
    return names


def add_history(client: SupervisorClient, count: int) -> None:
    """Straight into the database, with the supervisor stopped."""

    def insert(connection: sqlite3.Connection) -> None:
        state = RunState(location=Location(host="docker", endpoint=Endpoint(url="local"), target_id=""))
        for number in range(count):
            began = datetime.now(UTC) - timedelta(seconds=30 * (count - number))
            spec = RunSpec(target=f"docker/web-{number % 1000}", command=("sh", "-c", f"./job.sh {number}"))
            failed = number % 20 == 0
            run = Run(
                id=os.urandom(6).hex(),
                target=spec.target,
                command=spec.command,
                status=Status.FAILED if failed else Status.SUCCEEDED,
                exit_code=int(failed),
                principal="owner",
                created_at=began,
                started_at=began,
                finished_at=began + timedelta(seconds=2),
                duration_ms=2000,
                pruned=True,
            )
            runs.insert(connection, run, spec, state, None, "")

    client.stop_supervisor()
    database = Database(client.paths.database)
    asyncio.run(database.write(insert))
    database.close()
