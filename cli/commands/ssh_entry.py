"""`runwatch ssh-entry`, which sshd runs in place of whatever the holder of a key asks for."""

import os
import pwd
import re
import signal
import threading
import time
from pathlib import Path

import click

from runwatch.cli import console, ssh_allowlist
from runwatch.cli.base import Command, Invocation
from runwatch.core.client.blocking import start_without_signals
from runwatch.core.client.credentials import SSH_KEY_VARIABLE
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.shell import split_words
from runwatch.core.paths import Paths, pin

_FOLDER = click.Path(path_type=Path, readable=False)


# A supervisor that this session starts looks here for ssh and the like.
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
KEPT_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "SSH_CONNECTION", "SSH_TTY")
POLL_SECONDS = 0.1
_TERMINAL_NAME = re.compile(r"[\w.+-]{1,64}", re.ASCII)


@click.command("ssh-entry", cls=Command, examples=["runwatch ssh-entry --as oncall"])
@click.option("--as", "name", metavar="NAME", required=True, help="The name under which the key was added.")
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
    _replace_environment(name if key_id is None else f"{name}:{key_id}")
    _hang_up_with_connection()
    invocation = ctx.ensure_object(Invocation)
    invocation.command_filter = ssh_allowlist
    try:
        words = split_words(asked)
    except InvalidInput as error:
        ssh_allowlist.refuse("", f"{error.message}. Your own shell takes off one layer of quotes")
    arguments = words[1:] if words[:1] == ["runwatch"] else words
    if arguments[:1] == ["help"]:  # ssh would take `--help` for its own
        arguments = [*arguments[1:], "--help"]
    return ctx.find_root().command.main(arguments, "runwatch", standalone_mode=False, obj=invocation)


def _replace_environment(key: str) -> None:
    """Build the environment from nothing, since AcceptEnv may let a client set any variable."""
    kept = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ}
    if not _TERMINAL_NAME.fullmatch(kept.get("TERM", "dumb")):
        kept["TERM"] = "xterm"
    account = pwd.getpwuid(os.getuid())
    os.environ.clear()
    os.environ.update(kept, HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
    os.environ.update({SSH_KEY_VARIABLE: key, "PATH": PATH, "LANG": "C.UTF-8"})
    time.tzset()
    os.chdir("/")


def _hang_up_with_connection() -> None:
    """End this process when its connection is lost.

    Without a terminal sshd sends no signal, and a command with nothing to print would stay for good.
    """

    def watch() -> None:
        while not (console.is_closed(console.STDERR) and console.is_closed(console.STDOUT)):
            time.sleep(POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGHUP)

    if not os.isatty(console.STDOUT):
        start_without_signals(threading.Thread(target=watch, name="connection", daemon=True))
