"""Relays this process's terminal to a shell in a target."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from runwatch.core.client.blocking import SupervisorClient, start_without_signals
from runwatch.core.model.errors import InvalidInput, NotAllowed, NotFound, SupervisorUnavailable
from runwatch.core.model.hosts import OpenShell, WriteShell

STDIN, STDOUT = 0, 1
READ_SIZE = 64 << 10
DEFAULT_SIZE = (24, 80)
SIZE_POLL_SECONDS = 0.25  # how often the size is looked at where no signal can be caught
WAKE_SECONDS = 0.5
# Undoes what a full-screen program leaves when it is cut off: its screen, mouse reports, bracketed paste,
# cursor and keypad modes, a hidden cursor and colours. Unlike 1049, 1047 leaves the cursor where it is.
RESET = b"\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\x1b[?25h\x1b[m\r\n"


def run_shell(
    client: SupervisorClient,
    target: str,
    *,
    service: str | None = None,
    user: str | None = None,
    workdir: str | None = None,
) -> int | None:
    """Open a shell in a target on this terminal, and return its exit status if that is known.

    However this ends, the terminal is left as it was and the shell is gone.
    """
    if not (os.isatty(STDIN) and os.isatty(STDOUT)):
        raise InvalidInput("a shell needs a terminal; in a script or a pipe, use `runwatch exec -i`")
    size = _window_size()
    request = OpenShell(target, *size, os.environ.get("TERM") or "xterm", service, user, workdir)
    client.close()  # a kept connection may be to a supervisor that has gone, and this can't be sent twice
    with closing(client.stream(request)) as replies:
        shell = next(replies).shell  # until it is open, Ctrl-C is still ours
        with (
            _handle_signals() as wakeup,
            _raw_mode(),
            _relay_keys(client, shell, size, wakeup),
            _wake_periodically(),
        ):
            ended = False
            try:
                for reply in replies:
                    if not _write_output(reply.data):
                        break
                    if reply.ended:
                        ended = (reply.exit_code or 0) < 128
                        return reply.exit_code
            except SupervisorUnavailable:
                raise SupervisorUnavailable(
                    "the supervisor stopped, and the shell with it; open another"
                ) from None
            finally:
                if not ended:
                    _write_output(RESET)
    return None


def _window_size() -> tuple[int, int]:
    rows, columns = termios.tcgetwinsize(STDOUT)
    return (rows, columns) if rows and columns else DEFAULT_SIZE


def _write_output(data: bytes) -> bool:
    """Write to the terminal, and return false if it is gone."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(STDOUT, rest) :]
        except BlockingIOError:
            select.select([], [STDOUT], [])
        except OSError:
            return False
    return True


@contextmanager
def _raw_mode() -> Iterator[None]:
    modes = termios.tcgetattr(STDIN)
    try:
        tty.setraw(STDIN, termios.TCSADRAIN)  # what was typed ahead is kept
        yield
    finally:
        with suppress(termios.error):  # the terminal is gone
            termios.tcsetattr(STDIN, termios.TCSADRAIN, modes)


@contextmanager
def _handle_signals() -> Iterator[int | None]:
    """Yield a descriptor that a resize makes readable, and delay a fatal signal until the block is left.

    Only the main thread can handle signals, so any other gets None.
    """
    if threading.current_thread() is not threading.main_thread():
        yield None
        return
    fatal: list[int] = []

    def resized(*_: object) -> None:
        with suppress(BlockingIOError):
            os.write(writing, b".")

    def leave(number: int, _: object) -> None:
        fatal.append(number)
        raise SystemExit(128 + number)

    def raise_again() -> None:
        if fatal:
            signal.raise_signal(fatal[0])

    with ExitStack() as undo:
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        undo.callback(raise_again)
        undo.callback(os.close, reading)
        undo.callback(os.close, writing)
        undo.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, resized))
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            if signal.getsignal(number) != signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.signal(number, leave))
        yield reading


@contextmanager
def _wake_periodically() -> Iterator[None]:
    """Wake the main thread now and then, to handle any signal that another thread took."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, lambda *_: None))
            before = signal.setitimer(signal.ITIMER_REAL, WAKE_SECONDS, WAKE_SECONDS)
            undo.callback(signal.setitimer, signal.ITIMER_REAL, *before)
        yield


@contextmanager
def _relay_keys(
    client: SupervisorClient, shell: str, size: tuple[int, int], wakeup: int | None
) -> Iterator[None]:
    """Send keys and resizes from a thread with its own connection, so that neither direction blocks."""
    stop, stopping = os.pipe()
    reading = threading.Lock()  # once the block is left, no key is taken from whoever reads next
    stopped = False

    def relay(writer: SupervisorClient) -> None:
        sent = size
        while True:
            with reading:
                if stopped:
                    return
                sources = [STDIN, stop] if wakeup is None else [STDIN, stop, wakeup]
                now = _window_size()
                ready = select.select(
                    sources, [], [], 0 if now != sent else None if wakeup else SIZE_POLL_SECONDS
                )[0]
                if stop in ready:
                    return
                if wakeup in ready:
                    os.read(wakeup, READ_SIZE)
                data = os.read(STDIN, READ_SIZE) if STDIN in ready else b""
                if STDIN in ready and not data:
                    return
            if data or now != sent:
                writer.call(WriteShell(shell, data, now if now != sent else None))
                sent = now

    def work() -> None:
        # Each of these means that the shell or the terminal has ended, which the output reports.
        ended = (NotFound, NotAllowed, SupervisorUnavailable, OSError, termios.error)
        with client.clone(start=False) as writer, suppress(*ended):
            relay(writer)

    start_without_signals(threading.Thread(target=work, name="shell keys", daemon=True))
    try:
        yield
    finally:
        os.close(stopping)
        with reading:
            stopped = True
        os.close(stop)
