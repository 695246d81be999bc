"""500 followers of one run over HTTP, beside 500 followers of a container's log on the engine's own API.

One process holds all of the followers. With httpx that took most of a core, so they use aiohttp.
"""

import asyncio
import json
import re
import resource
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from pathlib import Path

import aiohttp
from websockets.asyncio.client import connect

from bench.rows import Row
from tests.cli.team import Team, opened_team
from tests.gateway.http.serving import Api, Server
from tests.lab import images
from tests.lab.lab import Lab

FOLLOWERS, LINES = 500, 100
JOINS_PER_SECOND = 80  # under a token's default rate
# Each line has its number, and the time at which it was printed.
SCRIPT = f"""echo ready; until [ -e /tmp/go ]; do sleep 0.1; done; rm /tmp/go
for n in $(seq {LINES}); do echo "line $n $EPOCHREALTIME"; sleep 0.1; done"""
LINE = re.compile(r"line (\d+) ([\d.]+)\n")

Follow = Callable[[], AsyncIterator[str]]


def measure() -> Iterator[Row]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(most[0], 4 * FOLLOWERS), most[1]))
    with Lab() as lab, tempfile.TemporaryDirectory() as home, opened_team(Path(home), lab) as team:
        theirs = _of_the_engine(team)
        container = lab.container(images.BASH, name=f"{team.container}-bash")
        for name, follow in {"server-sent events": _events, "WebSocket": _frames}.items():
            with Server() as server:
                api = Api(server, team.token()[1]["RUNWATCH_TOKEN"])
                run = api.start(container, SCRIPT)
                ours = asyncio.run(_delays(partial(follow, api, run), partial(_go, team, container)))
                for share, index in {"median": 49, "99th percentile": 98}.items():
                    work = f"a line's delay to each of {FOLLOWERS} followers, {name}, {share}"
                    yield Row(work, ours[index], "ms", "the engine's `logs?follow`", theirs[index])
                yield Row(f"the server's memory afterwards, {name}", server.memory / 1e6, "MB")
                api.close()


def _of_the_engine(team: Team) -> list[float]:
    container = team.engine.container(images.BASH, command=["sh", "-c", SCRIPT])

    async def follow() -> AsyncIterator[str]:
        socket = aiohttp.UnixConnector(team.engine.docker_host.removeprefix("unix://"))
        url = f"http://docker/containers/{container}/logs?follow=1&stdout=1"
        async with aiohttp.ClientSession(connector=socket) as http, http.get(url) as reply:
            async for data in reply.content.iter_any():
                yield data.decode("latin-1")

    return asyncio.run(_delays(follow, partial(_go, team, container)))


def _go(team: Team, container: str) -> None:
    team.engine.docker("exec", container, "touch", "/tmp/go")


async def _events(api: Api, run: str) -> AsyncIterator[str]:
    async def records() -> AsyncIterator[dict]:
        async with (
            aiohttp.ClientSession(headers=api.authorization, raise_for_status=True) as http,
            http.get(str(api.base_url.join(f"/api/runs/{run}/events"))) as reply,
        ):
            async for line in reply.content:
                if line.startswith(b"data: "):
                    yield json.loads(line[6:])

    async for text in _in_order(records()):
        yield text


async def _frames(api: Api, run: str) -> AsyncIterator[str]:
    url = str(api.base_url.join(f"/api/runs/{run}/stream").copy_with(scheme="ws"))
    async with connect(url, additional_headers=api.authorization, proxy=None) as socket:
        async for text in _in_order(json.loads(frame) async for frame in socket):
            yield text


async def _in_order(records: AsyncIterator[dict]) -> AsyncIterator[str]:
    """Fails unless every event comes once, in order, and then the run's status."""
    expected, last = 0, {}
    async for last in records:
        if "seq" in last:
            if last["seq"] != expected:
                raise RuntimeError(f"event {last['seq']} came in place of {expected}")
            expected += 1
            yield last["text"]
    run = last.get("run", last)
    if (run.get("status"), run.get("last_seq")) != ("succeeded", expected - 1):
        raise RuntimeError(f"a stream ended after {expected} events with {last}")


async def _delays(follow: Follow, go: Callable[[], None]) -> list[float]:
    """The percentiles, in milliseconds, from a line's printing to its arrival."""
    delays: list[float] = []
    joined = asyncio.Semaphore(0)

    async def follower() -> None:
        numbers, unread = [], ""
        async with aclosing(follow()) as texts:
            await anext(texts)
            joined.release()
            async for text in texts:
                now, unread = time.time(), unread + text
                while line := LINE.search(unread):
                    numbers.append(int(line[1]))
                    delays.append((now - float(line[2])) * 1000)
                    unread = unread[line.end() :]
        if numbers != list(range(1, LINES + 1)):
            raise RuntimeError(f"a follower got the lines {numbers}")

    async with asyncio.TaskGroup() as followers:
        for _ in range(FOLLOWERS):
            followers.create_task(follower())
            await asyncio.gather(joined.acquire(), asyncio.sleep(1 / JOINS_PER_SECOND))
        await asyncio.to_thread(go)
    return statistics.quantiles(delays, n=100)
