"""Starting a run and waiting for it, and reading, awaiting or cancelling one that was started earlier."""

from collections.abc import Coroutine
from contextlib import aclosing
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import NotFound
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.requests.runs import CancelRun, FollowRun, GetRun
from runwatch.core.model.runs import Run, Status
from runwatch.gateway.operations.arguments import Arguments
from runwatch.gateway.operations.results import DEFAULT_BYTES, MOST_BYTES, Result, result_of
from runwatch.gateway.operations.waiting import Patience, undone_if_cancelled, wait_for_run

PAGE_BYTES, PAGE_EVENTS = 100_000, 2000
LARGEST_NUMBER = (1 << 53) - 1

RunId = Annotated[str, Meta(min_length=1, description="A run's id")]


class RunStatus(Arguments, frozen=True):
    run_id: RunId
    wait_ms: Annotated[
        int, Meta(ge=0, le=LARGEST_NUMBER, description="How long to wait for its end, in milliseconds")
    ] = 0


class ReadOutput(Arguments, frozen=True):
    run_id: RunId
    after_seq: Annotated[
        int, Meta(ge=-1, le=LARGEST_NUMBER, description="The last event already read; -1 for the start")
    ] = -1
    max_bytes: Annotated[
        int, Meta(ge=1, le=MOST_BYTES, description="The size of the page. It has at least one whole event")
    ] = PAGE_BYTES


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
    more: Annotated[bool, Meta(description="Whether the log already has further events")]


async def run_and_wait(
    client: AsyncClient,
    starting: Coroutine[Any, Any, Run],
    patience: Patience,
    max_bytes: int = DEFAULT_BYTES,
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
    return await result_of(client, run)


async def cancel_run(client: AsyncClient, asked: Cancel, patience: Patience) -> Run:
    """Waits until its processes are gone."""
    return await wait_for_run(client, await client.call(CancelRun(asked.run_id)), patience)


async def read_output(client: AsyncClient, asked: ReadOutput) -> OutputPage:
    events: list[OutputEvent] = []
    room = asked.max_bytes
    async with aclosing(client.stream(FollowRun(asked.run_id, asked.after_seq, follow=False))) as replies:
        run = (await anext(replies)).run
        assert run
        if run.pruned:
            raise NotFound(f"the log of run {run.id} was pruned; only its record is left")
        async for event in (event async for reply in replies for event in reply.events):
            room -= len(event.data)
            if events and (room < 0 or len(events) == PAGE_EVENTS):
                break
            events.append(OutputEvent.of(event))
    last = events[-1].seq if events else asked.after_seq
    return OutputPage(run.id, run.status, events, last, more=last < run.last_seq)
