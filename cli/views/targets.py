"""Targets, printed as their hosts answer."""

import queue
import threading
import time
from collections.abc import Iterable, Iterator

from runwatch.cli import console
from runwatch.cli.views.table import Cell, Column, Row, Table
from runwatch.core.client.threads import start_without_signals
from runwatch.core.model.hosts import HostInfo, HostListing, Target, TargetState, name_order

# Hosts that answer this soon are lined up as one table.
GATHER_SECONDS = 0.4


def print_targets(listings: Iterable[HostListing]) -> bool:
    """False if a host could not be listed."""
    table = Table(
        Column("TARGET"),
        Column("STATE"),
        Column("IMAGE", least=16),
        Column("SERVICE", least=12, optional=True),
        Column("STATUS", least=14, optional=True),
    )
    complete, any_listed = True, False
    for batch in _batches(listings):
        hosts = {listing.host.name: listing.host for listing in batch}
        table.print(_row(target, hosts[target.host]) for target in in_order(batch))
        any_listed |= any(listing.targets for listing in batch)
        complete &= say_problems(batch)
    if complete and not any_listed:
        console.say("there are no targets")
    return complete


def in_order(listings: Iterable[HostListing]) -> list[Target]:
    targets = [target for listing in listings for target in listing.targets]
    return sorted(targets, key=lambda each: (each.host, each.state is TargetState.STOPPED, name_order(each)))


def say_problems(listings: Iterable[HostListing]) -> bool:
    """False if there were any."""
    down = [listing.host for listing in listings if listing.host.problem]
    for host in down:
        console.say(f"can't list {host.name}: {host.problem}")
    return not down


def _row(target: Target, host: HostInfo) -> Row:
    styles: dict[TargetState, console.Style] = {TargetState.RUNNING: "green", TargetState.STOPPED: "dim"}
    state = Cell(target.state, styles.get(target.state, "yellow"))
    if notes := ", not isolated" * (not target.isolated) + ", read-only" * host.read_only:
        state = Cell(target.state + notes, "yellow")
    service = f"{target.project}/{target.service}" if target.project else ", ".join(target.containers) or None
    return Cell(target.target, console.color_named(host.color)), state, target.image, service, target.status


def _batches(listings: Iterable[HostListing]) -> Iterator[list[HostListing]]:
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
