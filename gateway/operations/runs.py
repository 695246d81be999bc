"""Waits for no longer than a caller will, and tells it meanwhile how things stand."""

import asyncio
import codecs
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import datetime
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import anyio
from msgspec import Meta, Struct

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import status_label
from runwatch.core.model.errors import InvalidSettings, NotFound, RunwatchError, TooMany
from runwatch.core.model.excerpt import RESULT_BYTES, fit_reply
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import CancelRun, FollowRun, GetRun, Run, StartRun, Status, WaitRun
from runwatch.core.model.sandboxes import RunFromSnapshot
from runwatch.core.model.settings import GatewaySettings
from runwatch.core.model.supervisor import GetSettings
from runwatch.core.model.units import format_size
from runwatch.gateway.operations.arguments import Arguments
from runwatch.gateway.operations.output import (
    Damaged,
    MaxBytes,
    RunResult,
    readable_events,
    result_of,
    with_short_command,
)

T = TypeVar("T")
REPORT_SECONDS = 1
UNDO_SECONDS = 10


class WaitOptions(NamedTuple):
    wait_ms: int | None = None  # never longer than the setting `gateway.wait`
    report: Callable[[str], Awaitable[None]] | None = None  # told about once a second


async def wait_for(
    client: AsyncSupervisorClient,
    task: asyncio.Task[Any],
    patience: WaitOptions,
    describe: Callable[[], Awaitable[str]],
) -> bool:
    """Whether the task ended in time."""
    began, wait_ms = time.monotonic(), GatewaySettings().wait
    with suppress(InvalidSettings):  # runs can still be awaited and cancelled
        wait_ms = (await client.call(GetSettings())).gateway.wait
    wait_ms = min(wait_ms, patience.wait_ms or wait_ms)
    while not task.done() and (left := began + wait_ms / 1000 - time.monotonic()) > 0:
        await asyncio.wait([task], timeout=min(left, REPORT_SECONDS))
        if patience.report and not task.done():
            await patience.report(await describe())
    return task.done()


async def wait_for_run(client: AsyncSupervisorClient, run: Run, patience: WaitOptions) -> Run:
    """The run once it has ended, or as it is when the time is up."""

    async def describe() -> str:
        now = await client.call(GetRun(run.id))
        printed = format_size(now.stdout_bytes + now.stderr_bytes)
        return f"run {now.id}: {status_label(now)}, {printed} of output"

    if run.status.finished:
        return run
    async with scoped_task(client.call(WaitRun(run.id))) as ending:
        if await wait_for(client, ending, patience, describe):
            return ending.result()
    return await client.call(GetRun(run.id))


@asynccontextmanager
async def scoped_task(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """A task that ends with the block."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(task, return_exceptions=True)


@asynccontextmanager
async def undone_if_cancelled(
    making: Coroutine[Any, Any, T], undo: Callable[[T], Awaitable[object]]
) -> AsyncIterator[T]:
    """A caller that leaves never learns the id of what was made for it, so nothing of it may stay."""
    async with scoped_task(making) as task:
        try:
            yield await asyncio.shield(task)
        except asyncio.CancelledError:
            # Nobody is left to tell of a failure, and what stays has a timeout.
            with anyio.move_on_after(UNDO_SECONDS, shield=True), suppress(RunwatchError):
                await undo(await task)
            raise


MOST_HELD = 128 << 20  # for each token
LAST_SECONDS = 1

logger = logging.getLogger(__name__)

Held = Counter[str | None]


class StdinTasks:
    """One for a server. Leaving its block gives up on whatever is still being sent."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._held = Held()

    async def start(
        self, client: AsyncSupervisorClient, request: StartRun | RunFromSnapshot, stdin: bytes
    ) -> Run:
        share = Held({client.token: len(stdin)})
        if self._held[client.token] + len(stdin) > MOST_HELD:
            raise TooMany(
                "this token's runs are over the limit of 128 MiB of unread stdin; wait, or cancel some"
            )
        self._held += share
        try:
            run = await client.call(request)
            if run.status is Status.WAITING:  # all of it is taken in at once, or refused as too large
                await client.write_input(run.id, stdin)
            elif not run.status.finished and run.id not in self._tasks:  # a repeat gets the first run
                self._tasks[run.id] = asyncio.create_task(self._feed(client, run.id, stdin, share))
                share = Held()
        finally:
            self._held -= share
        return run

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """The supervisor stops a run whose writer leaves, so none takes a part of its stdin for the whole."""
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=LAST_SECONDS)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _feed(self, client: AsyncSupervisorClient, run: str, stdin: bytes, share: Held) -> None:
        try:
            await client.write_input(run, stdin)
        except RunwatchError as error:
            logger.warning("run %s did not get its stdin: %s", run, error.message)
        finally:
            del self._tasks[run]
            self._held -= share


