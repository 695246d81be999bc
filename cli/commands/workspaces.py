"""`runwatch workspace`, and `whoami`, which shows the caller's own."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

import click
from click.core import ParameterSource
from msgspec.structs import replace

from runwatch.cli import console, options
from runwatch.cli.base import Command, Group, connect
from runwatch.cli.tables import Column, Table, local_time, print_details
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import (
    AGENT,
    AGENT_IS_BUILT_IN,
    ANY_ARGUMENTS,
    AddWorkspace,
    Approval,
    EditWorkspace,
    GetIdentity,
    ListWorkspaces,
    RemoveWorkspace,
    Workspace,
)
from runwatch.core.model.descriptions import describe_identity, describe_workspace, sandbox_allowance
from runwatch.core.model.errors import InvalidInput, NotFound
from runwatch.core.model.shell import split_words

Function = TypeVar("Function", bound=Callable[..., Any])
_DEFAULTS = Workspace(name="")


def _clearable(kind: options.Parsed) -> options.Parsed:
    """Return a type that also takes an empty value, which puts the field back to its default."""
    return options.Parsed(kind.name, lambda text: kind.parse(text) if text else "")


class _ClearableChoice(click.Choice):  # type: ignore[type-arg]  # generic only in the newest click
    """A choice that also takes an empty value."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value and super().convert(value, param, ctx)


def _parse_allow_rule(text: str) -> tuple[str, ...]:
    """Split a rule into words. Three dots in quotes are an argument like any other."""
    words = split_words(text)
    if words[-1:] == ["\N{HORIZONTAL ELLIPSIS}"]:
        raise InvalidInput("the rule ends in an ellipsis character; type three dots for further arguments")
    if words[-1:] == [ANY_ARGUMENTS] and not re.search(r"(?<!\S)\.\.\.(\s+#.*)?\s*\Z", text):
        words[-1] = "\\" + ANY_ARGUMENTS
    return tuple(words)


_COUNT = _clearable(options.whole_number(0))
_OPTIONS = (
    click.option(
        "--target",
        "targets",
        metavar="GLOB",
        multiple=True,
        shell_complete=options.completing("targets"),
        help="Its containers or Compose projects, as HOST/NAME or a glob. Repeat for several.",
    ),
    click.option(
        "--sandbox-host",
        metavar="HOST",
        shell_complete=options.completing("hosts"),
        help="Where its sandboxes go (default: it has none).",
    ),
    click.option(
        "--image",
        "images",
        metavar="IMAGE",
        multiple=True,
        help="An image for its sandboxes. Repeat for several; the first is the default.",
    ),
    click.option(
        "--max-sandboxes", type=_COUNT, help=f"At most N sandboxes (default {_DEFAULTS.max_sandboxes})."
    ),
    click.option(
        "--max-snapshots", type=_COUNT, help=f"At most N snapshots (default {_DEFAULTS.max_snapshots})."
    ),
    click.option("--cpus", type=_clearable(options.CPUS), help="At most N CPUs for a sandbox."),
    click.option(
        "--memory",
        "memory_bytes",
        type=_clearable(options.SIZE),
        help="At most N bytes of memory for a sandbox, such as 2GiB.",
    ),
    click.option(
        "--max-ttl", "max_ttl_ms", type=_clearable(options.DURATION), help="A sandbox lives for at most D."
    ),
    click.option(
        "--network",
        type=_ClearableChoice(["open", "public", "none", "default"]),
        help="Its sandboxes reach what their host does, public addresses (the default), or nothing.",
    ),
    click.option("--previews/--no-previews", help="Let its people open previews, or not (the default)."),
    click.option(
        "--approval",
        type=_ClearableChoice([approval.value for approval in Approval]),
        help="Whether a run waits for an admin (default never).",
    ),
    click.option(
        "--allow",
        metavar="COMMAND",
        type=options.Parsed("COMMAND", _parse_allow_rule),
        multiple=True,
        help="Exactly this command needs no approval. End it with ... to take further arguments."
        " Repeat for several.",
    ),
)


