"""Deletes finished runs' logs. Their records and audit entries stay."""

import asyncio
import sqlite3
from datetime import UTC, datetime, timedelta

from runwatch.core.log.format import LogFiles
from runwatch.core.model.errors import Conflict, InvalidInput, StorageFailed
from runwatch.core.model.requests.runs import Prune, Pruned
from runwatch.core.model.settings import Retention
from runwatch.core.model.units import format_size
from runwatch.core.store import audit, runs
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session


@handles(Prune, changes=True)
async def prune(session: Session, request: Prune) -> Pruned:
    services = session.services
    named = set()
    for name in request.runs:
        run, live = await session.find_run(name)
        if live:
            raise Conflict(f"run {run.id} has not finished; wait for it, or cancel it first")
        named.add(run.id)
    rule = Retention(request.older_than_ms, 0 if request.everything else request.max_size)
    if rule == Retention() and not named:
        rule = services.settings.retention
        if rule == Retention():
            raise InvalidInput("nothing says what to prune; name runs, an age or a size, or set [retention]")
    chosen = await services.database.read(lambda db: _choose(db, named, rule))
    pruned = Pruned(len(chosen), sum(chosen.values()))
    if request.dry_run or not chosen:
        return pruned
    only = next(iter(chosen)) if len(chosen) == 1 else None
    act = session.caller.act(
        "log.prune", run_id=only, detail=f"{pruned.runs:,} logs, {format_size(pruned.bytes)}"
    )

    def record(connection: sqlite3.Connection) -> None:
        runs.mark_pruned(connection, list(chosen))
        audit.append(connection, act)

    def delete() -> None:
        try:
            for run_id in chosen:
                LogFiles.of(services.paths.logs_dir, run_id).delete()
        except OSError as error:
            raise StorageFailed(
                f"can't delete {error.filename} ({error.strerror}); check its folder"
            ) from None

    # The files go first, which makes room for the record on a full disk; a prune cut short can be repeated.
    await asyncio.to_thread(delete)
    await services.database.write(record, urgent=True)
    return pruned


def _choose(connection: sqlite3.Connection, named: set[str], rule: Retention) -> dict[str, int]:
    now, chosen, total = datetime.now(UTC), {}, 0
    for run_id, finished_at, size in runs.logs_newest_first(connection):
        total += size
        too_old = rule.max_age is not None and (now - finished_at) / timedelta(milliseconds=1) >= rule.max_age
        if run_id in named or too_old or (rule.max_size is not None and total > rule.max_size):
            chosen[run_id] = size
    return chosen
