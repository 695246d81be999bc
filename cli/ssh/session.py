"""Makes the process that sshd started one that the client can't steer, and that ends with its connection."""

import os
import pwd
import re
import signal
import threading
import time

from runwatch.cli.console import STDERR, STDOUT
from runwatch.cli.following.hangup import is_closed
from runwatch.core.client.credentials import SSH_KEY_VARIABLE
from runwatch.core.client.threads import start_without_signals

# A supervisor that this session starts looks here for ssh and the like.
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
KEPT = ("TERM", "COLORTERM", "NO_COLOR", "SSH_CONNECTION", "SSH_TTY")
LOOK_SECONDS = 0.1
_TERMINAL_NAME = re.compile(r"[\w.+-]{1,64}", re.ASCII)


def replace_environment(key: str) -> None:
    """Built from nothing, since AcceptEnv may let a client set any variable."""
    kept = {name: os.environ[name] for name in KEPT if name in os.environ}
    if not _TERMINAL_NAME.fullmatch(kept.get("TERM", "dumb")):
        kept["TERM"] = "xterm"
    account = pwd.getpwuid(os.getuid())
    os.environ.clear()
    os.environ.update(kept, HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
    os.environ.update({SSH_KEY_VARIABLE: key, "PATH": PATH, "LANG": "C.UTF-8"})
    time.tzset()
    os.chdir("/")


def hang_up_with_connection() -> None:
    """Without a terminal sshd sends no signal, and a command with nothing to print would stay for good."""

    def watch() -> None:
        while not (is_closed(STDERR) and is_closed(STDOUT)):
            time.sleep(LOOK_SECONDS)
        os.kill(os.getpid(), signal.SIGHUP)

    if not os.isatty(STDOUT):
        start_without_signals(threading.Thread(target=watch, name="connection", daemon=True))
