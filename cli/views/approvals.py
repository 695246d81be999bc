"""Runs that wait for approval: the inbox, and one in full."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from runwatch.cli import console
from runwatch.cli.views.table import Column, Row, Table, width
from runwatch.cli.views.times import ago, local_time
from runwatch.core.model.approvals import (
    PendingApproval,
    ReviewField,
    VisibleLine,
    VisibleSpan,
    pending_fields,
    visible_lines,
)
from runwatch.core.model.display import command_text
from runwatch.core.model.units import format_duration

GUTTER = " │ "


def inbox_table() -> Table:
    return Table(
        Column("RUN"),
        Column("PRINCIPAL", least=9),
        Column("TARGET", least=20),
        Column("ASKED", optional=True),
        Column("EXPIRES", optional=True),
        Column("WITH", least=15),
        Column("COMMAND", least=14),
    )


def inbox_row(pending: PendingApproval) -> Row:
    run = pending.run
    extras = {
        "user": run.user is not None,
        "directory": run.workdir is not None,
        "variables": pending.env,
        "secrets": pending.secret_names,
        "stdin": pending.stdin_bytes is not None,
        "volumes": pending.volumes,
        "bridge": pending.bridge,
    }
    left_ms = max(int((pending.expires_at - datetime.now(UTC)).total_seconds()), 0) * 1000
    return (
        run.id,
        run.principal,
        run.target,
        ago(run.created_at),
        f"in {format_duration(left_ms)}",
        ",".join(name for name, is_set in extras.items() if is_set) or "-",
        command_text(run.command),
    )


def request_fields(pending: PendingApproval) -> list[ReviewField]:
    run = pending.run
    about = {
        "run": run.id,
        "asked by": f"{run.principal} in {run.workspace}, {ago(run.created_at)}",
        "expires": local_time(pending.expires_at),
        "batch": run.batch,
        "timeout": run.timeout_ms and format_duration(run.timeout_ms),
    }
    return [
        ReviewField(label, visible_lines(text)) for label, text in about.items() if text
    ] + pending_fields(pending)


def print_request(fields: list[ReviewField], descriptor: int = console.STDOUT) -> None:
    """Every row is behind the gutter, a wrapped one too, so that no value can pass for another field."""
    widest = max(len(field.label) for field in fields)
    columns = console.terminal_width(descriptor)
    room = columns and max(columns - widest - len(GUTTER), 2)
    for label, lines in fields:
        rows = []
        for row in _wrapped(lines, room) if room else lines:
            text = "".join(
                console.styled(text, "orange" if marked else None, descriptor) for text, marked in row
            )
            rows.append(f"{console.styled(label.ljust(widest) + GUTTER, 'dim', descriptor)}{text}\n")
            label = ""
        console.write(console.encoded("".join(rows), errors="backslashreplace"), descriptor)


def _wrapped(lines: Iterable[VisibleLine], room: int) -> Iterator[VisibleLine]:
    for line in lines:
        row: VisibleLine = []
        used = 0
        for text, marked in line:
            start = 0
            for at, character in enumerate(text):
                if used + width(character) > room:
                    yield [*row, VisibleSpan(text[start:at], marked)]
                    row, used, start = [], 0, at
                used += width(character)
            row.append(VisibleSpan(text[start:], marked))
        yield row
