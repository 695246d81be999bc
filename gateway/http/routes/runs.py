"""The routes that start, list, show, cancel and follow runs.

A stream queues nothing: the next batch is read from the log only once the follower has taken the last.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from typing import Annotated, Self, cast

import msgspec
from msgspec import Meta, Struct
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.responses import Response
from starlette.websockets import WebSocket

from runwatch.core.model.errors import InvalidInput, NotFound, RunwatchError
from runwatch.core.model.options import with_fields
from runwatch.core.model.output import Event
from runwatch.core.model.runs import (
    CancelRun,
    FollowRun,
    GetRun,
    ListRuns,
    Run,
    RunProgress,
    RunSpec,
    StartRun,
    Status,
)
from runwatch.core.model.units import parse_duration
from runwatch.gateway.http import options
from runwatch.gateway.http.replies import Failure, Problem, encode, problem, status_of
from runwatch.gateway.http.routing import (
    KEY_HEADER,
    Input,
    RequestContext,
    Route,
    server_state,
    while_connected,
)
from runwatch.gateway.operations.output import LARGEST_NUMBER, OutputEvent

RESUME_HEADER = "Last-Event-ID"
Feed = AsyncGenerator[RunProgress, None]


@with_fields(options.body_fields(RunSpec))
class Start(Input, frozen=True, kw_only=True):
    """A run to start."""

    target: Annotated[str, Meta(description="HOST/NAME, a name, a sandbox's id or a Compose project")]
    command: Annotated[tuple[str, ...], Meta(description='Shell text is ["sh", "-c", TEXT]')]


class Filters(Input, frozen=True):
    status: Annotated[str, Meta(description="One, or several with commas between")] | None = None
    target: Annotated[str, Meta(description="HOST/NAME or NAME; either may be a glob")] | None = None
    since: Annotated[str, Meta(description="An RFC 3339 time, or how long ago, as 10m")] | None = None
    principal: str | None = None
    before: Annotated[str, Meta(description="A run's id: the page after it")] | None = None
    limit: int = 50


class Cancellation(Input, frozen=True):
    reason: str | None = None


async def start_run(context: RequestContext, body: Start) -> Run:
    """Start a run, without waiting for it."""
    spec = RunSpec(target=body.target, command=body.command, **options.spec_fields(RunSpec, body))
    return await options.start(context, body, lambda launch: StartRun(spec, launch))


async def list_runs(context: RequestContext, query: Filters) -> list[Run]:
    """List the workspace's runs, newest first."""
    request = ListRuns(
        _parse_statuses(query.status) if query.status else (),
        query.target,
        _parse_since(query.since) if query.since else None,
        query.limit,
        query.before,
        query.principal,
    )
    return await context.client.call(request)


async def get_run(context: RequestContext, id: str) -> Run:
    """Show a run."""
    return await context.client.call(GetRun(id))


async def cancel_run(context: RequestContext, id: str, body: Cancellation) -> Run:
    """Ask for a run to be stopped. It is `stopping` until that is confirmed; a finished one is unchanged."""
    return await context.client.call(CancelRun(id, body.reason))


def _parse_statuses(text: str) -> tuple[Status, ...]:
    try:
        return tuple(dict.fromkeys(map(Status, text.split(","))))
    except ValueError:
        raise InvalidInput(f"{text[:100]!r} is not a status; give any of {', '.join(Status)}") from None


def _parse_since(text: str) -> datetime:
    try:
        if ":" not in text and "-" not in text:
            return datetime.now(UTC) - timedelta(milliseconds=parse_duration(text))
        moment: datetime = msgspec.convert(text, Annotated[datetime, Meta(tz=True)])
        return moment.astimezone(UTC)
    except (msgspec.ValidationError, OverflowError):
        raise InvalidInput(
            f"{text[:100]!r} is not a time; write one as 2030-01-31T12:00:00Z, or as 10m"
        ) from None


class Cursor(Input, frozen=True):
    after_seq: Annotated[int, Meta(ge=-1, le=LARGEST_NUMBER, description="The last event that you have")] = -1


