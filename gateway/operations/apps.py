"""Containers and Compose projects that already exist."""

from collections import deque
from contextlib import aclosing
from typing import Annotated

from msgspec import Meta, Struct

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.hosts import HostState, Target, name_order
from runwatch.core.model.requests.runs import Launch, StartRun
from runwatch.core.model.requests.targets import ListTargets, TailTarget
from runwatch.core.model.runs import LOGIN_SHELL, RunSpec
from runwatch.gateway.operations.arguments import Arguments
from runwatch.gateway.operations.results import DEFAULT_BYTES, MOST_BYTES, Result
from runwatch.gateway.operations.runs import run_and_wait
from runwatch.gateway.operations.waiting import Patience

App = Annotated[str, Meta(min_length=1, description="A container or a Compose project, as NAME or HOST/NAME")]
Service = Annotated[str, Meta(description="The service, where a Compose project has several")]
ShellText = Annotated[str, Meta(min_length=1, description="Shell text, which runs through `sh -lc`")]


class AppsExec(Arguments, frozen=True):
    app: App
    command: ShellText
    service: Service | None = None
    user: Annotated[str, Meta(description="A name or UID[:GID]; by default, the container's")] | None = None
    workdir: Annotated[str, Meta(description="Where it runs; by default, the container's")] | None = None
    timeout_ms: Annotated[
        int, Meta(ge=1, le=600_000, description="The command is stopped after so many milliseconds")
    ] = 60_000
    max_bytes: Annotated[
        int, Meta(ge=1, le=MOST_BYTES, description="The most output to return; the log keeps the rest")
    ] = DEFAULT_BYTES


class AppsLogs(Arguments, frozen=True):
    app: App
    service: Service | None = None
    lines: Annotated[int, Meta(ge=1, le=5000, description="How many of the latest lines")] = 200


class Logs(Struct, frozen=True):
    app: str
    logs: Annotated[str, Meta(description="stdout and stderr together, oldest first")]
    lines: int
    truncated: Annotated[bool, Meta(description="The lines came to over 1 MB, so the oldest are left out")]


class Targets(Struct, frozen=True):
    targets: list[Target]
    unreached: Annotated[dict[str, str], Meta(description="Hosts that did not answer, and why")]


async def list_targets(client: AsyncClient) -> Targets:
    listings = [listing async for listing in client.stream(ListTargets())]
    listings.sort(key=lambda listing: listing.host.name)
    return Targets(
        [target for listing in listings for target in sorted(listing.targets, key=name_order)],
        {
            host.name: host.problem or host.state
            for host in (listing.host for listing in listings)
            if host.state is not HostState.UP
        },
    )


async def apps_exec(
    client: AsyncClient, asked: AppsExec, patience: Patience, key: str | None = None
) -> Result:
    spec = RunSpec(
        target=asked.app,
        command=(*LOGIN_SHELL, asked.command),
        keep_path=True,
        service=asked.service or None,
        user=asked.user or None,
        workdir=asked.workdir or None,
        timeout_ms=asked.timeout_ms,
    )
    starting = client.call(StartRun(spec, Launch(key=key)))
    return await run_and_wait(client, starting, patience, asked.max_bytes, keyed=key is not None)


async def apps_logs(client: AsyncClient, asked: AppsLogs) -> Logs:
    pieces, size, truncated = deque[bytes](), 0, False
    async with aclosing(client.stream(TailTarget(asked.app, asked.service or None, asked.lines))) as batches:
        async for batch in batches:
            for event in batch:
                pieces.append(event.text.encode())
                size += len(pieces[-1])
            truncated = truncated or size > DEFAULT_BYTES
            while size - len(pieces[0]) >= DEFAULT_BYTES:
                size -= len(pieces.popleft())
    text = b"".join(pieces)[-DEFAULT_BYTES:].decode(errors="ignore")  # only the cut can split a character
    return Logs(asked.app, text, text.count("\n") + (text[-1:] not in ("", "\n")), truncated)
