"""What a client does on its terminal so that an SSH host can be reached, as the supervisor has none."""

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


def terminal_helps(details: Mapping[str, str]) -> bool:
    """Say whether the details are those of a failure that `run_login` may put right."""
    return NEEDS_TERMINAL.items() <= details.items()


def run_login(command: LoginCommand) -> None:
    """Let `ssh` ask its questions on this terminal. Raises KeyboardInterrupt if the person calls it off."""
    with _terminal() as terminal:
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
                _bring_to_front(terminal, ssh.pid)
                os.killpg(ssh.pid, signal.SIGCONT)  # it may have been stopped for asking too soon
            status = _await_exit(ssh.pid)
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


def _await_exit(pid: int) -> int:
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        if os.WSTOPSIG(status) == signal.SIGTSTP:  # the shell knows nothing of it, so could not resume it
            raise KeyboardInterrupt
    return os.waitstatus_to_exitcode(status)


@contextmanager
def _terminal() -> Iterator[int]:
    """Open the terminal, and afterwards take it back as it was."""
    try:
        terminal = os.open(TERMINAL, os.O_RDWR)
    except OSError:
        raise NeedsSignIn("signing in takes a terminal, where `ssh` can ask you; run this on one") from None
    try:
        modes = termios.tcgetattr(terminal)
        termios.tcsetattr(
            terminal, termios.TCSANOW, modes
        )  # which stops a background job until it is in front
        try:
            yield terminal
        finally:
            with suppress(OSError, termios.error):  # it has been closed
                _bring_to_front(terminal, os.getpgrp())
                termios.tcsetattr(terminal, termios.TCSANOW, modes)
    finally:
        os.close(terminal)


def _bring_to_front(terminal: int, group: int) -> None:
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    try:
        os.tcsetpgrp(terminal, group)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def cause_of(message: str) -> str:
    """Return a failure's message without its remedy, which is for clients that can't ask."""
    return message.partition("; ")[0]


def trust_host_key(key: Mapping[str, str]) -> None:
    """`key` is the details of an UnknownHostKey."""
    file, line = Path(key["known_hosts"]), key["line"].strip()
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.seek(max(stream.tell() - 1, 0))
            separator = b"" if stream.read(1) in (b"", b"\n") else b"\n"
            stream.write(separator + line.encode() + b"\n")
    except OSError as error:
        raise StorageFailed(f"can't write {file} ({error.strerror}); add this line to it: {line}") from None
