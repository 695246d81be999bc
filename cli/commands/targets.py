"""The commands that look into targets without starting a run: `ps`, `tail`, `shell` and `expose`."""

import os
import queue
import threading
import time
from collections.abc import Iterable, Iterator

import click

from runwatch.cli import console, exits, options
from runwatch.cli.base import Command, connect
from runwatch.cli.output import print_events, write_to_streams
from runwatch.cli.tables import Cell, Column, Row, Table, ago
from runwatch.core.client.blocking import start_without_signals
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.descriptions import NOT_ISOLATED, READ_ONLY, target_state
from runwatch.core.model.display import printable
from runwatch.core.model.hosts import (
    ALL_LINES,
    EARLIER_LINES,
    HostInfo,
    HostListing,
    ListTargets,
    TailTarget,
    Target,
    TargetState,
    name_order,
)
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.previews import HIGHEST_PORT, ClosePreview, ListPreviews, OpenPreview, Preview

# Hosts that answer this soon are lined up as one table.
GATHER_SECONDS = 0.4
DEFAULT_LINES = 200
PORT = options.whole_number(1, HIGHEST_PORT)


@click.command("ps", cls=Command, examples=["runwatch ps", "runwatch ps prod --json"])
@click.argument("host", required=False, shell_complete=options.completing("hosts"))
@click.option("-q", "--quiet", is_flag=True, help="Print only each target's HOST/NAME.")
@options.always_so("-a", "--all", help="stopped targets are always listed")
@options.json_option
def ps_command(host: str | None, quiet: bool, as_json: bool) -> int:
    """List the targets on all hosts, or on one.

    Each host is printed as it answers. If one can't be reached, the others are still listed, and the exit
    status is 1.
    """
    if quiet and as_json:
        raise click.UsageError("--quiet and --json both say what to print; give one of them")
    with connect() as client:
        if as_json or quiet:
            listings = list(client.stream(ListTargets(host)))
            if as_json:
                console.print_json(_sorted_targets(listings))
            else:
                for target in _sorted_targets(listings):
                    console.print_line(printable(target.target))
            complete = _say_problems(listings)
        else:
            complete = print_targets(client.stream(ListTargets(host)))
    return 0 if complete else exits.FAILURE


def print_targets(listings: Iterable[HostListing]) -> bool:
    """Print targets as their hosts answer, and return whether every host could be listed."""
    table = Table(
        Column("TARGET"),
        Column("STATE"),
        Column("IMAGE", min_width=16),
        Column("SERVICE", min_width=12, optional=True),
        Column("STATUS", min_width=14, optional=True),
    )
    complete, any_listed = True, False
    for batch in _group_by_arrival(listings):
        hosts = {listing.host.name: listing.host for listing in batch}
        table.print(_target_row(target, hosts[target.host]) for target in _sorted_targets(batch))
        any_listed |= any(listing.targets for listing in batch)
        complete &= _say_problems(batch)
    if complete and not any_listed:
        console.say("there are no targets")
    return complete


def _target_row(target: Target, host: HostInfo) -> Row:
    state = Cell(target.state, console.role_style(target_state(target).role))
    if notes := f", {NOT_ISOLATED}" * (not target.isolated) + f", {READ_ONLY}" * host.read_only:
        state = Cell(target.state + notes, "yellow")
    service = f"{target.project}/{target.service}" if target.project else ", ".join(target.containers) or None
    return Cell(target.target, console.color_named(host.color)), state, target.image, service, target.status


def _sorted_targets(listings: Iterable[HostListing]) -> list[Target]:
    """Return the targets by host and name, with each host's stopped ones last."""
    targets = [target for listing in listings for target in listing.targets]
    return sorted(targets, key=lambda each: (each.host, each.state is TargetState.STOPPED, name_order(each)))


def _say_problems(listings: Iterable[HostListing]) -> bool:
    """Name the hosts that could not be listed, and return whether all could."""
    down = [listing.host for listing in listings if listing.host.problem]
    for host in down:
        console.say(f"can't list {host.name}: {host.problem}")
    return not down