def _field_options(function: Function) -> Function:
    """Add the options that set the fields of a workspace."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


_name_argument = click.argument("name", shell_complete=options.completing("workspaces"))


@click.group(
    "workspace",
    cls=Group,
    examples=["runwatch workspace add shop --target 'prod/shop-*'", "runwatch workspace ls"],
)
def workspace_group() -> None:
    """Add, list, edit and remove workspaces.

    A workspace is what its tokens and SSH keys can reach: some targets, and sandboxes within limits.
    """


@workspace_group.command(
    "add",
    examples=[
        "runwatch workspace add shop --target 'prod/shop-*' --approval always --allow 'df -h'",
        "runwatch workspace add agents --sandbox-host docker --image python:3.12 --memory 2GiB",
    ],
)
@click.argument("name")
@_field_options
@options.json_option
def add(name: str, as_json: bool, **fields: Any) -> None:
    """Add a workspace.

    Let people and programs in with `runwatch ssh-key add` and `runwatch token create`.
    """
    with connect() as client:
        _print_workspace(client.call(AddWorkspace(Workspace(name=name, **_given_fields(fields)))), as_json)


@workspace_group.command("ls", examples=["runwatch workspace ls"])
@options.json_option
def ls(as_json: bool) -> None:
    """List workspaces."""
    with connect() as client:
        workspaces = client.call(ListWorkspaces())
    if as_json:
        console.print_json(workspaces)
    elif workspaces:
        _print_workspaces(workspaces)
    else:
        console.say("there are no workspaces; add one with `runwatch workspace add NAME --target GLOB`")


@workspace_group.command("show", examples=["runwatch workspace show shop"])
@_name_argument
@options.json_option
def show(name: str, as_json: bool) -> None:
    """Show a workspace in full."""
    with connect() as client:
        _print_workspace(_find_workspace(client, name), as_json)


@workspace_group.command(
    "edit",
    examples=[
        "runwatch workspace edit shop --target 'prod/shop-*' --target prod/db",
        "runwatch workspace edit shop --allow 'git status' --allow 'ls ...'",
        "runwatch workspace edit shop --allow '' --previews",
    ],
)
@_name_argument
@_field_options
@options.json_option
def edit(name: str, as_json: bool, **fields: Any) -> None:
    """Change a workspace.

    An option replaces what it sets, a whole list too, and an empty value clears it. What you leave out
    stays as it is.
    """
    if not (changes := _given_fields(fields)):
        raise click.UsageError("there is nothing to change")
    with connect() as client:
        _print_workspace(
            client.call(EditWorkspace(replace(_find_workspace(client, name), **changes))), as_json
        )


@workspace_group.command("resume", examples=["runwatch workspace resume shop"])
@_name_argument
@options.json_option
def resume(name: str, as_json: bool) -> None:
    """Let a workspace's people in again, after a restore.

    A backup knows nothing of what you revoked or narrowed later. So first check `runwatch token ls`,
    `runwatch ssh-key ls` and `runwatch workspace show`.
    """
    with connect() as client:
        _print_workspace(
            client.call(EditWorkspace(replace(_find_workspace(client, name), suspended=False))), as_json
        )


@workspace_group.command("rm", examples=["runwatch workspace rm shop"])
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
            console.confirm(f"remove the workspace {_find_workspace(client, name).name}: {loses}?", yes=False)
        removed = client.call(RemoveWorkspace(name))
    if as_json:
        console.print_json(removed)
    else:
        console.print_line(f"removed {removed.name}")


@click.command("whoami", cls=Command, examples=["runwatch whoami"])
@options.json_option
def whoami_command(as_json: bool) -> None:
    """Show who you are, and what you may do and reach."""
    with connect() as client:
        me = client.call(GetIdentity())
    if as_json:
        console.print_json(me)
    else:
        print_details(describe_identity(me, now=datetime.now(UTC), format_time=local_time))


def _given_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the workspace's fields for the options that were typed, and for no others."""
    source = click.get_current_context().get_parameter_source
    typed = (name for name in fields if source(name) is ParameterSource.COMMANDLINE)
    given = {name: _field_value(name, fields[name]) for name in typed}
    if "network" in given:
        given |= {"network": fields["network"] != "none", "public_only": fields["network"] != "open"}
    return given


def _field_value(name: str, value: Any) -> object:
    """Convert an option's value to its field's. An empty one gives the default."""
    if value == "":
        return getattr(_DEFAULTS, name)
    if isinstance(value, tuple):
        return tuple(dict.fromkeys(filter(None, value)))
    return Approval(value) if name == "approval" else value


def _find_workspace(client: SupervisorClient, name: str) -> Workspace:
    for workspace in client.call(ListWorkspaces()):
        if workspace.name == name:
            return workspace
    if name == AGENT:
        raise NotFound(AGENT_IS_BUILT_IN)
    raise NotFound(f"there is no workspace {name[:100]!r}; `runwatch workspace ls` lists them")


def _print_workspaces(workspaces: Iterable[Workspace]) -> None:
    table = Table(
        Column("WORKSPACE"),
        Column("APPROVAL"),
        Column("SANDBOXES"),
        Column("PREVIEWS", optional=True),
        Column("TARGETS", min_width=20),
    )
    table.print(
        (
            workspace.name + " (suspended)" * workspace.suspended,
            workspace.approval.value,
            sandbox_allowance(workspace),
            "yes" if workspace.previews else "no",
            ", ".join(workspace.targets) or "none",
        )
        for workspace in workspaces
    )


def _print_workspace(workspace: Workspace, as_json: bool) -> None:
    if as_json:
        console.print_json(workspace)
    else:
        print_details(describe_workspace(workspace))