class StreamedOutput(OutputEvent, frozen=True):
    base64: Annotated[bytes | None, Meta(description="The exact bytes, where they are not valid UTF-8")]

    @classmethod
    def of(cls, event: Event) -> Self:
        text = event.text
        exact = event.whole if "\ufffd" in text and text.encode() != event.whole else None
        return cls(event.seq, event.time, event.stream, text, exact)


class OutputFrame(StreamedOutput, frozen=True, tag="output"):
    pass


class StatusFrame(Struct, frozen=True, tag="status"):
    run: Run


class ErrorFrame(Struct, frozen=True, tag="error"):
    error: Problem


Frame = OutputFrame | StatusFrame | ErrorFrame


async def follow_events(context: RequestContext, id: str, query: Cursor) -> Response:
    """Follow a run as server-sent events.

    Each `output` event has its seq as its id. The last is `status`, with the run, or `error`.
    A stream that ends with neither was cut: ask again with Last-Event-ID, which overrides after_seq.
    """
    after = query.after_seq
    if resumed := context.connection.headers.get(RESUME_HEADER):
        if not re.fullmatch(r"-1|[0-9]{1,18}", resumed):
            raise InvalidInput(f"{RESUME_HEADER} is {resumed[:40]!r}; send the id of the last event you have")
        after = int(resumed)
    return EventSourceResponse(
        _as_events(await _open_feed(context, id, after)),
        ping=server_state(context.connection.scope).heartbeat_seconds,
        ping_message_factory=lambda: ServerSentEvent(comment="heartbeat", sep="\n"),
    )


async def follow_frames(context: RequestContext, id: str, query: Cursor) -> None:
    """Follow a run over a WebSocket.

    Each text frame is one JSON object. The last is of type `status` or `error`.
    """
    socket = cast(WebSocket, context.connection)
    feed = await _open_feed(context, id, query.after_seq)
    await socket.accept()
    await while_connected(socket, _send_frames(socket, feed))


async def _open_feed(context: RequestContext, run: str, after: int) -> Feed:
    """Begin to follow a run. The first reply is awaited now, so that a refusal gets its own HTTP status."""
    feed = await context.exit_stack.enter_async_context(
        aclosing(context.client.stream(FollowRun(run, after)))
    )
    first = await anext(feed)
    if first.run and first.run.pruned and after < first.run.last_seq:  # its status alone would hide the gap
        raise NotFound(f"the log of run {first.run.id} was pruned; /api/runs/{first.run.id} has its record")
    return await context.exit_stack.enter_async_context(aclosing(_prepend(first, feed)))


async def _prepend(first: RunProgress, rest: Feed) -> Feed:
    yield first
    async for progress in rest:
        yield progress


async def _as_events(feed: Feed) -> AsyncGenerator[bytes, None]:
    yield b": following\n\n"  # some clients and proxies show no headers until there is a body
    run = None
    try:
        async for progress in feed:
            run = progress.run or run
            if progress.events:
                yield b"".join(
                    b"id: %d\nevent: output\ndata: %b\n\n" % (event.seq, encode(StreamedOutput.of(event)))
                    for event in progress.events
                )
    except RunwatchError as error:
        yield b"event: error\ndata: %b\n\n" % encode(Failure(problem(error)))
    else:
        yield b"event: status\ndata: %b\n\n" % encode(run)


async def _send_frames(socket: WebSocket, feed: Feed) -> None:
    async def send(frame: Frame) -> None:
        await socket.send_text(encode(frame).decode())

    run = None
    try:
        async for progress in feed:
            run = progress.run or run
            for event in progress.events:
                await send(OutputFrame.of(event))
    except RunwatchError as error:
        await send(ErrorFrame(problem(error)))
        await socket.close(4000 + status_of(error), error.code)
    else:
        await send(StatusFrame(cast(Run, run)))
        await socket.close()


ROUTES = [
    Route("POST", "/api/runs", start_run, 202, headers=[KEY_HEADER]),
    Route("GET", "/api/runs", list_runs),
    Route("GET", "/api/runs/{id}", get_run),
    Route("POST", "/api/runs/{id}/cancel", cancel_run),
    Route(
        "GET", "/api/runs/{id}/events", follow_events, headers=[RESUME_HEADER], media_type="text/event-stream"
    ),
    Route("GET", "/api/runs/{id}/stream", follow_frames, 101),
]
