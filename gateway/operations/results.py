"""A run with its output, cut to fit a reply."""

from contextlib import aclosing
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict, replace

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.output import Stream
from runwatch.core.model.requests.runs import FollowRun
from runwatch.core.model.runs import Run
from runwatch.gateway.operations.excerpt import Excerpt

DEFAULT_BYTES, MOST_BYTES = 1_000_000, 5_000_000


class Result(Run, frozen=True, kw_only=True):
    """A run with its output. `truncated` is true if either the log or this reply holds less than all."""

    stdout: str = ""
    stderr: str = ""
    rest_after_seq: Annotated[
        int | None, Meta(description="Where this reply was cut: the log has the rest, after this event")
    ] = None


async def result_of(client: AsyncClient, run: Run, max_bytes: int = DEFAULT_BYTES) -> Result:
    """With the output so far, if it has not ended."""
    if run.status.finished and run.stdout_bytes + run.stderr_bytes == 0:
        return Result(**asdict(run))
    async with aclosing(client.stream(FollowRun(run.id, follow=False))) as replies:
        run = (await anext(replies)).run or run
        # Each stream has half of the room, and whatever the other one leaves.
        for_stderr = min(run.stderr_bytes, max(max_bytes // 2, max_bytes - run.stdout_bytes))
        stdout = Excerpt(run.stdout_bytes, max_bytes - for_stderr)
        stderr = Excerpt(run.stderr_bytes, for_stderr)
        async for reply in replies:
            for event in reply.events:
                if event.stream is not Stream.SYSTEM and event.seq <= run.last_seq:
                    (stdout if event.stream is Stream.STDOUT else stderr).add(event)
    cuts = [excerpt.first_cut for excerpt in (stdout, stderr) if excerpt.first_cut is not None]
    return Result(
        **asdict(replace(run, truncated=run.truncated or bool(cuts))),
        stdout=stdout.text(ended=run.status.finished),
        stderr=stderr.text(ended=run.status.finished),
        rest_after_seq=min(cuts) - 1 if cuts else None,
    )
