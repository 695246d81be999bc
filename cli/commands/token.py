import click

from runwatch.cli import console, credentials, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Group
from runwatch.core.model.access import CreateToken, CredentialKind, Role


@click.group("token", cls=Group, examples=["runwatch token create ci --workspace shop --role operator"])
def command() -> None:
    """Create, list and revoke tokens.

    With a token in RUNWATCH_TOKEN, every command acts as its principal.
    """


@command.command(
    "create",
    examples=[
        "runwatch token create ci --workspace shop --role operator",
        "runwatch token create monitor --workspace shop --role viewer --expires never",
    ],
)
@click.argument("name")
@credentials.workspace_option
@credentials.role_option
@credentials.expires_option("90d")
@options.json_option
def create(name: str, workspace: str, role: str, expires_ms: int | None, as_json: bool) -> None:
    """Create a token for the principal NAME, and print it.

    It is never shown again.
    """
    with connect() as client:
        new = client.call(CreateToken(name, workspace, Role(role), expires_ms))
    credentials.print_new(new.credential, "token", new.token, as_json)
    if console.terminal_width():
        console.say("copy it now, as it is never shown again; it is used in RUNWATCH_TOKEN")


@command.command("ls", examples=["runwatch token ls"])
@options.json_option
def ls(as_json: bool) -> None:
    """List tokens, with those that have expired or were revoked."""
    credentials.list_credentials(CredentialKind.TOKEN, as_json, advice="see `runwatch token create --help`")


@command.command("revoke", examples=["runwatch token revoke ci"])
@click.argument("name", shell_complete=options.completing("tokens"))
@options.yes_option
@options.json_option
def revoke(name: str, yes: bool, as_json: bool) -> None:
    """Revoke a token, and end its open streams.

    Its runs that have started go on, and the others are denied.
    """
    credentials.revoke_credential(CredentialKind.TOKEN, name, yes, as_json)
