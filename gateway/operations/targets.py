"""Lists targets, and runs commands in and reads the logs of containers that already exist."""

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
from runwatch.gateway.operations.output import MaxBytes, Result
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


class ListTargetsPage(Arguments, frozen=True):
    offset: Annotated[int, Meta(ge=0, description="How many targets to pass over")] = 0
    max_bytes: MaxBytes | None = None


class TargetsPage(Targets, frozen=True):
    total: int
    next_offset: Annotated[int | None, Meta(description="The offset of the next page, if there is one")]


async def list_targets(client: AsyncSupervisorClient) -> Targets:
    """List every host's targets, and say which hosts did not answer."""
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


async def list_targets_page(client: AsyncSupervisorClient, arguments: ListTargetsPage) -> TargetsPage:
    """Return as many targets from an offset as fit in a reply."""
    listed = await list_targets(client)
    targets = listed.targets[arguments.offset :]
    ends = list(accumulate(len(encode(target)) for target in targets))

    def page(limit: int) -> TargetsPage:
        count = max(1, bisect_right(ends, limit))
        next_offset = arguments.offset + count if count < len(targets) else None
        return TargetsPage(targets[:count], listed.unreached, len(listed.targets), next_offset)

    return fit_reply(page, arguments.max_bytes)


async def apps_exec(
    client: AsyncSupervisorClient, arguments: AppsExec, wait: WaitOptions, key: str | None = None
) -> Result:
    """Run shell text in a container or a Compose project, and wait."""
    spec = RunSpec(
        target=arguments.app,
        command=(*LOGIN_SHELL, arguments.command),
        keep_path=True,
        service=arguments.service or None,
        user=arguments.user or None,
        workdir=arguments.workdir or None,
        timeout_ms=arguments.timeout_ms,
    )
    starting = client.call(StartRun(spec, Launch(key=key)))
    return await run_and_wait(client, starting, wait, arguments.max_bytes, has_key=key is not None)


async def apps_logs(client: AsyncSupervisorClient, arguments: AppsLogs) -> Logs:
    """Return the end of a container's own output."""
    pieces, size, total = deque[bytes](), 0, 0
    request, earlier = (
        TailTarget(arguments.app, arguments.service or None, arguments.lines, mark_earlier=True),
        False,
    )
    async with aclosing(client.stream(request)) as batches:
        async for batch in batches:
            if batch[0].stream is Stream.SYSTEM and batch[0].data == EARLIER_LINES:
                earlier = True
                continue
            for event in batch:
                pieces.append(event.text.encode())
                size += len(pieces[-1])
                total += len(pieces[-1])
            while size - len(pieces[0]) >= (arguments.max_bytes or RESULT_BYTES):
                size -= len(pieces.popleft())
    end = b"".join(pieces)

    def logs(limit: int) -> Logs:
        text = end[-limit:].decode(errors="ignore")  # only the cut can split a character
        return Logs(
            arguments.app, text, text.count("\n") + (text[-1:] not in ("", "\n")), total > limit, earlier
        )

    return fit_reply(logs, arguments.max_bytes)
