import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.table import print_fields
from runwatch.cli.views.times import local_time
from runwatch.cli.views.workspaces import workspace_fields
from runwatch.core.model.access import GetIdentity


@click.command("whoami", cls=Command, examples=["runwatch whoami"])
@options.json_option
def command(as_json: bool) -> None:
    """Show who you are, and what you may do and reach."""
    with connect() as client:
        me = client.call(GetIdentity())
    if as_json:
        console.print_json(me)
        return
    print_fields(
        [
            ("principal", me.principal),
            ("role", me.role.value),
            ("permissions", ", ".join(me.permissions)),
            ("expires", local_time(me.expires_at)),
            *(workspace_fields(me.workspace) if me.workspace else ()),
            ("secrets", ", ".join(me.secret_names)),
        ]
    )
