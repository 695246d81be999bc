import os
from pathlib import Path

import click

from runwatch.cli.parsing import Command, Invocation
from runwatch.cli.ssh import gate, session
from runwatch.cli.words import split_words
from runwatch.core.model.errors import InvalidInput
from runwatch.core.paths import Paths, pin

_FOLDER = click.Path(path_type=Path, readable=False)


@click.command("ssh-entry", cls=Command, examples=["runwatch ssh-entry --as oncall"])
@click.option("--as", "name", metavar="NAME", required=True, help="The key's principal.")
@click.option("--id", "key_id", metavar="ID", help="Only this key, and no later one of that name.")
@click.option("--settings", metavar="DIR", type=_FOLDER, help="The settings folder.")
@click.option("--state", metavar="DIR", type=_FOLDER, help="The state folder.")
@click.pass_context
def command(
    ctx: click.Context, name: str, key_id: str | None, settings: Path | None, state: Path | None
) -> object:
    """Serve an SSH session, as the forced command of a key.

    `runwatch ssh-key add` prints the line that has sshd run this. It carries out SSH_ORIGINAL_COMMAND as a
    command of runwatch, or opens the dashboard.
    """
    usual = Paths.find()
    pin(Paths((settings or usual.config_dir).absolute(), (state or usual.state_dir).absolute()))
    asked = os.environ.get("SSH_ORIGINAL_COMMAND", "")
    session.replace_environment(name if key_id is None else f"{name}:{key_id}")
    session.hang_up_with_connection()
    invocation = ctx.ensure_object(Invocation)
    invocation.gate = gate
    try:
        words = split_words(asked)
    except InvalidInput as error:
        gate.refuse("", f"{error.message}. Your own shell takes off one layer of quotes")
    arguments = words[1:] if words[:1] == ["runwatch"] else words
    if arguments[:1] == ["help"]:  # ssh would take `--help` for its own
        arguments = [*arguments[1:], "--help"]
    return ctx.find_root().command.main(arguments, "runwatch", standalone_mode=False, obj=invocation)