def _group_by_arrival(listings: Iterable[HostListing]) -> Iterator[list[HostListing]]:
    """Yield the listings that arrive within GATHER_SECONDS of the first together, and later ones at once."""
    arrivals: queue.SimpleQueue[HostListing | Exception | None] = queue.SimpleQueue()

    def receive() -> None:
        try:
            for listing in listings:
                arrivals.put(listing)
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    start_without_signals(threading.Thread(target=receive, daemon=True))
    batch: list[HostListing] = []
    deadline = 0.0
    while True:
        try:
            arrival = arrivals.get(timeout=max(deadline - time.monotonic(), 0) if batch else None)
        except queue.Empty:
            yield batch
            batch = []
            continue
        if not isinstance(arrival, HostListing):
            break
        deadline = deadline or time.monotonic() + GATHER_SECONDS
        batch.append(arrival)
    yield batch
    if arrival:
        raise arrival


@click.command(
    "tail", cls=Command, examples=["runwatch tail prod/web", "runwatch tail -f -n 20 shop --service db"]
)
@options.target_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the container stops.")
@click.option(
    "-n", "--lines", "--tail", type=options.LINE_COUNT, help="The last N lines (default 200), or `all`."
)
@click.option("--all", "everything", is_flag=True, help="All the lines that its host has kept.")
@options.short_service_option
@click.option("--json", "as_json", is_flag=True, help="Print one event a line, as JSON.")
def tail_command(
    target: str, follow: bool, lines: int | None, everything: bool, service: str | None, as_json: bool
) -> None:
    """Print a container's own output.

    Its stdout and stderr go to yours, byte for byte. For the output of a run, use `runwatch logs`.
    """
    if everything and lines is not None:
        raise click.UsageError("--all and --lines both say how much to print; give one of them")
    by_default = lines is None and not everything
    everything |= lines == options.EVERY_LINE
    count = ALL_LINES if everything else DEFAULT_LINES if lines is None else lines
    deliver = print_events if as_json else _write_events
    with connect() as client:
        for events in client.stream(TailTarget(target, service, count, follow, by_default)):
            if events[0].stream is Stream.SYSTEM and events[0].data == EARLIER_LINES:
                console.say(f"these are the last {DEFAULT_LINES} lines; --all prints the earlier ones too")
                del events[0]
            deliver(events)


def _write_events(events: list[Event]) -> None:
    """Write a container's output to our streams, and runwatch's own notes as messages."""
    for event in events:
        if event.stream is Stream.SYSTEM:
            console.say(event.text.strip())
        else:
            write_to_streams(event.stream, memoryview(event.data))


@click.command(
    "shell",
    cls=Command,
    reports_run=True,
    examples=["runwatch shell prod/web", "runwatch shell -u root -w /srv shop --service db"],
)
@options.target_argument
@options.user_option
@options.workdir_option
@options.service_option
def shell_command(target: str, user: str | None, workdir: str | None, service: str | None) -> int:
    """Open an interactive shell in a target.

    Exits with the shell's status. Opening and closing are audited; what is typed and printed is not kept.
    """
    if not (os.isatty(console.STDIN) and os.isatty(console.STDOUT)):
        remedy = "use `ssh -t`" if is_remote() else "for a script, use `runwatch exec -i TARGET -- sh`"
        raise click.UsageError(f"a shell needs a terminal; {remedy}")
    from runwatch.core.client.terminal import run_shell

    with connect() as client:
        status = run_shell(client, target, service=service, user=user, workdir=workdir)
    if status is None:
        console.say("the shell ended with no exit status; check its target with `runwatch ps`")
        return exits.RUNWATCH_FAILED
    return status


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
def expose_command(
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
            _print_previews(client.call(ListPreviews()), as_json)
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


def _print_previews(previews: list[Preview], as_json: bool) -> None:
    if as_json:
        console.print_json(previews)
    elif not previews:
        console.say("no preview is open; open one with `runwatch expose TARGET PORT`")
    else:
        columns = [
            Column("ID"),
            Column("URL"),
            Column("TARGET", min_width=12),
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
