"""Reads runs' records."""

from msgspec.structs import replace

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import GetRun, GetSpec, ListRuns, Run, RunSpec, Status, WaitRun
from runwatch.core.store import runs
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session

LONGEST_LIST = 100_000


def check_limit(limit: int) -> None:
    if not 0 <= limit <= LONGEST_LIST:
        raise InvalidInput(f"a list holds at most {LONGEST_LIST:,} entries; ask for fewer, or narrow it")


@handles(GetRun, needs_settings=False)
async def get_run(session: Session, request: GetRun) -> Run:
    return (await session.find_run(request.run))[0]


@handles(GetSpec)
async def get_spec(session: Session, request: GetSpec) -> RunSpec:
    run, _ = await session.find_run(request.run)
    spec, _ = await session.services.database.read(lambda db: runs.plan_of(db, run.id))
    return spec if session.caller.made(run) else spec.without_values()


@handles(ListRuns)
async def list_runs(session: Session, request: ListRuns) -> list[Run]:
    check_limit(request.limit)
    if request.skip < 0:
        raise InvalidInput("a list can't skip a negative number of runs; skip 0 or more")
    if request.batch is not None:
        request = replace(request, batch=(await session.find_batch(request.batch))[0].batch)
    stored = await session.services.database.read(
        lambda db: runs.search(db, request, session.caller.workspace)
    )
    current = map(session.services.runs.current, stored)
    return [run for run in current if not request.statuses or run.status in request.statuses]


@handles(WaitRun, needs_settings=False)
async def wait_run(session: Session, request: WaitRun) -> Run:
    run, live = await session.find_run(request.run)
    if not live:
        return run
    if request.until_started:
        await live.until(lambda: live.status is not Status.QUEUED or live.behind_others)
    else:
        await live.until(lambda: live.status.finished)
    return live.run
