import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.verdicts import Verdicts, named_runs, reason_option, runs_argument
from runwatch.cli.views.approvals import print_request, request_fields
from runwatch.core.client.blocking import Client
from runwatch.core.model.access import GetIdentity, Permission
from runwatch.core.model.approvals import ApproveRun, GetPending, PendingApproval, ReviewField, visible_lines

# The runs of a batch differ in these, and are still one question.
_PARTICULAR = ("run", "asked by", "expires", "target", "container")


@click.command(
    "approve",
    cls=Command,
    examples=["runwatch approve 3f9a", "runwatch approve --batch 7c21 --reason 'change 4711'"],
)
@runs_argument
@options.batch_flag
@reason_option
@options.yes_option
@options.json_option
def command(names: tuple[str, ...], batch: bool, reason: str | None, yes: bool, as_json: bool) -> int:
    """Let runs that wait for approval start.

    On a terminal, first shows exactly what will run, as `runwatch approvals RUN` does. Nobody approves
    their own.
    """
    with connect() as client:
        runs = named_runs(client, names, batch)
        verdicts = Verdicts(client, "approved", several=batch or len(names) > 1, as_json=as_json)
        if yes or not console.can_ask():
            for run in runs:
                verdicts.send(ApproveRun(run, reason))
        else:
            _review(client, runs, verdicts, reason)
        return verdicts.finish()


def _review(client: Client, runs: list[str], verdicts: Verdicts, reason: str | None) -> None:
    me = client.call(GetIdentity())
    questions: dict[str, list[PendingApproval]] = {}
    for run in runs:
        with verdicts.attempt():
            pending = client.call(GetPending(run)) if me.may(Permission.APPROVE) else None
            if pending and pending.run.principal != me.principal:
                alike = repr((pending.run.batch or pending.run.id, _shared_fields(pending)))
                questions.setdefault(alike, []).append(pending)
            else:  # it will be refused, so there is nothing to ask
                verdicts.send(ApproveRun(pending.run.id if pending else run, reason))
    for requests in questions.values():
        with verdicts.attempt():
            _ask(requests)
            for pending in requests:
                verdicts.send(ApproveRun(pending.run.id, reason))  # by its whole id: the very one shown


def _shared_fields(pending: PendingApproval) -> list[ReviewField]:
    return [field for field in request_fields(pending) if field.label not in _PARTICULAR]


def _ask(requests: list[PendingApproval]) -> None:
    first = requests[0]
    if len(requests) == 1:
        fields, what = request_fields(first), f"run {first.run.id}"
    else:
        places = [f"{one.run.target} (container {one.target_id})" for one in requests]
        fields = [ReviewField("target", visible_lines(place)) for place in places] + _shared_fields(first)
        what = f"these {len(requests)} runs"
    print_request(fields, console.STDERR)
    if not console.ask(f"approve {what} of {first.run.principal}?"):
        raise console.Declined(f"{what} can still be approved; `runwatch deny` refuses")
