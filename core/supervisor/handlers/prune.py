"""Reports the logs' size, and deletes finished runs' logs and variables. Records and audit entries stay."""

import shutil
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from runwatch.core.model.errors import Conflict, InvalidInput
from runwatch.core.model.runs import DiskUsage, Forget, GetDiskUsage, Prune, PruneResult, Run
from runwatch.core.model.settings import Retention
from runwatch.core.model.units import format_size
from runwatch.core.store import runs
from runwatch.core.store.runs import Erasable
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Services, Session


@handles(GetDiskUsage, needs_settings=False)
async def get_disk_usage(session: Session, request: GetDiskUsage) -> DiskUsage:
    services = session.services
    if services.runs.deleted_logs:  # the stored sizes are out of date
        sizes = [one.log_size for one in (await _erasable(services)).values() if one.log_size]
        count, total = len(sizes), sum(sizes)
    else:
        count, total = await services.database.read(runs.log_totals)
    going = [one.live for one in services.runs.active.values() if not one.live.status.finished]
    sizes = [live.recorder.size for live in going if live.recorder.size]
    return DiskUsage(count + len(sizes), total + sum(sizes), shutil.disk_usage(services.paths.logs_dir).free)


@handles(Prune, changes=True)
async def prune(session: Session, request: Prune, *, vacuum: bool = True) -> PruneResult:
    """Delete the logs that the request selects, or else those that the retention settings do."""
    services, named = session.services, await _finished_runs(session, request.runs)
    rule = Retention(0 if request.everything else request.older_than_ms, request.max_size)
    if rule == Retention() and not named:
        rule = services.settings.retention
        if rule == Retention():
            raise InvalidInput("nothing says what to prune; name runs, an age or a size, or set [retention]")
    chosen = _choose((await _erasable(services)).values(), named, rule)
    pruned = _total(chosen)
    if request.dry_run or not (chosen or vacuum):
        return pruned
    only = chosen[0].id if len(chosen) == 1 else None
    detail = f"{pruned.runs:,} logs, {format_size(pruned.bytes)}"
    events = [session.caller.event("log.prune", run_id=only, detail=detail)] if chosen else []
    done = await services.eraser.erase({one.id: one.log_size for one in chosen}, events, vacuum=vacuum)
    return replace(pruned, pending=not done)


@handles(Forget, changes=True, needs_settings=False)
async def forget(session: Session, request: Forget) -> PruneResult:
    """Delete the named runs' logs and variables, leaving no trace of the values in the database."""
    services, named = session.services, await _finished_runs(session, request.runs)
    chosen = _choose((await _erasable(services)).values(), named, Retention())
    log_sizes = dict.fromkeys(named, 0) | {one.id: one.log_size for one in chosen}
    events = [session.caller.run_event(run, "run.forget", "done", None) for run in named.values()]
    done = await services.eraser.erase(log_sizes, events, vacuum=True)
    return replace(_total(chosen), runs=len(named), pending=not done)


async def _finished_runs(session: Session, names: Iterable[str]) -> dict[str, Run]:
    found = {}
    for name in names:
        run, live = await session.find_run(name)
        if live:
            raise Conflict(f"run {run.id} has not finished; wait for it, or cancel it first")
        found[run.id] = run
    return found


async def _erasable(services: Services) -> dict[str, Erasable]:
    """Return the finished runs that still have a log or variables, by id."""
    # On a full disk a run may have ended, with a large log, and the database may not say so yet.
    ended = {
        live.id: Erasable(live.id, time, live.recorder.size, bool(live.spec.env))
        for live in (one.live for one in services.runs.active.values())
        if (time := live.run.finished_at) and (live.recorder.size or live.spec.env)
    }
    found = await services.database.read(lambda db: runs.erasable(db, ended))
    return {run_id: one for run_id, one in found.items() if run_id not in services.runs.deleted_logs}


def _choose(erasable: Iterable[Erasable], named: Collection[str], rule: Retention) -> list[Erasable]:
    """Pick the runs that are named, or too old, or that don't fit the size once newer ones are counted."""
    now, chosen, total = datetime.now(UTC), [], 0
    for one in sorted(erasable, key=lambda one: one.finished_at, reverse=True):
        total += one.log_size
        age = max(0, (now - one.finished_at) / timedelta(milliseconds=1))
        too_old = rule.max_age is not None and age >= rule.max_age
        too_much = rule.max_size is not None and total > rule.max_size
        if one.id in named or too_old or too_much or (one.pruned and rule != Retention()):
            chosen.append(one)
    return chosen


def _total(chosen: list[Erasable]) -> PruneResult:
    return PruneResult(
        len(chosen), sum(one.log_size for one in chosen), sum(one.has_variables for one in chosen)
    )
