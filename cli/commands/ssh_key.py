import click

from runwatch.cli import console, credentials, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Group
from runwatch.cli.ssh.authorized_keys import authorized_line, entry_command, line_comment
from runwatch.cli.ssh.public_keys import read_public_key
from runwatch.core.model.access import AddSshKey, CredentialKind, Role

_EXAMPLE = "runwatch ssh-key add oncall oncall.pub --workspace shop --role admin >>~/.ssh/authorized_keys"


@click.group("ssh-key", cls=Group, examples=[_EXAMPLE])
def command() -> None:
    """Add, list and revoke SSH keys.

    Whoever comes to this server with one gets the dashboard and the command line, and nothing else.
    """


@command.command("add", examples=[_EXAMPLE])
@click.argument("name")
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@credentials.workspace_option
@credentials.role_option
@credentials.expires_option("never")
@options.json_option
def add(name: str, file: str, workspace: str, role: str, expires_ms: int | None, as_json: bool) -> None:
    """Add a public key, and print its line for authorized_keys.

    The key acts as the principal NAME, once the line is in this account's ~/.ssh/authorized_keys. FILE may
    be - for stdin.
    """
    key = read_public_key(file)
    with connect() as client:
        entry = entry_command(client.paths)  # first, so that a failure leaves no key without a line
        added = client.call(AddSshKey(name, workspace, Role(role), key.fingerprint, expires_ms))
    credentials.print_new(added, "line", authorized_line(entry, added, key), as_json)
    if console.terminal_width():
        console.say("add that line to ~/.ssh/authorized_keys, and remove any other line with the same key")


@command.command("ls", examples=["runwatch ssh-key ls"])
@options.json_option
def ls(as_json: bool) -> None:
    """List SSH keys, with those that have expired or were revoked."""
    credentials.list_credentials(CredentialKind.SSH_KEY, as_json, advice="see `runwatch ssh-key add --help`")


@command.command("revoke", examples=["runwatch ssh-key revoke oncall"])
@click.argument("name", shell_complete=options.completing("ssh-keys"))
@options.yes_option
@options.json_option
def revoke(name: str, yes: bool, as_json: bool) -> None:
    """Revoke an SSH key, and end its open sessions.

    Its line in authorized_keys is dead from then on. Its runs that have started go on, and the
    others are denied.
    """
    revoked = credentials.revoke_credential(CredentialKind.SSH_KEY, name, yes, as_json)
    if console.terminal_width():
        console.say(f"you can delete the line of authorized_keys that ends in {line_comment(revoked)}")
