"""`runwatch token` and `runwatch ssh-key`: the two ways to let someone into a workspace."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click
import msgspec

from runwatch.cli import console, options
from runwatch.cli.base import Group, connect
from runwatch.cli.ssh_keys import authorized_line, entry_command, line_comment, read_public_key
from runwatch.cli.tables import Cell, Column, Table, local_time
from runwatch.core.model.access import (
    AddSshKey,
    CreateToken,
    Credential,
    CredentialKind,
    ListCredentials,
    RevokeCredential,
    Role,
)
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.units import parse_duration

NOUNS = {CredentialKind.TOKEN: "token", CredentialKind.SSH_KEY: "SSH key"}
_KEY_EXAMPLE = "runwatch ssh-key add oncall oncall.pub --workspace shop --role admin >>~/.ssh/authorized_keys"
_workspace_option = click.option(
    "--workspace",
    metavar="NAME",
    required=True,
    shell_complete=options.completing("workspaces"),
    help="The workspace that it reaches.",
)
_role_option = click.option(
    "--role",
    type=click.Choice([role.value for role in Role if role is not Role.OWNER], case_sensitive=False),
    required=True,
    help="A viewer reads; an operator also runs and copies; an admin also approves and audits.",
)


def _parse_lifetime(text: str) -> int | None:
    """Parse a duration into milliseconds, or `never` into None."""
    if text.strip().lower() == "never":
        return None
    if not (ms := parse_duration(text)):
        raise InvalidInput("it must be more than 0; for no expiry, write `never`")
    return ms


def _expires_option(default: str) -> Callable[[Any], Any]:
    return click.option(
        "--expires",
        "expires_ms",
        type=options.Parsed("D", _parse_lifetime),
        default=default,
        help=f"It stops working after D, such as 30d, or `never` (default {default}).",
    )


@click.group("token", cls=Group, examples=["runwatch token create ci --workspace shop --role operator"])
def token_group() -> None:
    """Create, list and revoke tokens.

    With a token in RUNWATCH_TOKEN, every command acts as that token's user.
    """


@token_group.command(
    "create",
    examples=[
        "runwatch token create ci --workspace shop --role operator",
        "runwatch token create monitor --workspace shop --role viewer --expires never",
    ],
)
@click.argument("name")
@_workspace_option
@_role_option
@_expires_option("90d")
@options.json_option
def create_token(name: str, workspace: str, role: str, expires_ms: int | None, as_json: bool) -> None:
    """Create a token for the user or program NAME, and print it.

    It is never shown again.
    """
    with connect() as client:
        new = client.call(CreateToken(name, workspace, Role(role), expires_ms))
    _print_new(new.credential, "token", new.token, as_json)
    if console.terminal_width():
        console.say("copy it now, as it is never shown again; it is used in RUNWATCH_TOKEN")


@token_group.command("ls", examples=["runwatch token ls"])
@options.json_option
def list_tokens(as_json: bool) -> None:
    """List tokens, with those that have expired or were revoked."""
    _list_credentials(CredentialKind.TOKEN, as_json, advice="see `runwatch token create --help`")


@token_group.command("revoke", examples=["runwatch token revoke ci"])
@click.argument("name", shell_complete=options.completing("tokens"))
@options.yes_option
@options.json_option
def revoke_token(name: str, yes: bool, as_json: bool) -> None:
    """Revoke a token, and end its open streams.

    Its runs that have started go on, and the others are denied.
    """
    _revoke_credential(CredentialKind.TOKEN, name, yes, as_json)


@click.group("ssh-key", cls=Group, examples=[_KEY_EXAMPLE])
def ssh_key_group() -> None:
    """Add, list and revoke SSH keys.

    Whoever comes to this server with one gets the dashboard and the command line, and nothing else.
    """


@ssh_key_group.command("add", examples=[_KEY_EXAMPLE])
@click.argument("name")
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@_workspace_option
@_role_option
@_expires_option("never")
@options.json_option
def add_key(name: str, file: str, workspace: str, role: str, expires_ms: int | None, as_json: bool) -> None:
    """Add a public key, and print its line for authorized_keys.

    The key acts as the user NAME, once the line is in this account's ~/.ssh/authorized_keys. FILE may
    be - for stdin.
    """
    key = read_public_key(file)
    with connect() as client:
        entry = entry_command(client.paths)  # first, so that a failure leaves no key without a line
        added = client.call(AddSshKey(name, workspace, Role(role), key.fingerprint, expires_ms))
    _print_new(added, "line", authorized_line(entry, added, key), as_json)
    if console.terminal_width():
        console.say("add that line to ~/.ssh/authorized_keys, and remove any other line with the same key")


@ssh_key_group.command("ls", examples=["runwatch ssh-key ls"])
@options.json_option
def list_keys(as_json: bool) -> None:
    """List SSH keys, with those that have expired or were revoked."""
    _list_credentials(CredentialKind.SSH_KEY, as_json, advice="see `runwatch ssh-key add --help`")


@ssh_key_group.command("revoke", examples=["runwatch ssh-key revoke oncall"])
@click.argument("name", shell_complete=options.completing("ssh-keys"))
@options.yes_option
@options.json_option
def revoke_key(name: str, yes: bool, as_json: bool) -> None:
    """Revoke an SSH key, and end its open sessions.

    Its line in authorized_keys is dead from then on. Its runs that have started go on, and the
    others are denied.
    """
    revoked = _revoke_credential(CredentialKind.SSH_KEY, name, yes, as_json)
    if console.terminal_width():
        console.say(f"you can delete the line of authorized_keys that ends in {line_comment(revoked)}")


def _print_new(credential: Credential, key: str, value: str, as_json: bool) -> None:
    """Print a new token or line of authorized_keys. In JSON it is the credential's record, under `key`."""
    if as_json:
        console.print_json(msgspec.to_builtins(credential) | {key: value})
    else:
        console.print_line(value)


def _list_credentials(kind: CredentialKind, as_json: bool, *, advice: str) -> None:
    """List the tokens or the keys, or give `advice` if there are none."""
    with connect() as client:
        credentials = client.call(ListCredentials(kind))
    if as_json:
        console.print_json(credentials)
    elif not credentials:
        console.say(f"there are no {NOUNS[kind]}s; {advice}")
    else:
        Table(
            *map(Column, ("NAME", "WORKSPACE", "ROLE", "STATE", "EXPIRES")),
            Column("CREATED", optional=True),
            Column("FINGERPRINT" if kind is CredentialKind.SSH_KEY else "", min_width=16),
        ).print(
            (
                one.name,
                one.workspace,
                one.role.value,
                _state_cell(one),
                local_time(one.expires_at) if one.expires_at else "never",
                local_time(one.created_at),
                one.fingerprint,
            )
            for one in credentials
        )


def _revoke_credential(kind: CredentialKind, name: str, yes: bool, as_json: bool) -> Credential:
    """Revoke a token or a key, after asking if it still works, and return its record."""
    with connect() as client:
        if not yes and console.can_ask():
            for one in client.call(ListCredentials(kind)):
                if one.name == name and one.is_live(datetime.now(UTC)):
                    what = f"the {NOUNS[kind]} {name} ({one.role} in {one.workspace})"
                    console.confirm(f"revoke {what}?", yes=False)
        revoked = client.call(RevokeCredential(kind, name))
    if as_json:
        console.print_json(revoked)
    else:
        console.print_line(f"revoked {revoked.name}")
    return revoked


def _state_cell(credential: Credential) -> Cell:
    if credential.is_live(datetime.now(UTC)):
        return Cell("active", "green")
    return Cell("revoked" if credential.revoked_at else "expired", "dim")
