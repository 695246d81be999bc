"""A run with its output, cut to fit a reply."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from itertools import accumulate
from typing import Annotated

from msgspec import Meta
from msgspec.json import encode
from msgspec.structs import asdict, replace

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import LogDamaged
from runwatch.core.model.excerpt import RESULT_BYTES, Excerpt, abridge, fit_reply
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import FollowRun, Run, RunProgress

MOST_BYTES = 5_000_000
COMMAND_BYTES = 2000

MaxBytes = Annotated[
    int,
    Meta(ge=1, le=MOST_BYTES, description="The most output to return; by default, what fits in 16 kB"),
]
Damaged = Annotated[bool, Meta(description="Some output is left out because its log is damaged")]


class RunResult(Run, frozen=True, kw_only=True):
    """A run with its output. `truncated` is true if either the log or this reply holds less than all."""

    stdout: str = ""
    stderr: str = ""
    rest_after_seq: Annotated[
        int | None, Meta(description="Where this reply was cut: the log has the rest, after this event")
    ] = None
    damaged: Damaged = False


async def readable_events(replies: AsyncIterator[RunProgress]) -> AsyncGenerator[Event]:
    """Yields a feed's events. Damage to the log shows as a `damaged` event, and not as an error."""
    with suppress(LogDamaged):
        async for reply in replies:
            for event in reply.events:
                yield event


async def result_of(client: AsyncSupervisorClient, run: Run, max_bytes: int | None) -> RunResult:
    """Returns the run with its output, or with the output so far if it has not ended."""
    events: list[Event] = []  # those that may be shown, and the first that is not
    damaged = False
    if not run.status.finished or run.stdout_bytes + run.stderr_bytes:
        async with aclosing(client.stream(FollowRun(run.id, follow=False))) as replies:
            run = (await anext(replies)).run or run
            excerpts, is_cut = _excerpts(run, max_bytes or RESULT_BYTES), False
            async for event in readable_events(replies):
                damaged = damaged or event.damaged
                if event.stream is not Stream.SYSTEM and event.seq <= run.last_seq:
                    kept = excerpts[event.stream].add(event.offset, event.data)
                    if kept or not is_cut:
                        events.append(event)
                    is_cut = is_cut or kept < len(event.data)
    if max_bytes is None:
        run = with_short_command(run)
    return fit_reply(lambda room: replace(_result(run, events, room), damaged=damaged), max_bytes)


def with_short_command(run: Run) -> Run:
    """Abridges a long command, such as one that holds a file, so that it leaves room for the output."""
    if len(encode(run.command)) <= COMMAND_BYTES:
        return run
    words = [abridge(word.encode(), COMMAND_BYTES // 2) for word in run.command]
    count = sum(size <= 4 * COMMAND_BYTES for size in accumulate(len(encode(word)) + 1 for word in words))
    if count < len(words):
        words[count:] = [f"[runwatch: {len(words) - count:,} arguments left out]"]
    return replace(run, command=tuple(words))


def _excerpts(run: Run, room: int) -> dict[Stream, Excerpt]:
    """Gives each stream half of the room, and whatever the other one leaves."""
    for_stderr = min(run.stderr_bytes, max(room // 2, room - run.stdout_bytes))
    return {
        Stream.STDOUT: Excerpt(run.stdout_bytes, room - for_stderr),
        Stream.STDERR: Excerpt(run.stderr_bytes, for_stderr),
    }


def _result(run: Run, events: list[Event], room: int) -> RunResult:
    excerpts = _excerpts(run, room)
    cuts = [one.seq for one in events if excerpts[one.stream].add(one.offset, one.data) < len(one.data)]
    return RunResult(
        **asdict(replace(run, truncated=run.truncated or bool(cuts))),
        stdout=excerpts[Stream.STDOUT].text(ended=run.status.finished),
        stderr=excerpts[Stream.STDERR].text(ended=run.status.finished),
        rest_after_seq=cuts[0] - 1 if cuts else None,
    )
