"""What `token` and `ssh-key` have in common."""

from collections.abc import Callable
from typing import Any

import click
import msgspec

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.views.table import Cell, Column, Table
from runwatch.cli.views.times import local_time, ms_since
from runwatch.core.model.access import Credential, CredentialKind, ListCredentials, RevokeCredential, Role
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.units import parse_duration

NOUNS = {CredentialKind.TOKEN: "token", CredentialKind.SSH_KEY: "SSH key"}


def _lifetime(text: str) -> int | None:
    if text.strip().lower() == "never":
        return None
    if not (ms := parse_duration(text)):
        raise InvalidInput("it must be more than 0; for no expiry, write `never`")
    return ms


def expires_option(default: str) -> Callable[[Any], Any]:
    return click.option(
        "--expires",
        "expires_ms",
        type=options.Parsed("D", _lifetime),
        default=default,
        help=f"It stops working after D, such as 30d, or `never` (default {default}).",
    )


workspace_option = click.option(
    "--workspace",
    metavar="NAME",
    required=True,
    shell_complete=options.completing("workspaces"),
    help="The workspace that it reaches.",
)
role_option = click.option(
    "--role",
    type=click.Choice([role.value for role in Role if role is not Role.OWNER], case_sensitive=False),
    required=True,
    help="A viewer reads; an operator also runs and copies; an admin also approves and audits.",
)


def print_new(credential: Credential, key: str, value: str, as_json: bool) -> None:
    if as_json:
        console.print_json(msgspec.to_builtins(credential) | {key: value})
    else:
        console.print_line(value)


def list_credentials(kind: CredentialKind, as_json: bool, *, advice: str) -> None:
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
            Column("FINGERPRINT" if kind is CredentialKind.SSH_KEY else "", least=16),
        ).print(
            (
                one.name,
                one.workspace,
                one.role.value,
                _state(one),
                local_time(one.expires_at) or "never",
                local_time(one.created_at),
                one.fingerprint,
            )
            for one in credentials
        )


def revoke_credential(kind: CredentialKind, name: str, yes: bool, as_json: bool) -> Credential:
    with connect() as client:
        if not yes and console.can_ask():
            for one in client.call(ListCredentials(kind)):
                if one.name == name and is_live(one):
                    what = f"the {NOUNS[kind]} {name} ({one.role} in {one.workspace})"
                    console.confirm(f"revoke {what}?", yes=False)
        revoked = client.call(RevokeCredential(kind, name))
    if as_json:
        console.print_json(revoked)
    else:
        console.print_line(f"revoked {revoked.name}")
    return revoked


def is_live(credential: Credential) -> bool:
    return not credential.revoked_at and not (credential.expires_at and ms_since(credential.expires_at))


def _state(credential: Credential) -> Cell:
    if is_live(credential):
        return Cell("active", "green")
    return Cell("revoked" if credential.revoked_at else "expired", "dim")
