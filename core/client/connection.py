"""What both clients share: connecting to the supervisor, framing, and retrying through its restart.

Connecting starts a supervisor if none is running, and replaces one from an older installation.
"""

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
LARGE_FRAME_BYTES, SEND_BUFFER_BYTES = 128 << 10, 2 << 20
# The supervisor outlives this shell, so it inherits only what Python and TLS need.
INHERITED_VARIABLES = {"HOME", "USER", "LOGNAME", "PATH", "LANG", "TZ", "LD_LIBRARY_PATH"}
INHERITED_VARIABLES |= {"LC_ALL", "LC_CTYPE", "SSL_CERT_DIR", "SSL_CERT_FILE"}
INHERITED_VARIABLES |= {
    f"PYTHON{name}" for name in ("PATH", "HOME", "USERBASE", "UTF8", "DONTWRITEBYTECODE", "PYCACHEPREFIX")
}
R = TypeVar("R", bound=Request)
MAX_QUICK_RETRIES = 8
QUICK_SECONDS = 2  # disconnections closer together than this count towards giving up
# All that is asked of an older supervisor, which stays while it has a run that could not be recovered. Any
# other request might be carried out by its older rules, or fail halfway.
FOR_ANY_PROTOCOL = {
    *("GetRun", "ListRuns", "WatchRuns", "WaitRun", "FollowRun", "ReadLines", "CancelRun"),
    *("SummarizeBatch", "FollowBatch", "CancelBatch", "ListCredentials", "RevokeCredential"),
    *("GetIdentity", "WatchIdentity", "GetSettings", "GetStatus", "StopSupervisor"),
}


class Disconnected(Exception):
    """The supervisor went away in the middle of an exchange."""


class SupervisorSocket(socket.socket):
    """A connection that a supervisor has welcomed."""

    protocol: int  # the supervisor's `wire.PROTOCOL`


def connect(paths: Paths, via: str, *, start: bool, token: str | None = None) -> SupervisorSocket:
    """Return a greeted connection. With `start` false, raise SupervisorUnavailable if none is running."""
    claim = credentials.claim(token)
    environment = dict(os.environb) if not claim or claim.agent else {}
    hello = wire.Hello(wire.build() if start else (), via, _caller_environment(), claim, environment)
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


def _greet(paths: Paths, hello: wire.Hello) -> SupervisorSocket | None:
    """Return a connection, or None if no supervisor listens or the one that does is making way for ours."""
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
            connection.settimeout(None)
            greeted = SupervisorSocket(fileno=connection.detach())
            greeted.protocol = welcome.protocol
            return greeted
    except (FileNotFoundError, NotADirectoryError, ConnectionError, Disconnected):
        pass
    except TimeoutError:
        raise _not_answering(paths) from None
    except OSError as error:
        raise _unusable(paths, error) from None
    finally:
        connection.close()
    return None


def _caller_environment() -> CallerEnvironment:
    """Return the working directory and the variables by which the supervisor finds this caller's engines."""
    try:
        cwd = os.getcwd()  # noqa: PTH109
    except OSError:
        cwd = "/"
    env = {name: os.environ[name] for name in CALLER_VARIABLES if name in os.environ}
    return CallerEnvironment(env={name: _as_text(value) for name, value in env.items()}, cwd=_as_text(cwd))


def _as_text(value: str) -> str:
    return value.encode(errors="replace").decode()


def _start(paths: Paths) -> None:
    """Start a supervisor in the background, and return once it listens."""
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
    error_text = started.stdout.decode(errors="replace").strip()
    if error_text and not supervisor_alive(paths):
        raise SupervisorUnavailable(error_text.splitlines()[-1].removeprefix("runwatch: "))


def supervisor_command(paths: Paths) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and the environment that run the supervisor in the foreground."""
    argv = [sys.executable, "-P", "-m", "runwatch.core.supervisor", *map(str, paths)]
    return argv, {name: value for name, value in os.environ.items() if name in INHERITED_VARIABLES}


def supervisor_alive(paths: Paths) -> bool:
    """Return whether a supervisor holds its lock, which it does until its process has ended."""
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
    """Take the lock that lets only one process start a supervisor, and yield its descriptor."""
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


def with_start_key(request: R) -> R:
    """Give a start an idempotency key if it has none, so that sending it twice starts one run."""
    if isinstance(launch := getattr(request, "launch", None), Launch) and launch.key is None:
        return replace(request, launch=replace(launch, key=os.urandom(16).hex()))
    return request


def request_frame(request: Request, protocol: int) -> bytearray:
    """Encode a request for a supervisor that speaks `protocol`, or raise an error if it can't be sent."""
    if protocol < wire.PROTOCOL and type(request).__name__ not in FOR_ANY_PROTOCOL:
        raise SupervisorUnavailable(
            "the upgrade is waiting for a run that could not survive it, and until then runs can only be"
            " watched and cancelled; find it with `runwatch runs --status running`, and wait or cancel it"
        )
    frame = wire.encode(wire.Kind.REQUEST, request)
    if len(frame) > wire.LARGEST_REQUEST:
        raise TooLarge("the request is over the limit of 16 MiB; send large input on stdin")
    return frame


def send(connection: socket.socket, frame: bytearray) -> None:
    """Write one frame, or raise Disconnected."""
    if len(frame) >= LARGE_FRAME_BYTES:
        # With room for a whole frame of an upload, each side is woken only once for it.
        with suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
    try:
        connection.sendall(frame)
    except TimeoutError:
        raise
    except OSError:  # for a peer that is just closing, macOS gives ENOTCONN or EPROTOTYPE as well as EPIPE
        raise Disconnected from None


def receive(connection: socket.socket) -> tuple[wire.Kind, bytes]:
    """Read one frame, and return its kind and its body."""
    size, kind = wire.HEADER.unpack(_receive_exactly(connection, wire.HEADER.size))
    return wire.Kind(kind), _receive_exactly(connection, size)


def _receive_exactly(connection: socket.socket, size: int) -> bytes:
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


class Retries:
    """Counts the disconnections of one request, to give up on a supervisor that keeps dying."""

    def __init__(self) -> None:
        self._quick = 0
        self._last = 0.0

    def next_delay(self, request: Request) -> float:
        """Return the seconds to wait before the request is sent again, or raise if it must not be."""
        now = time.monotonic()
        self._quick = self._quick + 1 if now - self._last < QUICK_SECONDS else 0
        self._last = now
        if not request.repeatable or self._quick >= MAX_QUICK_RETRIES:
            raise SupervisorUnavailable(
                "the supervisor stopped before it answered; check whether the request took effect, "
                "and see supervisor.log in the state folder"
            )
        return 0.02 * self._quick
