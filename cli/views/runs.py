"""Runs, as a table and one at a time."""

from collections.abc import Iterable

from runwatch.cli.console import Style
from runwatch.cli.views.table import Cell, Column, Table, print_fields
from runwatch.cli.views.times import ago, local_time, ms_since
from runwatch.core.client.credentials import claim
from runwatch.core.model.display import (
    approver,
    command_text,
    guarantee_text,
    missing_text,
    status_label,
    status_symbol,
)
from runwatch.core.model.runs import Guarantee, Run, Status
from runwatch.core.model.units import format_duration, format_size

_STYLES: dict[Status, Style] = {
    Status.WAITING: "yellow",
    Status.QUEUED: "dim",
    Status.RUNNING: "cyan",
    Status.SUCCEEDED: "green",
    Status.TIMED_OUT: "yellow",
    Status.CANCELLED: "dim",
}


def print_runs(runs: Iterable[Run]) -> None:
    runs = list(runs)
    batches = any(run.batch for run in runs)
    table = Table(
        Column("RUN"),
        Column("STATUS"),
        Column("TARGET", least=28),
        Column("TIME", optional=True),
        Column("CREATED", optional=True),
        Column("BATCH" if batches else "", optional=True),
        Column("COMMAND", least=14),
    )
    table.print(
        (
            run.id,
            status_cell(run),
            _target(run),
            _elapsed(run),
            ago(run.created_at),
            run.batch,
            command_text(run.command),
        )
        for run in runs
    )


def print_run(run: Run) -> None:
    lacking = [guarantee for guarantee in run.missing_guarantees if guarantee is not Guarantee.ISOLATION]
    print_fields(
        [
            ("run", run.id),
            ("status", status_cell(run)),
            ("reason", run.reason),
            ("exit code", None if run.exit_code is None else str(run.exit_code)),
            ("target", _target(run)),
            ("command", command_text(run.command)),
            ("user", run.user),
            ("directory", run.workdir),
            ("variables", ", ".join(run.env_names)),
            ("principal", run.principal),
            ("workspace", run.workspace),
            ("approved by", approver(run)),
            ("batch", run.batch),
            ("sandbox", run.sandbox),
            ("snapshot", run.snapshot),
            ("created", local_time(run.created_at)),
            ("started", local_time(run.started_at)),
            ("finished", local_time(run.finished_at)),
            ("time", _elapsed(run)),
            ("timeout", _duration(run.timeout_ms)),
            ("idle timeout", _duration(run.idle_timeout_ms)),
            ("stdout", format_size(run.stdout_bytes)),
            ("stderr", format_size(run.stderr_bytes)),
            ("missing", Cell(missing_text(run), "red") if run.missing_bytes else None),
            ("masked", f"{run.stdout_masks:,} in stdout" if run.stdout_masks else None),
            ("log", "pruned" if run.pruned else "truncated" if run.truncated else None),
            *(("caveat", Cell(guarantee_text(guarantee), "yellow")) for guarantee in lacking),
            ("no runner", run.no_runner),
        ]
    )


def first_command() -> str:
    """To suggest where there are no runs. Only the owner has `local`."""
    return f"runwatch exec {'TARGET' if claim() else 'local/scratch'} -- echo hello"


def status_cell(run: Run) -> Cell:
    in_doubt = not run.status.finished and (run.stopping or not run.connected)
    style = "yellow" if in_doubt else _STYLES.get(run.status, "red")
    return Cell(f"{status_symbol(run)} {status_label(run)}", style)


def _target(run: Run) -> str:
    return f"{run.target} (not isolated)" if Guarantee.ISOLATION in run.missing_guarantees else run.target


def _elapsed(run: Run) -> str | None:
    if run.started_at and not run.status.finished:
        return format_duration(ms_since(run.started_at))
    return _duration(run.duration_ms)


def _duration(ms: int | None) -> str | None:
    return None if ms is None else format_duration(ms)
