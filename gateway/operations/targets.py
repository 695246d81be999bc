"""Containers and Compose projects that already exist."""

from bisect import bisect_right
from collections import deque
from contextlib import aclosing
from itertools import accumulate
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.json import encode

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.excerpt import RESULT_BYTES, fit_reply
from runwatch.core.model.hosts import EARLIER_LINES, HostState, ListTargets, TailTarget, Target, name_order
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import LOGIN_SHELL, Launch, RunSpec, StartRun
from runwatch.gateway.operations.arguments import Arguments
from runwatch.gateway.operations.output import MaxBytes, RunResult
from runwatch.gateway.operations.runs import WaitOptions, run_and_wait

App = Annotated[str, Meta(min_length=1, description="A container or a Compose project, as NAME or HOST/NAME")]
Service = Annotated[str, Meta(description="The service, where a Compose project has several")]
ShellText = Annotated[
    str, Meta(min_length=1, description="Shell text: for bash where the image has it, else sh")
]


class AppsExec(Arguments, frozen=True):
    app: App
    command: ShellText
    service: Service | None = None
    user: Annotated[str, Meta(description="A name or UID[:GID]; by default, the container's")] | None = None
    workdir: Annotated[str, Meta(description="Where it runs; by default, the container's")] | None = None
    timeout_ms: Annotated[
        int, Meta(ge=1, le=600_000, description="The command is stopped after so many milliseconds")
    ] = 60_000
    max_bytes: MaxBytes | None = None


class AppsLogs(Arguments, frozen=True):
    app: App
    service: Service | None = None
    lines: Annotated[int, Meta(ge=1, le=5000, description="How many of the latest lines")] = 200
    max_bytes: MaxBytes | None = None


class Logs(Struct, frozen=True):
    app: str
    logs: Annotated[str, Meta(description="stdout and stderr together, oldest first")]
    lines: int
    truncated: Annotated[bool, Meta(description="The lines did not fit, so the oldest are left out")]
    earlier: Annotated[bool, Meta(description="The container printed more than the lines asked for")]


class Targets(Struct, frozen=True):
    targets: list[Target]
    unreached: Annotated[dict[str, str], Meta(description="Hosts that did not answer, and why")]


class ListTargetsFrom(Arguments, frozen=True):
    offset: Annotated[int, Meta(ge=0, description="How many targets to pass over")] = 0
    max_bytes: MaxBytes | None = None


class TargetsPage(Targets, frozen=True):
    total: int
    next_offset: Annotated[int | None, Meta(description="The offset of the next page, if there is one")]


async def page_of_targets(client: AsyncSupervisorClient, asked: ListTargetsFrom) -> TargetsPage:
    listed = await list_targets(client)
    targets = listed.targets[asked.offset :]
    ends = list(accumulate(len(encode(target)) for target in targets))

    def page(room: int) -> TargetsPage:
        count = max(1, bisect_right(ends, room))
        next_offset = asked.offset + count if count < len(targets) else None
        return TargetsPage(targets[:count], listed.unreached, len(listed.targets), next_offset)

    return fit_reply(page, asked.max_bytes)


async def list_targets(client: AsyncSupervisorClient) -> Targets:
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
    client: AsyncSupervisorClient, asked: AppsExec, patience: WaitOptions, key: str | None = None
) -> RunResult:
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


async def apps_logs(client: AsyncSupervisorClient, asked: AppsLogs) -> Logs:
    pieces, size, total = deque[bytes](), 0, 0
    request, earlier = TailTarget(asked.app, asked.service or None, asked.lines, mark_earlier=True), False
    async with aclosing(client.stream(request)) as batches:
        async for batch in batches:
            if batch[0].stream is Stream.SYSTEM and batch[0].data == EARLIER_LINES:
                earlier = True
                continue
            for event in batch:
                pieces.append(event.text.encode())
                size += len(pieces[-1])
                total += len(pieces[-1])
            while size - len(pieces[0]) >= (asked.max_bytes or RESULT_BYTES):
                size -= len(pieces.popleft())
    end = b"".join(pieces)

    def logs(room: int) -> Logs:
        text = end[-room:].decode(errors="ignore")  # only the cut can split a character
        return Logs(asked.app, text, text.count("\n") + (text[-1:] not in ("", "\n")), total > room, earlier)

    return fit_reply(logs, asked.max_bytes)