PAGE_EVENTS, SMALL_EVENT = 2000, 8192
# An event can be larger than a page. A cursor inside one is this times the bytes read, plus the event's seq.
INSIDE_EVENT = 10**9
LARGEST_NUMBER = (1 << 53) - 1

RunId = Annotated[str, Meta(min_length=1, description="A run's id")]


class RunStatus(Arguments, frozen=True):
    run_id: RunId
    wait_ms: Annotated[
        int, Meta(ge=0, le=LARGEST_NUMBER, description="How long to wait for its end, in milliseconds")
    ] = 0
    max_bytes: MaxBytes | None = None


class ReadOutput(Arguments, frozen=True):
    run_id: RunId
    after_seq: Annotated[
        int,
        Meta(
            ge=-1,
            le=LARGEST_NUMBER,
            description="A page's next_after_seq, or an event's seq; -1 for the start",
        ),
    ] = -1
    max_bytes: MaxBytes | None = None


class Cancel(Arguments, frozen=True):
    run_id: RunId


class OutputEvent(Struct, frozen=True):
    seq: int
    time: datetime
    stream: Stream
    text: str

    @classmethod
    def of(cls, event: Event) -> "OutputEvent":
        return cls(event.seq, event.time, event.stream, event.text)


class OutputPage(Struct, frozen=True):
    run_id: str
    status: Status
    events: list[OutputEvent]
    next_after_seq: Annotated[int, Meta(description="The after_seq of the next page")]
    more: Annotated[bool, Meta(description="Whether the log already has further output")]
    damaged: Damaged = False


async def run_and_wait(
    client: AsyncSupervisorClient,
    starting: Coroutine[Any, Any, Run],
    patience: WaitOptions,
    max_bytes: int | None,
    *,
    keyed: bool = False,
) -> RunResult:
    """One that is held for approval is returned at once.

    Cancelling this cancels the run, unless it has a key, with which its caller can come back for it.
    """

    async def cancel(run: Run) -> None:
        if not keyed:
            await client.call(CancelRun(run.id, "the call that waited for it was cancelled"))

    async with undone_if_cancelled(starting, cancel) as run:
        if run.status is not Status.WAITING:
            run = await wait_for_run(client, run, patience)
        return await result_of(client, run, max_bytes)


async def run_status(client: AsyncSupervisorClient, asked: RunStatus, patience: WaitOptions) -> RunResult:
    """Cancelling this leaves the run alone."""
    run = await client.call(GetRun(asked.run_id))
    if asked.wait_ms:
        run = await wait_for_run(client, run, patience._replace(wait_ms=asked.wait_ms))
    return await result_of(client, run, asked.max_bytes)


async def cancel_run(client: AsyncSupervisorClient, asked: Cancel, patience: WaitOptions) -> Run:
    """Waits until its processes are gone."""
    run = await client.call(CancelRun(asked.run_id))
    return with_short_command(await wait_for_run(client, run, patience))


async def read_output(client: AsyncSupervisorClient, asked: ReadOutput) -> OutputPage:
    skipped, seq = divmod(max(asked.after_seq, 0), INSIDE_EVENT)
    after = seq - 1 if skipped else asked.after_seq
    events: list[Event] = []
    size = -skipped
    async with aclosing(client.stream(FollowRun(asked.run_id, after, follow=False))) as replies:
        run = (await anext(replies)).run
        assert run
        if run.pruned:
            raise NotFound(f"the log of run {run.id} was pruned; only its record is left")
        async for event in readable_events(replies):
            events.append(event)
            size += len(event.data)
            if size >= (asked.max_bytes or RESULT_BYTES) or len(events) == PAGE_EVENTS:
                break
    if not events:
        return OutputPage(run.id, run.status, [], asked.after_seq, more=False)
    # A small `max_bytes` still gets a whole event, if that is of an ordinary size.
    max_bytes = asked.max_bytes and max(asked.max_bytes, min(len(events[0].whole) - skipped, SMALL_EVENT))
    return fit_reply(lambda room: _page(run, events, skipped, room), max_bytes)


def _page(run: Run, events: list[Event], skipped: int, room: int) -> OutputPage:
    """Returns the whole events that fit or, where not even the first does, a part of that one."""
    first, rest = events[0], events[0].whole[skipped:]
    text, used = codecs.utf_8_decode(rest[:room], "replace", len(rest) <= room)
    page = [OutputEvent(first.seq, first.time, first.stream, text)]
    if used < len(rest):
        return OutputPage(run.id, run.status, page, (skipped + used) * INSIDE_EVENT + first.seq, more=True)
    for event in events[1:]:
        if (used := used + len(event.data)) > room:
            break
        page.append(OutputEvent.of(event))
    last, damaged = page[-1].seq, any(event.damaged for event in events[: len(page)])
    return OutputPage(run.id, run.status, page, last, more=last < run.last_seq, damaged=damaged)
