"""Requests about batches: match targets, and start, rerun, cancel, follow or summarize a batch."""

import asyncio
import hashlib
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec.structs import replace

from runwatch.core.hosts.lookup import in_container
from runwatch.core.log.format import LogFiles
from runwatch.core.log.lines import Lines
from runwatch.core.log.reader import LogReader
from runwatch.core.model.batches import (
    BatchProgress,
    BatchSummary,
    CancelBatch,
    FollowBatch,
    MatchTargets,
    RerunFailed,
    ResultGroup,
    StartBatch,
    SummarizeBatch,
)
from runwatch.core.model.errors import (
    Conflict,
    HostFailed,
    HostUnreachable,
    InvalidInput,
    LogDamaged,
    NotFound,
    TooLarge,
)
from runwatch.core.model.hosts import HostListing, HostState, Target, TargetState, name_order
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import CancelRun, FollowRun, Guarantee, Run, Status
from runwatch.core.store import runs
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.handlers.logs import follow_run
from runwatch.core.supervisor.handlers.runs import cancel_run
from runwatch.core.supervisor.services import Session
from runwatch.core.supervisor.submission import MAX_BATCH_SIZE, Destination, MissingTarget, Submission

LOOKUPS_AT_ONCE = 16  # on one host
BYTES_PER_READER = 32 << 10  # what each run's reader may hold while it waits its turn


SHOWN_LINES, SHOWN_LENGTH = 5, 500


@handles(MatchTargets)
async def match_targets(session: Session, request: MatchTargets) -> list[Target]:
    """Return the targets that a comma list of names and globs stands for."""
    parts = list(dict.fromkeys(filter(None, map(str.strip, request.pattern.split(",")))))
    _check_batch_size(len(parts))
    listings: dict[str, HostListing] = {}
    found: dict[tuple[str, str], Target] = {}
    for part in parts:
        if any(character in part for character in "*?["):
            targets = await _expand_glob(session, part, request.service, listings)
        else:
            targets = [(await session.look_up_target(part, request.service))[1]]
        # Two names for one engine must not run the command twice in one container.
        for target in targets:
            found.setdefault((target.id, target.name), target)
    _check_batch_size(len(found))
    return list(found.values())


async def _expand_glob(
    session: Session, glob: str, service: str | None, listings: dict[str, HostListing]
) -> list[Target]:
    """Return the running targets that match a glob. `listings` caches each host's listing between calls."""
    scope = session.scope
    host_glob, _, name_glob = glob.rpartition("/")
    hosts = [
        host.name
        for host in await scope.visible()
        if host.name == host_glob or (host.name != "local" and fnmatchcase(host.name, host_glob or "*"))
    ]
    if not hosts and host_glob and not any(character in host_glob for character in "*?["):
        hosts = [(await scope.get(host_glob)).name]  # for its error, or its listing's

    async def list_once(name: str) -> None:
        async with aclosing(scope.listings(name)) as answers:
            listings[name] = await anext(answers)

    await asyncio.gather(*(list_once(name) for name in hosts if name not in listings))
    targets: list[Target] = []
    for listing in map(listings.__getitem__, hosts):
        if listing.host.state is not HostState.UP:
            raise HostUnreachable(
                f"{glob!r} could match on {listing.host.name!r},"
                f" which can't be reached: {listing.host.problem}"
            )
        host = await scope.get(listing.host.name)
        matches = sorted(
            (one for one in listing.targets if _matches(one, name_glob, service)), key=name_order
        )
        targets += await asyncio.gather(*(in_container(host, match, service) for match in matches))
    if not targets:
        raise NotFound(f"no running target matches {glob!r}; `runwatch ps` lists them", field="target")
    return targets


def _matches(target: Target, glob: str, service: str | None) -> bool:
    if target.state is not TargetState.RUNNING or service not in (None, target.service, *target.containers):
        return False
    return fnmatchcase(target.name, glob) or bool(service and fnmatchcase(target.project or "", glob))


def _check_batch_size(count: int) -> None:
    if count > MAX_BATCH_SIZE:
        raise TooLarge(
            f"{count:,} targets are over a batch's limit of {MAX_BATCH_SIZE:,}; name fewer", field="target"
        )
    if not count:
        raise InvalidInput("no target is named; write HOST/NAME, a glob, or a comma list", field="target")


@handles(StartBatch, changes=True)
async def start_batch(session: Session, request: StartBatch, detail: str | None = None) -> list[Run]:
    """Submit a run for each target. One whose target can't be found is recorded as not started."""
    names, spec = list(dict.fromkeys(request.targets)), replace(request.spec, target="", service=None)
    _check_batch_size(len(names))
    submission = Submission(
        session, spec, request.launch, batch_of=names, parallel=request.parallel, detail=detail
    )
    async with submission.audited():
        if spec.stdin:
            raise InvalidInput("a batch can't share one stdin; put the input in the command", field="stdin")
        if request.parallel is not None and request.parallel < 1:
            raise InvalidInput("a batch runs at least 1 at once; raise the number", field="parallel")
        await submission.record(await _find_targets(session, names))
    return submission.runs


async def _find_targets(session: Session, names: list[str]) -> list[Destination]:
    """Look up all the targets at once, with a `MissingTarget` for each that can't be found or reached."""
    limits = {name.partition("/")[0]: asyncio.Semaphore(LOOKUPS_AT_ONCE) for name in names}
    failed: dict[str, str] = {}  # each host's error, so that one that is down is waited for only once

    async def find(name: str) -> Destination:
        host = name.partition("/")[0]
        async with limits[host]:
            try:
                if host not in failed:
                    return await session.find_target(name)
            except NotFound as error:
                return MissingTarget(name, error.message)
            except HostFailed as error:
                failed[host] = error.message
        return MissingTarget(name, failed[host])

    found = await asyncio.gather(*map(find, names), return_exceptions=True)
    if error := next((one for one in found if isinstance(one, BaseException)), None):
        raise error
    return [one for one in found if not isinstance(one, BaseException)]


