"""A warm `apps_exec` of `true` from the MCP SDK's client, beside `docker exec`."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.measuring import race
from bench.rows import Row
from tests.cli.team import Team, opened_team
from tests.gateway.http.serving import Server
from tests.gateway.mcp.agent import Agent, on_stdio, over_http
from tests.lab.lab import Lab

LIMIT = 1
TURNS = 40


def measure() -> Iterator[Row]:
    with Lab() as lab, tempfile.TemporaryDirectory() as folder, opened_team(Path(folder), lab) as team:
        _, env = team.token()
        with on_stdio(**env) as agent:
            yield _measure(team, agent, "stdio")
        with Server() as server, over_http(server.url, env["RUNWATCH_TOKEN"]) as agent:
            yield _measure(team, agent, "HTTP")


def _measure(team: Team, agent: Agent, transport: str) -> Row:
    def call() -> None:
        if (result := agent.call("apps_exec", app=team.target, command="true"))["status"] != "succeeded":
            raise RuntimeError(f"the call went wrong: {result}")

    def bare() -> None:
        argv = ["docker", "-H", team.engine.docker_host, "exec", team.container, "true"]
        subprocess.run(argv, stdin=subprocess.DEVNULL, check=True)

    ours, theirs = race(call, bare, TURNS)
    return Row(
        f"`apps_exec` of `true`, {transport}", ours * 1000, "ms", "`docker exec`", theirs * 1000, LIMIT
    )
