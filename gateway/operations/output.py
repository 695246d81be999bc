"""A run's output, cut to fit a reply: as a result with its start and its end, or in pages of events."""

import codecs
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from datetime import datetime
from itertools import accumulate
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.json import encode
from msgspec.structs import asdict, replace

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import LogDamaged, NotFound
from runwatch.core.model.excerpt import RESULT_BYTES, Excerpt, abridge, fit_reply
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import FollowRun, Run, RunProgress, Status
from runwatch.gateway.operations.arguments import Arguments

MAX_OUTPUT_BYTES = 5_000_000
COMMAND_BYTES = 2000  # a longer command is abridged in a reply
PAGE_EVENTS, SMALL_EVENT = 2000, 8192
# An event can be larger than a page. A cursor inside one is this times the bytes read, plus the event's seq.
INSIDE_EVENT = 10**9
LARGEST_NUMBER = (1 << 53) - 1  # the largest integer that every JSON reader holds exactly

RunId = Annotated[str, Meta(min_length=1, description="A run's id")]

MaxBytes = Annotated[
    int,
    Meta(ge=1, le=MAX_OUTPUT_BYTES, description="The most output to return; by default, what fits in 16 kB"),
]
Damaged = Annotated[bool, Meta(description="Some output is left out because its log is damaged")]


class Result(Run, frozen=True, kw_only=True):
    """A run with its output. `truncated` is true if either the log or this reply holds less than all."""

    stdout: str = ""
    stderr: str = ""
    rest_after_seq: Annotated[
        int | None, Meta(description="Where this reply was cut: the log has the rest, after this event")
    ] = None
    damaged: Damaged = False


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


async def result_of(client: AsyncSupervisorClient, run: Run, max_bytes: int | None) -> Result:
    """Return the run with its output, or with the output so far if it has not ended."""
    events: list[Event] = []  # those that may be shown, and the first that is not
    damaged = False
    if not run.status.finished or run.stdout_bytes + run.stderr_bytes:
        async with aclosing(client.stream(FollowRun(run.id, follow=False))) as replies:
            run = (await anext(replies)).run or run
            excerpts, is_cut = _excerpts(run, max_bytes or RESULT_BYTES), False
            async for event in _readable_events(replies):
                damaged = damaged or event.damaged
                if event.stream is not Stream.SYSTEM and event.seq <= run.last_seq:
                    kept = excerpts[event.stream].add(event.offset, event.data)
                    if kept or not is_cut:
                        events.append(event)
                    is_cut = is_cut or kept < len(event.data)
    if max_bytes is None:
        run = with_short_command(run)
    return fit_reply(lambda limit: replace(_result(run, events, limit), damaged=damaged), max_bytes)


def with_short_command(run: Run) -> Run:
    """Abridge a long command, such as one that holds a file, so that it leaves room for the output."""
    if len(encode(run.command)) <= COMMAND_BYTES:
        return run
    words = [abridge(word.encode(), COMMAND_BYTES // 2) for word in run.command]
    count = sum(size <= 4 * COMMAND_BYTES for size in accumulate(len(encode(word)) + 1 for word in words))
    if count < len(words):
        words[count:] = [f"[runwatch: {len(words) - count:,} arguments left out]"]
    return replace(run, command=tuple(words))


def _excerpts(run: Run, limit: int) -> dict[Stream, Excerpt]:
    """Give each stream half of the limit, and whatever the other one leaves."""
    for_stderr = min(run.stderr_bytes, max(limit // 2, limit - run.stdout_bytes))
    return {
        Stream.STDOUT: Excerpt(run.stdout_bytes, limit - for_stderr),
        Stream.STDERR: Excerpt(run.stderr_bytes, for_stderr),
    }


def _result(run: Run, events: list[Event], limit: int) -> Result:
    excerpts = _excerpts(run, limit)
    cuts = [one.seq for one in events if excerpts[one.stream].add(one.offset, one.data) < len(one.data)]
    return Result(
        **asdict(replace(run, truncated=run.truncated or bool(cuts))),
        stdout=excerpts[Stream.STDOUT].text(ended=run.status.finished),
        stderr=excerpts[Stream.STDERR].text(ended=run.status.finished),
        rest_after_seq=cuts[0] - 1 if cuts else None,
    )


async def read_output(client: AsyncSupervisorClient, arguments: ReadOutput) -> OutputPage:
    """Return the page of a run's events that follows a cursor."""
    skipped, seq = divmod(max(arguments.after_seq, 0), INSIDE_EVENT)
    after = seq - 1 if skipped else arguments.after_seq
    events: list[Event] = []
    size = -skipped
    async with aclosing(client.stream(FollowRun(arguments.run_id, after, follow=False))) as replies:
        run = (await anext(replies)).run
        assert run
        if run.pruned:
            raise NotFound(f"the log of run {run.id} was pruned; only its record is left")
        async for event in _readable_events(replies):
            events.append(event)
            size += len(event.data)
            if size >= (arguments.max_bytes or RESULT_BYTES) or len(events) == PAGE_EVENTS:
                break
    if not events:
        return OutputPage(run.id, run.status, [], arguments.after_seq, more=False)
    # A small `max_bytes` still gets a whole event, if that is of an ordinary size.
    max_bytes = arguments.max_bytes and max(
        arguments.max_bytes, min(len(events[0].whole) - skipped, SMALL_EVENT)
    )
    return fit_reply(lambda limit: _page(run, events, skipped, limit), max_bytes)


def _page(run: Run, events: list[Event], skipped: int, limit: int) -> OutputPage:
    """Return the whole events that fit or, where not even the first does, a part of that one."""
    first, rest = events[0], events[0].whole[skipped:]
    text, used = codecs.utf_8_decode(rest[:limit], "replace", len(rest) <= limit)
    page = [OutputEvent(first.seq, first.time, first.stream, text)]
    if used < len(rest):
        return OutputPage(run.id, run.status, page, (skipped + used) * INSIDE_EVENT + first.seq, more=True)
    for event in events[1:]:
        if (used := used + len(event.data)) > limit:
            break
        page.append(OutputEvent.of(event))
    last, damaged = page[-1].seq, any(event.damaged for event in events[: len(page)])
    return OutputPage(run.id, run.status, page, last, more=last < run.last_seq, damaged=damaged)


async def _readable_events(replies: AsyncIterator[RunProgress]) -> AsyncGenerator[Event]:
    """Yield a feed's events. Damage to the log shows as a `damaged` event, and not as an error."""
    with suppress(LogDamaged):
        async for reply in replies:
            for event in reply.events:
                yield event
