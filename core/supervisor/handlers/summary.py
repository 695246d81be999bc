"""Groups a batch's runs by their results."""

import asyncio
import hashlib
from collections import Counter, defaultdict
from functools import lru_cache

from runwatch.core.log.format import LogFiles
from runwatch.core.log.lines import Lines
from runwatch.core.log.reader import LogReader
from runwatch.core.model.batches import BatchSummary, ResultGroup, SummarizeBatch
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Run, Status
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session

SHOWN_LINES, SHOWN_LENGTH = 5, 500


@handles(SummarizeBatch, needs_settings=False)
async def summarize_batch(session: Session, request: SummarizeBatch) -> BatchSummary:
    members = await session.find_batch(request.batch)
    groups = await asyncio.to_thread(_group, session, members)
    return BatchSummary(members[0].batch or "", groups)


def _group(session: Session, members: list[Run]) -> list[ResultGroup]:
    alike = Counter(map(_outline, members))
    groups: dict[object, list[Run]] = defaultdict(list)
    for run in members:
        content: object = None
        if run.status.finished and run.stdout_bytes + run.stderr_bytes and alike[_outline(run)] > 1:
            # Output that the log does not have can't be said to be the same.
            unknown = run.truncated or run.pruned or run.missing_bytes
            content = run.id if unknown else _digest(*session.log_of(run))
        groups[_outline(run), content].append(run)
    ordered = sorted(
        groups.values(),
        key=lambda runs: (runs[0].status is Status.SUCCEEDED, not runs[0].status.finished, -len(runs)),
    )
    return [ResultGroup(runs, _last_lines(session, runs[0])) for runs in ordered]


def _outline(run: Run) -> object:
    if not run.status.finished:
        return run.status
    return run.status, run.exit_code, run.reason, run.stdout_bytes, run.stderr_bytes


@lru_cache(maxsize=4096)
def _digest(files: LogFiles, count: int) -> bytes:
    hashes, after = {stream: hashlib.sha256() for stream in Stream}, -1
    with LogReader(files, count) as log:
        while events := log.events(after):
            after = events[-1].seq
            for event in events:
                hashes[event.stream].update(event.data)
    if log.met_damage:
        return bytes(files.data)  # which is like no other
    return hashes[Stream.STDOUT].digest() + hashes[Stream.STDERR].digest()


def _last_lines(session: Session, run: Run) -> list[str]:
    if not run.status.finished:
        return []
    with LogReader(*session.log_of(run)) as log:
        return [line.text[-SHOWN_LENGTH:] for line in Lines(log).page(-SHOWN_LINES, SHOWN_LINES).lines]
