from typing import Any

import click

from runwatch.cli import console
from runwatch.cli.commands.audit.filters import check_period, filter_options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.audit_export import FORMATS
from runwatch.core.model.audit import ExportAudit


@click.command(
    cls=Command,
    examples=[
        "runwatch audit export > audit.jsonl",
        "runwatch audit export --format csv --workspace shop --since 30d > audit.csv",
    ],
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(FORMATS)),
    default="jsonl",
    help="JSON Lines (the default), which is exact; or CSV, for a spreadsheet.",
)
@filter_options
@click.option("--json", "as_json", is_flag=True, help="The same as --format jsonl.")
def export(format_name: str, as_json: bool, **filters: Any) -> None:
    """Write every entry that matches to stdout, oldest first."""
    if as_json and format_name != "jsonl":
        raise click.UsageError(f"there is both --json and --format {format_name}; leave one out")
    check_period(filters)
    heading, encode = FORMATS[format_name]
    with connect() as client:
        pages = client.stream(ExportAudit(**filters))
        # The heading waits for the first page, so that a refusal leaves nothing that looks like an export.
        console.write(heading + encode(next(pages, [])))
        for page in pages:
            console.write(encode(page))
