"""The filters that listing and exporting share."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from runwatch.cli import options
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.units import parse_duration


def _moment(text: str) -> datetime:
    try:
        if "-" in text:
            return datetime.fromisoformat(text.strip().upper()).astimezone(UTC)
        return datetime.now(UTC) - timedelta(milliseconds=parse_duration(text))
    except (InvalidInput, ValueError, OverflowError):
        raise InvalidInput(
            f"{text[:40]!r} is no time; write how long ago, as 12h, or 2026-03-12, or 2026-03-12T08:00"
        ) from None


_MOMENT = options.Parsed("TIME", _moment)
_FILTERS = (
    click.option("--principal", metavar="NAME", help="Only what this principal asked for."),
    click.option("--workspace", metavar="NAME", help="Only this workspace."),
    click.option("--via", metavar="WAY", help="Only what came this way, such as cli, dashboard or ssh."),
    options.target_option,
    click.option(
        "--action", metavar="ACTION", help="Only this action, or glob, such as run.start or 'host.*'."
    ),
    click.option(
        "--outcome", metavar="OUTCOME", help="Only this outcome, such as refused, done or timed_out."
    ),
    click.option("--run", metavar="RUN", shell_complete=options.completing("runs"), help="Only this run."),
    click.option("--text", metavar="WORDS", help="Only entries that hold each of these words."),
    click.option("--since", type=_MOMENT, help="Only from then on: 12h (ago), 2026-03-12, 2026-03-12T08:00."),
    click.option("--until", type=_MOMENT, help="Only before then. A date alone is the start of that day."),
)


def filter_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_FILTERS):
        function = option(function)
    return function


def check_period(filters: dict[str, Any]) -> None:
    if filters["since"] and filters["until"] and filters["since"] >= filters["until"]:
        raise click.UsageError(
            "--until is not later than --since, so nothing can match; for one day, give the next as --until"
        )
