"""The standard streams: unbuffered output, messages, colour, questions, and readers that leave."""

import errno
import os
import select
import stat
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Literal, cast

import msgspec

from runwatch.core.client.credentials import is_remote
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError

STDIN, STDOUT, STDERR = 0, 1, 2

Style = Literal["bold", "dim", "red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink"]
_STYLE_CODES: dict[str, str] = {
    "bold": "1",
    "dim": "2",
    "red": "31",
    "orange": "38;5;208",
    "yellow": "33",
    "green": "32",
    "cyan": "36",
    "blue": "34",
    "purple": "35",
    "pink": "38;5;212",
}


_ROLE_STYLES: dict[str, Style] = {
    "muted": "dim",
    "primary": "cyan",
    "success": "green",
    "warning": "yellow",
    "error": "red",
}
# A server that lost its client closes the two streams one after the other.
BOTH_CLOSE_WITHIN_MS = 100
POLL_SECONDS = 0.005


class OutputFailed(RunwatchError):
    """The output can't be written, as on a full disk."""

    code = "output_failed"


class ReaderGone(Exception):
    """The program that read the output has left. Click would turn BrokenPipeError into exit status 1."""


class Declined(RunwatchError):
    """The person at the terminal answered no."""

    code = "declined"


class _Cursor:
    """Where the output has left the cursor on stderr, so that a message can start on a line of its own."""

    mid_line = False


def print_line(text: str = "") -> None:
    write(encoded(text + "\n"))


def print_json(value: object, *, one_line: bool = False) -> None:
    """Print a value as JSON, indented on a terminal unless `one_line` is set."""
    import json

    # Pure ASCII, so that nothing in it can act on a terminal.
    indent = 2 if os.isatty(STDOUT) and not one_line else None
    print_line(json.dumps(msgspec.to_builtins(value), indent=indent))


def say(message: str, end: str = "\n", *, style: Style | None = None) -> None:
    """Print a message of runwatch's own on stderr, starting on a new line."""
    start, _Cursor.mid_line = "\n" * _Cursor.mid_line, False
    with suppress(OSError):  # with stderr gone, there is nowhere left to say so
        write_all(STDERR, encoded(f"{start}runwatch: {styled(printable(message), style, STDERR)}{end}"))


def note_ctrl_c() -> None:
    """Note that the terminal has echoed ^C, and left the cursor after it."""
    _Cursor.mid_line |= os.isatty(STDERR)


def write(data: bytes | memoryview, descriptor: int = STDOUT) -> None:
    """Write output at once. Raise ReaderGone or OutputFailed if that can't be done."""
    moves_cursor = bool(data) and (descriptor == STDERR or _streams_are_joined())
    _Cursor.mid_line |= moves_cursor  # a signal may cut the write short
    try:
        write_all(descriptor, data)
    except (BrokenPipeError, ConnectionResetError):
        raise ReaderGone from None
    except OSError as error:
        raise OutputFailed(f"can't write the output ({error.strerror}); send it somewhere else") from None
    if moves_cursor:
        _Cursor.mid_line = data[-1:] != b"\n"


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    """Write all of the data, also after short writes and where another program set O_NONBLOCK."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def encoded(text: str, errors: str = "replace") -> bytes:
    """Encode text for the terminal, by the locale."""
    return text.encode(sys.getfilesystemencoding(), errors=errors)


@cache
def _streams_are_joined() -> bool:
    """Return whether stdout and stderr go to the same place, and so share a cursor."""
    return os.path.sameopenfile(STDOUT, STDERR)


def styled(text: str, style: Style | None, descriptor: int = STDOUT) -> str:
    """Return the text in a style, if the stream that it is meant for shows colour."""
    return f"\x1b[{_STYLE_CODES[style]}m{text}\x1b[0m" if style and text and uses_color(descriptor) else text


def role_style(role: str) -> Style | None:
    """Return the style for the role that a description gives a detail."""
    return _ROLE_STYLES.get(role)


def color_named(name: str | None) -> Style | None:
    """Return the style for a host's colour, if it has one."""
    return cast(Style, name) if name in _STYLE_CODES else None


def uses_color(descriptor: int = STDOUT) -> bool:
    return os.isatty(descriptor) and not os.environ.get("NO_COLOR") and not is_dumb_terminal()


def terminal_width(descriptor: int = STDOUT) -> int | None:
    """Return the number of columns, or None if the stream is not a terminal."""
    if not os.isatty(descriptor):
        return None
    return os.get_terminal_size(descriptor).columns or 80


def can_draw() -> bool:
    """Return whether there is a terminal that can show the dashboard."""
    return os.isatty(STDIN) and os.isatty(STDOUT) and not is_dumb_terminal()


def is_dumb_terminal() -> bool:
    return os.environ.get("TERM") == "dumb"


def stdout_is_file() -> bool:
    return stat.S_ISREG(os.fstat(STDOUT).st_mode)


def stdout_is_data() -> bool:
    """Return whether a program or a file takes stdout, rather than a person or nobody."""
    return not os.isatty(STDOUT) and not os.path.samestat(os.fstat(STDOUT), os.stat(os.devnull))  # noqa: PTH116


def can_ask() -> bool:
    """Return whether there is a person at a terminal to ask."""
    return os.isatty(STDIN) and os.isatty(STDERR)


def ask(question: str) -> bool:
    """Ask a question whose default answer is no, and return whether the answer was yes."""
    say(f"{question} [y/N]", end=" ")
    answer = sys.stdin.buffer.readline()
    if not answer:
        write(b"\n", STDERR)
    return answer.strip().lower() in (b"y", b"yes")


def confirm(question: str, *, yes: bool) -> None:
    """Ask before something is destroyed, if there is someone to ask. Raise Declined for a no."""
    if not yes and can_ask() and not ask(question):
        raise Declined("nothing was changed")


def caller_hung_up() -> bool:
    """Tell a lost SSH connection from `| head`, after a write has found its reader gone.

    The first only detaches from a run, and the second cancels it.
    """
    if os.path.sameopenfile(STDOUT, STDERR):
        # `2>&1 | head`, unless the one pipe can be the connection itself.
        return "SSH_CONNECTION" in os.environ and "SSH_TTY" not in os.environ
    return is_closed(STDOUT, BOTH_CLOSE_WITHIN_MS) and is_closed(STDERR, BOTH_CLOSE_WITHIN_MS)


def check_end_of_input() -> None:
    """Raise OSError if stdin ended because the SSH connection was lost.

    sshd closes stdin when it loses its client, just as when that has sent all. Only stdout tells which.
    """
    if is_remote() and is_closed(STDOUT, BOTH_CLOSE_WITHIN_MS):
        raise OSError(errno.ECONNRESET, "the SSH connection was lost")


def is_closed(descriptor: int, within_ms: int = 0) -> bool:
    """Return whether an output's reader has left, or does so within a time.

    macOS tells of that reliably only along with room to write, which ends a wait at once, so this polls. It
    also answers POLLNVAL for a terminal or /dev/null, which are open all the same.
    """
    deadline, poll = time.monotonic() + within_ms / 1000, select.poll()
    poll.register(descriptor, select.POLLOUT)
    while not any(events & (select.POLLHUP | select.POLLERR) for _, events in poll.poll(0)):
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
