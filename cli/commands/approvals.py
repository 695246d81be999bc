"""The commands for runs that wait for approval: `approvals`, `approve` and `deny`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import click
from rich.cells import cell_len

from runwatch.cli import console, exits, options
from runwatch.cli.base import Command, connect
from runwatch.cli.batches import get_batch
from runwatch.cli.tables import Column, Row, Table, ago, local_time
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import GetIdentity, Permission
from runwatch.core.model.approvals import (
    ApproveRun,
    DenyRun,
    GetPending,
    ListPending,
    PendingApproval,
    ReviewField,
    WatchPending,
    pending_fields,
    visible_lines,
    wrap_lines,
)
from runwatch.core.model.descriptions import approval_extras
from runwatch.core.model.display import approver, command_text, counted, status_label
from runwatch.core.model.errors import Conflict, NotAuthenticated, RunwatchError
from runwatch.core.model.request import Call
from runwatch.core.model.runs import GetRun, Run, Status
from runwatch.core.model.units import format_duration

GUTTER = " │ "
BELL = b"\a"
# The runs of a batch differ in these, and are still one question.
_PER_RUN_LABELS = ("run", "asked by", "expires", "target", "container")
_runs_argument = click.argument(
    "names", metavar="RUN...", nargs=-1, required=True, shell_complete=options.completing("waiting")
)
_reason_option = click.option("--reason", metavar="TEXT", help="Why, for whoever asked and the audit trail.")


@click.command(
    "approvals",
    cls=Command,
    examples=["runwatch approvals", "runwatch approvals 3f9a", "runwatch approvals --watch --json"],
)
@click.argument("run", required=False, shell_complete=options.completing("waiting"))
@click.option("--watch", is_flag=True, help="Keep printing each request as it comes.")
@options.json_option
def approvals_command(run: str | None, watch: bool, as_json: bool) -> None:
    """List the runs that wait for approval, or show one.

    With RUN, shows exactly what would run: each argument, the container, user, directory, variables and all
    of stdin, with invisible characters named.
    """
    if watch and run is not None:
        raise click.UsageError("--watch follows the whole list; leave out RUN, or use `runwatch wait RUN`")
    with connect() as client:
        if watch:
            _watch(client, as_json)
            return
        found = client.call(ListPending()) if run is None else client.call(GetPending(run))
    if as_json:
        console.print_json(found)
    elif not isinstance(found, list):
        _print_request(_request_fields(found))
    elif found:
        _inbox_table().print(map(_inbox_row, found))
    else:
        console.say("no run waits for approval")


def _watch(client: SupervisorClient, as_json: bool) -> None:
    """Print each request as it comes, with a bell, and say what became of each that leaves."""
    table = _inbox_table()
    known: set[str] = set()
    for turn, inbox in enumerate(client.stream(WatchPending())):
        new = [pending for pending in inbox if pending.run.id not in known]
        before, known = known, {pending.run.id for pending in inbox}
        if as_json:
            for pending in new:
                console.print_json(pending, one_line=True)
            continue
        if not turn and not inbox:
            console.say("no run waits for approval; watching for one")
        for run in (client.call(GetRun(gone)) for gone in sorted(before - known)):
            outcome = f"approved by {approver(run)}" if run.approved_by else run.reason or status_label(run)
            console.say(f"run {run.id}: {outcome}")
        table.print(map(_inbox_row, new))
        if turn and new and console.terminal_width():
            console.write(BELL)


def _inbox_table() -> Table:
    return Table(
        Column("RUN"),
        Column("FROM", min_width=9),
        Column("TARGET", min_width=20),
        Column("ASKED", optional=True),
        Column("EXPIRES", optional=True),
        Column("WITH", min_width=15),
        Column("COMMAND", min_width=14),
    )


def _inbox_row(pending: PendingApproval) -> Row:
    run = pending.run
    left_ms = max(int((pending.expires_at - datetime.now(UTC)).total_seconds()), 0) * 1000
    return (
        run.id,
        run.principal,
        run.target,
        ago(run.created_at),
        f"in {format_duration(left_ms)}",
        ",".join(approval_extras(pending)) or "-",
        command_text(run.command),
    )


@click.command(
    "approve",
    cls=Command,
    examples=["runwatch approve 3f9a", "runwatch approve --batch 7c21 --reason 'change 4711'"],
)
@_runs_argument
@options.batch_flag
@_reason_option
@options.yes_option
@options.json_option
def approve_command(names: tuple[str, ...], batch: bool, reason: str | None, yes: bool, as_json: bool) -> int:
    """Let runs that wait for approval start.

    On a terminal, first shows exactly what will run, as `runwatch approvals RUN` does. Nobody approves
    their own.
    """
    with connect() as client:
        runs = _named_runs(client, names, batch)
        decisions = _Decisions(client, "approved", several=batch or len(names) > 1, as_json=as_json)
        if yes or not console.can_ask():
            for run in runs:
                decisions.send(ApproveRun(run, reason))
        else:
            _review(client, runs, decisions, reason)
        return decisions.finish()


def _review(client: SupervisorClient, runs: list[str], decisions: "_Decisions", reason: str | None) -> None:
    """Show each request and ask about it. The runs of a batch that are alike are one question."""
    me = client.call(GetIdentity())
    questions: dict[str, list[PendingApproval]] = {}
    for run in runs:
        with decisions.attempt():
            pending = client.call(GetPending(run)) if me.may(Permission.APPROVE) else None
            if pending and pending.run.principal != me.principal:
                alike = repr((pending.run.batch or pending.run.id, _shared_fields(pending)))
                questions.setdefault(alike, []).append(pending)
            else:  # it will be refused, so there is nothing to ask
                decisions.send(ApproveRun(pending.run.id if pending else run, reason))
    for requests in questions.values():
        with decisions.attempt():
            _ask(requests)
            for pending in requests:
                decisions.send(ApproveRun(pending.run.id, reason))  # by its whole id: the very one shown


def _shared_fields(pending: PendingApproval) -> list[ReviewField]:
    """Return the fields of a request that the runs of its batch have in common."""
    return [field for field in _request_fields(pending) if field.label not in _PER_RUN_LABELS]


def _ask(requests: list[PendingApproval]) -> None:
    """Show requests that are alike, and raise Declined unless the person approves them."""
    first = requests[0]
    if len(requests) == 1:
        fields, what = _request_fields(first), f"run {first.run.id}"
    else:
        places = [f"{one.run.target} (container {one.target_id})" for one in requests]
        fields = [ReviewField("target", visible_lines(place)) for place in places] + _shared_fields(first)
        what = f"these {len(requests)} runs"
    _print_request(fields, console.STDERR)
    if not console.ask(f"approve {what} of {first.run.principal}?"):
        raise console.Declined(f"{what} can still be approved; `runwatch deny` refuses")


@click.command("deny", cls=Command, examples=["runwatch deny 3f9a --reason 'not during the sale'"])
@_runs_argument
@options.batch_flag
@_reason_option
@options.yes_option
@options.json_option
def deny_command(names: tuple[str, ...], batch: bool, reason: str | None, yes: bool, as_json: bool) -> int:
    """Refuse runs that wait for approval."""
    with connect() as client:
        runs = _named_runs(client, names, batch)
        if not yes and console.can_ask():
            what = counted(len(runs), "run")
            if len(runs) == 1:
                one = client.call(GetRun(runs[0]))
                runs, what = [one.id], f"{one.principal} `{command_text(one.command)[:60]}` in {one.target}"
            console.confirm(f"deny {what}?", yes=False)
        decisions = _Decisions(client, "denied", several=batch or len(names) > 1, as_json=as_json)
        for run in runs:
            decisions.send(DenyRun(run, reason))
        return decisions.finish()


def _named_runs(client: SupervisorClient, names: Iterable[str], batch: bool) -> list[str]:
    """Return the runs to decide on: those that are named or, with `batch`, those of the batches that wait."""
    if not batch:
        return list(dict.fromkeys(names))
    found = []
    for whole_id, runs in (get_batch(client, name) for name in names):
        if not (waiting := [run.id for run in runs if run.status is Status.WAITING]):
            raise Conflict(f"no run of batch {whole_id} waits for approval; see `runwatch approvals`")
        found += waiting
    return list(dict.fromkeys(found))


class _Decisions:
    """Sends approvals or denials, and reports them. Of several runs, one that fails holds back no other."""

    def __init__(self, client: SupervisorClient, word: str, *, several: bool, as_json: bool) -> None:
        self._client, self._word, self._several, self._as_json = client, word, several, as_json
        self._decided: list[Run] = []
        self._failed = False

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Report an error in the block and go on, if there are other runs to decide on."""
        try:
            yield
        except RunwatchError as error:
            if not self._several or isinstance(error, NotAuthenticated):
                raise
            self._failed = True
            console.say(error.message)

    def send(self, decision: Call[Run]) -> None:
        with self.attempt():
            self._decided.append(self._client.call(decision))
            if not self._as_json:
                console.print_line(f"{self._word} {self._decided[-1].id}")

    def finish(self) -> int:
        """Print any JSON, and return the exit status."""
        if self._as_json:
            console.print_json(self._decided if self._several else self._decided[0])
        return exits.FAILURE if self._failed else 0


def _request_fields(pending: PendingApproval) -> list[ReviewField]:
    """Return who asked for a run and when, and then exactly what it would do."""
    run = pending.run
    about = {
        "run": run.id,
        "asked by": f"{run.principal} in {run.workspace}, {ago(run.created_at)}",
        "expires": local_time(pending.expires_at),
        "batch": run.batch,
    }
    return [
        ReviewField(label, visible_lines(text)) for label, text in about.items() if text
    ] + pending_fields(pending)


def _print_request(fields: list[ReviewField], descriptor: int = console.STDOUT) -> None:
    """Print a request with every row behind the gutter, so that no value can pass for another field."""
    widest = max(len(field.label) for field in fields)
    columns = console.terminal_width(descriptor)
    room = columns and max(columns - widest - len(GUTTER), 2)
    for label, lines in fields:
        rows = []
        for row in wrap_lines(lines, room, cell_len) if room else lines:
            text = "".join(
                console.styled(text, "orange" if marked else None, descriptor) for text, marked in row
            )
            rows.append(f"{console.styled(label.ljust(widest) + GUTTER, 'dim', descriptor)}{text}\n")
            label = ""
        console.write(console.encoded("".join(rows), errors="backslashreplace"), descriptor)
