"""`runwatch workspace`."""

from typing import Any

import click
from msgspec.structs import replace

from runwatch.cli import console, options
from runwatch.cli.commands.workspace.fields import field_options, given_fields
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Group
from runwatch.cli.views.workspaces import print_workspace, print_workspaces
from runwatch.core.client.blocking import Client
from runwatch.core.model.access import (
    AGENT,
    AGENT_IS_BUILT_IN,
    AddWorkspace,
    EditWorkspace,
    ListWorkspaces,
    RemoveWorkspace,
    Workspace,
)
from runwatch.core.model.errors import NotFound

_name_argument = click.argument("name", shell_complete=options.completing("workspaces"))


@click.group(
    "workspace",
    cls=Group,
    examples=["runwatch workspace add shop --target 'prod/shop-*'", "runwatch workspace ls"],
)
def command() -> None:
    """Add, list, edit and remove workspaces.

    A workspace is what its tokens and SSH keys can reach: some targets, and sandboxes within limits.
    """


@command.command(
    "add",
    examples=[
        "runwatch workspace add shop --target 'prod/shop-*' --approval always --allow 'df -h'",
        "runwatch workspace add agents --sandbox-host docker --image python:3.12 --memory 2GiB",
    ],
)
@click.argument("name")
@field_options
@options.json_option
def add(name: str, as_json: bool, **fields: Any) -> None:
    """Add a workspace.

    Let people and programs in with `runwatch ssh-key add` and `runwatch token create`.
    """
    with connect() as client:
        _report(client.call(AddWorkspace(Workspace(name=name, **given_fields(fields)))), as_json)


@command.command("ls", examples=["runwatch workspace ls"])
@options.json_option
def ls(as_json: bool) -> None:
    """List workspaces."""
    with connect() as client:
        workspaces = client.call(ListWorkspaces())
    if as_json:
        console.print_json(workspaces)
    elif workspaces:
        print_workspaces(workspaces)
    else:
        console.say("there are no workspaces; add one with `runwatch workspace add NAME --target GLOB`")


@command.command("show", examples=["runwatch workspace show shop"])
@_name_argument
@options.json_option
def show(name: str, as_json: bool) -> None:
    """Show a workspace in full."""
    with connect() as client:
        _report(_find(client, name), as_json)


@command.command(
    "edit",
    examples=[
        "runwatch workspace edit shop --target 'prod/shop-*' --target prod/db",
        "runwatch workspace edit shop --allow 'git status' --allow 'ls ...'",
        "runwatch workspace edit shop --allow '' --previews",
    ],
)
@_name_argument
@field_options
@options.json_option
def edit(name: str, as_json: bool, **fields: Any) -> None:
    """Change a workspace.

    An option replaces what it sets, a whole list too, and an empty value clears it. What you leave out
    stays as it is.
    """
    if not (changes := given_fields(fields)):
        raise click.UsageError("there is nothing to change")
    with connect() as client:
        _report(client.call(EditWorkspace(replace(_find(client, name), **changes))), as_json)


@command.command("resume", examples=["runwatch workspace resume shop"])
@_name_argument
@options.json_option
def resume(name: str, as_json: bool) -> None:
    """Let a workspace's people in again, after a restore.

    A backup knows nothing of what you revoked or narrowed later. So first check `runwatch token ls`,
    `runwatch ssh-key ls` and `runwatch workspace show`.
    """
    with connect() as client:
        _report(client.call(EditWorkspace(replace(_find(client, name), suspended=False))), as_json)


@command.command("rm", examples=["runwatch workspace rm shop"])
@_name_argument
@options.yes_option
@options.json_option
def rm(name: str, yes: bool, as_json: bool) -> None:
    """Remove a workspace, and shut its people out.

    Revokes its tokens and keys, cancels its runs and removes its sandboxes. Its containers are not touched,
    and its records and snapshots stay.
    """
    with connect() as client:
        if not yes and console.can_ask():
            loses = "revoke its credentials, cancel its runs and remove its sandboxes"
            console.confirm(f"remove the workspace {_find(client, name).name}: {loses}?", yes=False)
        removed = client.call(RemoveWorkspace(name))
    if as_json:
        console.print_json(removed)
    else:
        console.print_line(f"removed {removed.name}")


def _find(client: Client, name: str) -> Workspace:
    for workspace in client.call(ListWorkspaces()):
        if workspace.name == name:
            return workspace
    if name == AGENT:
        raise NotFound(AGENT_IS_BUILT_IN)
    raise NotFound(f"there is no workspace {name[:100]!r}; `runwatch workspace ls` lists them")


def _report(workspace: Workspace, as_json: bool) -> None:
    (console.print_json if as_json else print_workspace)(workspace)
