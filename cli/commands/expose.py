import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.table import Column, Table
from runwatch.cli.views.times import ago
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.previews import HIGHEST_PORT, ClosePreview, ListPreviews, OpenPreview, Preview

PORT = options.whole_number(1, HIGHEST_PORT)


@click.command(
    "expose",
    cls=Command,
    examples=[
        "runwatch expose prod/web 8000",
        "runwatch expose --local-port 5433 shop 5432 --service db",
        "runwatch expose --list",
        "runwatch expose --close http://127.0.0.1:5433",
    ],
)
@click.argument("target", required=False, shell_complete=options.completing("targets"))
@click.argument("port", required=False, type=PORT)
@options.service_option
@click.option("--local-port", type=PORT, help="Listen on this port of 127.0.0.1 (default: a free one).")
@click.option("--all-accounts", is_flag=True, help="Let every account on this machine connect.")
@click.option("--list", "listing", is_flag=True, help="List the previews that are open.")
@click.option("--close", metavar="PREVIEW", help="Close the preview with this id or URL.")
@options.json_option
def command(
    target: str | None,
    port: int | None,
    service: str | None,
    local_port: int | None,
    all_accounts: bool,
    listing: bool,
    close: str | None,
    as_json: bool,
) -> None:
    """Give a server in a target a URL on this machine.

    Prints the URL and returns. The target needs no published port and no restart, and anything over TCP
    works. The preview stays open until you close it or its target stops. Other accounts on this machine
    are refused.
    """
    opening = all_accounts or any(value is not None for value in (target, service, local_port))
    if opening + listing + (close is not None) > 1:
        raise click.UsageError("give only one of TARGET PORT, --list and --close")
    with connect() as client:
        if listing:
            _print_all(client.call(ListPreviews()), as_json)
            return
        if close is not None:
            preview = client.call(ClosePreview(close))
            line = f"closed {preview.url}"
        elif target is None or port is None:
            raise click.UsageError("give a target and the port of its server, as in: expose prod/web 8000")
        else:
            preview = client.call(OpenPreview(target, port, service, local_port, all_accounts))
            line = preview.url
    if opening and not all_accounts and is_remote():
        console.say("only the server's runwatch account can open it; add --all-accounts for your own there")
    if preview.listening is False:
        where = f"port {port} in {preview.target}"
        must = " on 0.0.0.0" if preview.relay == "address" else ""
        console.say(f"nothing listens on {where} yet; the URL works once a server does{must}")
    if as_json:
        console.print_json(preview)
    else:
        console.print_line(line)


def _print_all(previews: list[Preview], as_json: bool) -> None:
    if as_json:
        console.print_json(previews)
    elif not previews:
        console.say("no preview is open; open one with `runwatch expose TARGET PORT`")
    else:
        columns = [
            Column("ID"),
            Column("URL"),
            Column("TARGET", 12),
            Column("PORT"),
            Column("THROUGH", optional=True),
            Column("FOR"),
        ]
        Table(*columns, Column("OPENED", optional=True)).print(
            (
                one.id,
                one.url,
                one.target,
                str(one.port),
                one.relay,
                "all" if one.all_accounts else "owner",
                ago(one.created_at),
            )
            for one in previews
        )
