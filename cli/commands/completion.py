"""`runwatch completion`, and the names and ids that a shell's Tab offers."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import click
from click.shell_completion import BashComplete, CompletionItem, FishComplete, ZshComplete

from runwatch.cli import console
from runwatch.cli.base import Command, connect
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import CredentialKind, ListCredentials, ListWorkspaces
from runwatch.core.model.approvals import ListPending
from runwatch.core.model.display import command_text, printable, status_label
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import ListHosts, ListTargets, TargetState
from runwatch.core.model.runs import ListRuns
from runwatch.core.model.sandboxes import ListSandboxes, ListSnapshots

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


TIMEOUT_SECONDS = 2
# Bash inserts a suggestion unquoted, and names come from other machines.
PLAIN_WORD = re.compile(r"[\w./@+-]+")

Suggestions = Iterator[tuple[str, str]]  # each word, with a description of it


@click.command(
    "completion",
    cls=Command,
    examples=[
        'eval "$(runwatch completion bash)"  # in ~/.bashrc',
        'eval "$(runwatch completion zsh)"   # in ~/.zshrc, after compinit',
        "runwatch completion fish >~/.config/fish/completions/runwatch.fish",
    ],
)
@click.argument("shell", metavar="SHELL", type=click.Choice(list(_SHELLS)))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the completion script for bash, zsh or fish.

    It completes commands and options, and also the names and ids of targets, hosts, runs and the like.
    """
    console.print_line(_SHELLS[shell](ctx.find_root().command, {}, "runwatch", "_RUNWATCH_COMPLETE").source())


def suggest(kind: str, start: str) -> "list[CompletionItem[str]]":
    """Return the words of one kind that begin with `start`.

    It returns whatever was found in time, since a slow host must not freeze the prompt.
    """
    found: list[tuple[str, str]] = []

    def gather() -> None:
        # An error would garble the line being typed; the command itself will report it.
        with suppress(RunwatchError), connect() as client:
            for suggestion in _SOURCES[kind](client, start):
                found.append(suggestion)

    gatherer = threading.Thread(target=gather, daemon=True)
    gatherer.start()
    gatherer.join(TIMEOUT_SECONDS)
    return [
        # Fish's script cuts a description at its first comma.
        CompletionItem(word, help=printable(about).replace(",", " ")[:60])
        for word, about in found.copy()
        if word.startswith(start) and PLAIN_WORD.fullmatch(word)
    ]


def _targets(client: SupervisorClient, start: str) -> Suggestions:
    host, slash, _ = start.partition("/")
    for listing in client.stream(ListTargets(host if slash else None)):
        for target in listing.targets:
            if target.state is TargetState.RUNNING:
                about = (target.image or "") if target.isolated else "not isolated"
                yield target.target if target.target.startswith(start) else target.name, about


def _hosts(client: SupervisorClient, start: str) -> Suggestions:
    for host in client.call(ListHosts()):
        yield host.name, host.url


def _runs(client: SupervisorClient, start: str) -> Suggestions:
    yield "last", "your latest run"
    for run in client.call(ListRuns(limit=500 if start else 20)):
        yield run.id, f"{status_label(run)}: {command_text(run.command)}"


def _batches(client: SupervisorClient, start: str) -> Suggestions:
    yield "last", "your latest batch"
    commands = {run.batch: run.command for run in client.call(ListRuns(limit=2000)) if run.batch}
    for batch, command in list(commands.items())[: None if start else 20]:
        yield batch, command_text(command)


def _services(client: SupervisorClient, start: str) -> Suggestions:
    for listing in client.stream(ListTargets()):
        yield from {
            target.service: target.project or "" for target in listing.targets if target.service
        }.items()
        yield from {name: target.name for target in listing.targets for name in target.containers}.items()


def _sandboxes(client: SupervisorClient, start: str) -> Suggestions:
    for sandbox in client.call(ListSandboxes()).sandboxes:
        words = (sandbox.name, sandbox.target, sandbox.id)
        yield next((word for word in words if word.startswith(start)), sandbox.name), sandbox.image or ""


def _snapshots(client: SupervisorClient, start: str) -> Suggestions:
    for snapshot in client.call(ListSnapshots()):
        yield snapshot.id, f"{snapshot.host}/{snapshot.sandbox}"


def _waiting(client: SupervisorClient, start: str) -> Suggestions:
    for pending in client.call(ListPending()):
        yield pending.run.id, f"{pending.run.principal}: {command_text(pending.run.command)}"


def _workspaces(client: SupervisorClient, start: str) -> Suggestions:
    for workspace in client.call(ListWorkspaces()):
        yield workspace.name, " ".join(workspace.targets)


def _credentials(kind: CredentialKind, client: SupervisorClient, start: str) -> Suggestions:
    for credential in client.call(ListCredentials(kind)):
        if credential.is_live(datetime.now(UTC)):
            yield credential.name, f"{credential.role} in {credential.workspace}"


_SOURCES: dict[str, Callable[[SupervisorClient, str], Suggestions]] = {
    "waiting": _waiting,
    "workspaces": _workspaces,
    "tokens": partial(_credentials, CredentialKind.TOKEN),
    "ssh-keys": partial(_credentials, CredentialKind.SSH_KEY),
    "sandboxes": _sandboxes,
    "snapshots": _snapshots,
    "targets": _targets,
    "services": _services,
    "hosts": _hosts,
    "runs": _runs,
    "batches": _batches,
}
