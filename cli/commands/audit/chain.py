import click

from runwatch.cli import console, exits, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.audit import print_verdict
from runwatch.core.model.audit import GetAuditHead, VerifyAudit, parse_head


@click.command(
    cls=Command, examples=["runwatch audit verify", 'runwatch audit verify --head "$(cat head.txt)"']
)
@click.option(
    "--head",
    "noted",
    type=options.Parsed("HASH", parse_head),
    help="A head noted earlier, which must still be in the chain.",
)
@options.json_option
def verify(noted: str | None, as_json: bool) -> int:
    """Check that no entry was changed or removed.

    Names the first that was, and exits 1. Only --head can show that the newest entries were cut off, or that
    the hashes were made anew.
    """
    with connect() as client:
        verdict = client.call(VerifyAudit(noted))
    if as_json:
        console.print_json(verdict)
    else:
        print_verdict(verdict)
    if verdict.ok:
        return 0
    console.say(f"{verdict.faults[0].message}; compare the trail with a backup or an earlier export")
    return exits.FAILURE


@click.command(cls=Command, examples=["runwatch audit head >head.txt", "runwatch audit head --json"])
@options.json_option
def head(as_json: bool) -> None:
    """Print the newest entry's hash.

    Keep it where this account can't change it, and give it to `verify --head` later.
    """
    with connect() as client:
        newest = client.call(GetAuditHead())
    if as_json:
        console.print_json(newest)
    else:
        console.print_line(newest.hash)
