"""Connects to the supervisor."""

import fcntl
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from runwatch.core import wire
from runwatch.core.client import credentials
from runwatch.core.model.errors import SupervisorUnavailable, TooLarge
from runwatch.core.model.request import CALLER_VARIABLES, CallerEnvironment, Request
from runwatch.core.model.runs import Launch
from runwatch.core.paths import Paths, socket_address

START_SECONDS = 30
ROOMY = 2 << 20
# The supervisor outlives this shell, so it inherits only what Python and TLS need.
INHERITED = {"HOME", "USER", "LOGNAME", "PATH", "LANG", "TZ", "LD_LIBRARY_PATH"}
INHERITED |= {"LC_ALL", "LC_CTYPE", "SSL_CERT_DIR", "SSL_CERT_FILE"}
INHERITED |= {
    f"PYTHON{name}" for name in ("PATH", "HOME", "USERBASE", "UTF8", "DONTWRITEBYTECODE", "PYCACHEPREFIX")
}


class Disconnected(Exception):
    """The supervisor went away in the middle of an exchange."""


def current_ambient() -> CallerEnvironment:
    try:
        cwd = os.getcwd()  # noqa: PTH109
    except OSError:
        cwd = "/"
    env = {name: os.environ[name] for name in CALLER_VARIABLES if name in os.environ}
    return CallerEnvironment(env={name: _as_text(value) for name, value in env.items()}, cwd=_as_text(cwd))


def _as_text(value: str) -> str:
    return value.encode(errors="replace").decode()


def receive(connection: socket.socket) -> tuple[wire.Kind, bytes]:
    size, kind = wire.HEADER.unpack(_exactly(connection, wire.HEADER.size))
    return wire.Kind(kind), _exactly(connection, size)


def _exactly(connection: socket.socket, size: int) -> bytes:
    received = b""
    while len(received) < size:
        try:
            part = connection.recv(size - len(received), socket.MSG_WAITALL)
        except ConnectionError:
            part = b""
        if not part:
            raise Disconnected
        received += part
    return received


def send(connection: socket.socket, frame: bytearray) -> None:
    if len(frame) >= ROOMY // 2:  # an upload: with room for a whole frame, each side is woken once for it
        with suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, ROOMY)
    try:
        connection.sendall(frame)
    except TimeoutError:
        raise
    except OSError:  # for a peer that is just closing, macOS gives ENOTCONN or EPROTOTYPE as well as EPIPE
        raise Disconnected from None


def connect(paths: Paths, via: str, *, start: bool, token: str | None = None) -> socket.socket:
    """A greeted connection. With `start` false, raises SupervisorUnavailable if none is running."""
    claim = credentials.claim(token)
    environment = dict(os.environb) if not claim or claim.agent else {}
    hello = wire.Hello(wire.build() if start else (), via, current_ambient(), claim, environment)
    if connection := _greet(paths, hello):
        return connection
    if not start:
        raise SupervisorUnavailable("the supervisor is not running; any command that needs it starts it")
    deadline = time.monotonic() + START_SECONDS
    with start_lock(paths):
        while time.monotonic() < deadline:
            if connection := _greet(paths, hello):
                return connection
            if supervisor_alive(paths):  # it is leaving, or someone started it in the foreground
                time.sleep(0.02)
            else:
                _start(paths)
    raise _not_answering(paths)


def _greet(paths: Paths, hello: wire.Hello) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with socket_address(paths.socket_name) as address:
            connection.connect(address)
        connection.settimeout(START_SECONDS)
        send(connection, wire.encode(wire.Kind.REQUEST, hello))
        kind, body = receive(connection)
        if kind is wire.Kind.ERROR:
            raise wire.decode_error(body)
        if not (welcome := msgspec.msgpack.decode(body, type=wire.Welcome)).outdated:
            if hello.claim and not welcome.narrowed:
                raise SupervisorUnavailable(
                    "the supervisor is too old to know credentials; have it restarted"
                )
            connection.settimeout(None)
            return socket.socket(fileno=connection.detach())
    except (FileNotFoundError, NotADirectoryError, ConnectionError, Disconnected):
        pass
    except TimeoutError:
        raise _not_answering(paths) from None
    except OSError as error:
        raise _unusable(paths, error) from None
    finally:
        connection.close()
    return None


def supervisor_alive(paths: Paths) -> bool:
    """The supervisor holds its lock until its process has ended."""
    try:
        with paths.supervisor_lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


@contextmanager
def start_lock(paths: Paths) -> Iterator[int]:
    """Whoever holds this descriptor open is the only one to start a supervisor."""
    try:
        paths.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(paths.state_dir, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise _unusable(paths, error) from None
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(folder)


def supervisor_command(paths: Paths) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment that run the supervisor in the foreground."""
    argv = [sys.executable, "-P", "-m", "runwatch.core.supervisor", *map(str, paths)]
    return argv, {name: value for name, value in os.environ.items() if name in INHERITED}


def _start(paths: Paths) -> None:
    import subprocess

    argv, env = supervisor_command(paths)
    # It forks away and lets go of stdout once it listens, or writes there why it can't.
    try:
        started = subprocess.run(
            [*argv, "--detach"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            cwd="/",
            start_new_session=True,
            timeout=START_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _not_answering(paths) from None
    complaint = started.stdout.decode(errors="replace").strip()
    if complaint and not supervisor_alive(paths):
        raise SupervisorUnavailable(complaint.splitlines()[-1].removeprefix("runwatch: "))


def _not_answering(paths: Paths) -> SupervisorUnavailable:
    return SupervisorUnavailable(
        f"the supervisor does not answer; see {paths.supervisor_log}, and end the process whose id is in "
        f"{paths.supervisor_lock} (runs survive that)"
    )


def _unusable(paths: Paths, error: OSError) -> SupervisorUnavailable:
    cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
    return SupervisorUnavailable(
        f"can't use the state folder {paths.state_dir} ({cause}); set RUNWATCH_HOME to a folder of your own"
    )


R = TypeVar("R", bound=Request)

MOST_QUICK_BREAKS = 8
QUICK_SECONDS = 2


def with_start_key(request: R) -> R:
    """Gives a start a key of its own, so that sending it twice starts one run."""
    if isinstance(launch := getattr(request, "launch", None), Launch) and launch.key is None:
        return replace(request, launch=replace(launch, key=os.urandom(16).hex()))
    return request


def request_frame(request: Request) -> bytearray:
    frame = wire.encode(wire.Kind.REQUEST, request)
    if len(frame) > wire.LARGEST_REQUEST:
        raise TooLarge("the request is over the limit of 16 MiB; send large input on stdin")
    return frame


class Retries:
    """Counts the breaks of one request, to give up on a supervisor that keeps dying."""

    def __init__(self) -> None:
        self._quick = 0
        self._last = 0.0

    def pause_after(self, request: Request) -> float:
        now = time.monotonic()
        self._quick = self._quick + 1 if now - self._last < QUICK_SECONDS else 0
        self._last = now
        if not request.repeatable or self._quick >= MOST_QUICK_BREAKS:
            raise SupervisorUnavailable(
                "the supervisor stopped before it answered; check whether the request took effect, "
                "and see supervisor.log in the state folder"
            )
        return 0.02 * self._quick