@handles(RerunFailed, changes=True)
async def rerun_failed(session: Session, request: RerunFailed) -> list[Run]:
    """Start a new batch in the targets whose runs have ended without success."""
    members = await session.find_batch(request.batch)
    batch, failed = members[0].batch, [run for run in members if run.status.finished]
    if not (failed := [run for run in failed if run.status is not Status.SUCCEEDED]):
        yet = "" if all(run.status.finished for run in members) else " so far"
        raise Conflict(f"no run of batch {batch} has failed{yet}, so there is nothing to rerun")
    spec, state = await session.services.database.read(lambda db: runs.load_spec_and_state(db, failed[0].id))
    spec = (spec if session.caller.made(failed[0]) else spec.without_values()).with_values(request.env)
    parallel = state.parallel if request.parallel is None else request.parallel
    rerun = StartBatch(tuple(run.target for run in failed), spec, request.launch, parallel)
    return await start_batch(session, rerun, f"rerun of batch {batch}")


@handles(CancelBatch, changes=True, needs_settings=False)
async def cancel_batch(session: Session, request: CancelBatch) -> list[Run]:
    """Cancel every run of a batch that can be stopped."""
    members = await session.find_batch(request.batch)
    session.caller.require_own(members[0], f"batch {members[0].batch}")
    # They are cancelled all at once, so that a slot that one of them frees can't start another.
    stoppable = [
        run for run in members if not run.status.finished and Guarantee.STOP not in run.missing_guarantees
    ]
    await asyncio.gather(*(cancel_run(session, CancelRun(run.id, request.reason)) for run in stoppable))
    return await session.find_batch(request.batch)


@handles(FollowBatch, needs_settings=False)
async def follow_batch(session: Session, request: FollowBatch) -> AsyncGenerator[BatchProgress, None]:
    """Stream the progress of all the batch's runs. They take turns, one reply at a time."""
    members = await session.find_batch(request.batch)
    pending: asyncio.Queue[tuple[BatchProgress, asyncio.Event] | asyncio.Task[None]] = asyncio.Queue()

    async def follow(run: Run) -> None:
        wanted = FollowRun(
            run.id, request.after.get(run.id, -1), attach=request.attach, unmask=request.unmask
        )
        async with aclosing(follow_run(session, wanted, BYTES_PER_READER)) as replies:
            async for reply in replies:
                progress = BatchProgress(run.id, reply.events, reply.run, reply.masks)
                pending.put_nowait((progress, sent := asyncio.Event()))
                await sent.wait()

    damage: LogDamaged | None = None
    readers = {asyncio.create_task(follow(run)) for run in members}
    for reader in readers:
        reader.add_done_callback(pending.put_nowait)
    try:
        while readers:
            if isinstance(item := await pending.get(), asyncio.Task):
                readers.remove(item)
                try:
                    item.result()
                except LogDamaged as error:  # the other runs are still followed to their ends
                    damage = error
            else:
                yield item[0]
                item[1].set()
        if damage:
            raise damage
    finally:
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*readers, return_exceptions=True)


@handles(SummarizeBatch, needs_settings=False)
async def summarize_batch(session: Session, request: SummarizeBatch) -> BatchSummary:
    """Return the batch's runs, grouped by their results."""
    members = await session.find_batch(request.batch)
    groups = await asyncio.to_thread(_group, session, members)
    return BatchSummary(members[0].batch or "", groups)


def _group(session: Session, members: list[Run]) -> list[ResultGroup]:
    """Group the runs whose endings and output are the same, with failures first and larger groups first."""
    key_counts = Counter(map(_result_key, members))
    groups: dict[object, list[Run]] = defaultdict(list)
    for run in members:
        content: object = None
        if run.status.finished and run.stdout_bytes + run.stderr_bytes and key_counts[_result_key(run)] > 1:
            # Output that the log does not have can't be said to be the same.
            unknown = run.truncated or run.pruned or run.missing_bytes
            content = run.id if unknown else _output_digest(*session.log_of(run))
        groups[_result_key(run), content].append(run)
    ordered = sorted(
        groups.values(),
        key=lambda runs: (runs[0].status is Status.SUCCEEDED, not runs[0].status.finished, -len(runs)),
    )
    return [ResultGroup(runs, _last_lines(session, runs[0])) for runs in ordered]


def _result_key(run: Run) -> object:
    """Return what two runs must share before their output is worth comparing."""
    if not run.status.finished:
        return run.status
    return run.status, run.exit_code, run.reason, run.stdout_bytes, run.stderr_bytes


@lru_cache(maxsize=4096)
def _output_digest(files: LogFiles, count: int) -> bytes:
    """Return a hash of a finished run's stdout and stderr."""
    hashes, after = {stream: hashlib.sha256() for stream in Stream}, -1
    with LogReader(files, count) as log:
        while events := log.events(after):
            after = events[-1].seq
            for event in events:
                hashes[event.stream].update(event.data)
    if log.met_damage:
        return bytes(files.data)  # its path, so that it equals no other log
    return hashes[Stream.STDOUT].digest() + hashes[Stream.STDERR].digest()


def _last_lines(session: Session, run: Run) -> list[str]:
    if not run.status.finished:
        return []
    with LogReader(*session.log_of(run)) as log:
        return [line.text[-SHOWN_LENGTH:] for line in Lines(log).page(-SHOWN_LINES, SHOWN_LINES).lines]
