"""Starts, reruns, cancels and follows batches."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from runwatch.core.model.batches import BatchProgress, CancelBatch, FollowBatch, RerunFailed, StartBatch
from runwatch.core.model.errors import Conflict, HostFailed, InvalidInput, LogDamaged, NotFound
from runwatch.core.model.runs import CancelRun, FollowRun, Guarantee, Run, Status
from runwatch.core.store import runs
from runwatch.core.supervisor.handlers.cancel import cancel_run
from runwatch.core.supervisor.handlers.follow import follow_run
from runwatch.core.supervisor.handlers.match import check_batch_size
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.recording import Destination, Missing, Recording
from runwatch.core.supervisor.services import Session

LOOKUPS_AT_ONCE = 16  # on one host
TURN_BYTES = 32 << 10  # what each run's reader may hold while it waits its turn


@handles(StartBatch, changes=True)
async def start_batch(session: Session, request: StartBatch, detail: str | None = None) -> list[Run]:
    names, spec = list(dict.fromkeys(request.targets)), replace(request.spec, target="", service=None)
    check_batch_size(len(names))
    recording = Recording(
        session, spec, request.launch, batch_of=names, parallel=request.parallel, detail=detail
    )
    async with recording.checked():
        if spec.stdin:
            raise InvalidInput("a batch can't share one stdin; put the input in the command", field="stdin")
        if request.parallel is not None and request.parallel < 1:
            raise InvalidInput("a batch runs at least 1 at once; raise the number", field="parallel")
        await recording.record(await _find_all(session, names))
    return recording.runs


async def _find_all(session: Session, names: list[str]) -> list[Destination]:
    turns = {name.partition("/")[0]: asyncio.Semaphore(LOOKUPS_AT_ONCE) for name in names}
    failed: dict[str, str] = {}  # a host that is down is waited for once

    async def find(name: str) -> Destination:
        host = name.partition("/")[0]
        async with turns[host]:
            try:
                if host not in failed:
                    return await session.find_target(name)
            except NotFound as error:
                return Missing(name, error.message)
            except HostFailed as error:
                failed[host] = error.message
        return Missing(name, failed[host])

    found = await asyncio.gather(*map(find, names), return_exceptions=True)
    if error := next((one for one in found if isinstance(one, BaseException)), None):
        raise error
    return [one for one in found if not isinstance(one, BaseException)]


@handles(RerunFailed, changes=True)
async def rerun_failed(session: Session, request: RerunFailed) -> list[Run]:
    members = await session.find_batch(request.batch)
    batch, failed = members[0].batch, [run for run in members if run.status.finished]
    if not (failed := [run for run in failed if run.status is not Status.SUCCEEDED]):
        yet = "" if all(run.status.finished for run in members) else " so far"
        raise Conflict(f"no run of batch {batch} has failed{yet}, so there is nothing to rerun")
    spec, placement = await session.services.database.read(lambda db: runs.plan_of(db, failed[0].id))
    spec = (spec if session.caller.made(failed[0]) else spec.without_values()).with_values(request.env)
    parallel = placement.parallel if request.parallel is None else request.parallel
    again = StartBatch(tuple(run.target for run in failed), spec, request.launch, parallel)
    return await start_batch(session, again, f"rerun of batch {batch}")


@handles(CancelBatch, changes=True, needs_settings=False)
async def cancel_batch(session: Session, request: CancelBatch) -> list[Run]:
    members = await session.find_batch(request.batch)
    session.caller.require_own(members[0], f"batch {members[0].batch}")
    # All at once: a slot that one of them frees must not start another.
    stoppable = [
        run for run in members if not run.status.finished and Guarantee.STOP not in run.missing_guarantees
    ]
    await asyncio.gather(*(cancel_run(session, CancelRun(run.id, request.reason)) for run in stoppable))
    return await session.find_batch(request.batch)


@handles(FollowBatch, needs_settings=False)
async def follow_batch(session: Session, request: FollowBatch) -> AsyncGenerator[BatchProgress, None]:
    members = await session.find_batch(request.batch)
    offers: asyncio.Queue[tuple[BatchProgress, asyncio.Event] | asyncio.Task[None]] = asyncio.Queue()

    async def follow(run: Run) -> None:
        wanted = FollowRun(
            run.id, request.after.get(run.id, -1), attach=request.attach, unmask=request.unmask
        )
        async with aclosing(follow_run(session, wanted, TURN_BYTES)) as replies:
            async for reply in replies:
                progress = BatchProgress(run.id, reply.events, reply.run, reply.masks)
                offers.put_nowait((progress, sent := asyncio.Event()))
                await sent.wait()

    damage: LogDamaged | None = None
    readers = {asyncio.create_task(follow(run)) for run in members}
    for reader in readers:
        reader.add_done_callback(offers.put_nowait)
    try:
        while readers:
            if isinstance(offer := await offers.get(), asyncio.Task):
                readers.remove(offer)
                try:
                    offer.result()
                except LogDamaged as error:  # the other runs are still followed to their ends
                    damage = error
            else:
                yield offer[0]
                offer[1].set()
        if damage:
            raise damage
    finally:
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*readers, return_exceptions=True)
