"""Starting a run and waiting for it, and reading, awaiting or cancelling one that was started earlier."""

import codecs
from collections.abc import Coroutine
from contextlib import aclosing
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import NotFound
from runwatch.core.model.excerpt import RESULT_BYTES, fit_reply
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import CancelRun, FollowRun, GetRun, Run, Status
from runwatch.gateway.operations.arguments import Arguments
from runwatch.gateway.operations.results import (
    Damaged,
    MaxBytes,
    Result,
    result_of,
    sound_events,
    with_short_command,
)
from runwatch.gateway.operations.waiting import Patience, undone_if_cancelled, wait_for_run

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
    client: AsyncClient,
    starting: Coroutine[Any, Any, Run],
    patience: Patience,
    max_bytes: int | None,
    *,
    keyed: bool = False,
) -> Result:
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


async def run_status(client: AsyncClient, asked: RunStatus, patience: Patience) -> Result:
    """Cancelling this leaves the run alone."""
    run = await client.call(GetRun(asked.run_id))
    if asked.wait_ms:
        run = await wait_for_run(client, run, patience._replace(wait_ms=asked.wait_ms))
    return await result_of(client, run, asked.max_bytes)


async def cancel_run(client: AsyncClient, asked: Cancel, patience: Patience) -> Run:
    """Waits until its processes are gone."""
    run = await client.call(CancelRun(asked.run_id))
    return with_short_command(await wait_for_run(client, run, patience))


async def read_output(client: AsyncClient, asked: ReadOutput) -> OutputPage:
    skipped, seq = divmod(max(asked.after_seq, 0), INSIDE_EVENT)
    after = seq - 1 if skipped else asked.after_seq
    events: list[Event] = []
    size = -skipped
    async with aclosing(client.stream(FollowRun(asked.run_id, after, follow=False))) as replies:
        run = (await anext(replies)).run
        assert run
        if run.pruned:
            raise NotFound(f"the log of run {run.id} was pruned; only its record is left")
        async for event in sound_events(replies):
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
