"""Signs in to an SSH host and trusts its key, on the client's side, since the supervisor has no terminal."""

import os
import signal
import subprocess
import termios
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from runwatch.core.model.errors import HostFailed, NeedsSignIn, StorageFailed
from runwatch.core.model.hosts import NEEDS_TERMINAL, LoginCommand

TERMINAL = "/dev/tty"


def run_login(command: LoginCommand) -> None:
    """Run `ssh` so that it can ask its questions on this terminal. Raise KeyboardInterrupt on Ctrl-C."""
    with _open_terminal() as terminal:
        try:
            # In a group of its own, or the terminal's closing would end a proxy along with this process.
            ssh = subprocess.Popen(
                command.argv,
                stdin=terminal,
                stdout=terminal,
                stderr=terminal,
                env=os.environ | command.variables(os.environ, TERMINAL),
                process_group=0,
            )
        except OSError as error:
            raise HostFailed(f"{command.argv[0]} can't be run ({error.strerror}); install it again") from None
        try:
            with suppress(OSError):  # it has ended already
                _set_foreground(terminal, ssh.pid)
                os.killpg(ssh.pid, signal.SIGCONT)  # it may have been stopped for asking too soon
            status = _wait_for_exit(ssh.pid)
        except BaseException:
            with suppress(OSError):
                os.killpg(ssh.pid, signal.SIGKILL)
            ssh.wait()
            raise
        ssh.returncode = status
    if status == -signal.SIGINT:
        raise KeyboardInterrupt
    if status:
        raise NeedsSignIn("`ssh` did not sign in, for the reason that it gave; put that right, and try again")


def trust_host_key(key: Mapping[str, str]) -> None:
    """Append a host's key to known_hosts. `key` is the details of an UnknownHostKey error."""
    file, line = Path(key["known_hosts"]), key["line"].strip()
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.seek(max(stream.tell() - 1, 0))
            separator = b"" if stream.read(1) in (b"", b"\n") else b"\n"
            stream.write(separator + line.encode() + b"\n")
    except OSError as error:
        raise StorageFailed(f"can't write {file} ({error.strerror}); add this line to it: {line}") from None


def terminal_helps(details: Mapping[str, str]) -> bool:
    """Return whether an error's details are those of a failure that `run_login` may put right."""
    return NEEDS_TERMINAL.items() <= details.items()


def cause_of(message: str) -> str:
    """Return an error's message without its advice, which is meant for clients that can't prompt."""
    return message.partition("; ")[0]


@contextmanager
def _open_terminal() -> Iterator[int]:
    """Open the terminal, and afterwards take it back as it was."""
    try:
        terminal = os.open(TERMINAL, os.O_RDWR)
    except OSError:
        raise NeedsSignIn("signing in takes a terminal, where `ssh` can ask you; run this on one") from None
    try:
        modes = termios.tcgetattr(terminal)
        # Setting the modes stops a background job here until it is in the foreground.
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
        try:
            yield terminal
        finally:
            with suppress(OSError, termios.error):  # it has been closed
                _set_foreground(terminal, os.getpgrp())
                termios.tcsetattr(terminal, termios.TCSANOW, modes)
    finally:
        os.close(terminal)


def _set_foreground(terminal: int, group: int) -> None:
    """Give the terminal to a process group, without being stopped for doing so from the background."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    try:
        os.tcsetpgrp(terminal, group)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _wait_for_exit(pid: int) -> int:
    """Return the exit status of `ssh`. Ctrl-Z counts as calling it off."""
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        if os.WSTOPSIG(status) == signal.SIGTSTP:  # the shell knows nothing of it, so could not resume it
            raise KeyboardInterrupt
    return os.waitstatus_to_exitcode(status)
