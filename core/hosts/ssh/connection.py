"""What an SSH connection offers, whichever program holds it, and what follows a refused sign-in."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from runwatch.core.hosts.base import Duplex, HostKeyRefused
from runwatch.core.hosts.docker.link import Link, link_broken
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.model.errors import HostFailed, HostUnreachable, NeedsSignIn, UnknownHostKey
from runwatch.core.model.hosts import NEEDS_TERMINAL

CONNECT_SECONDS = 9  # for a server to answer
START_SECONDS = 30  # for its login shell, whose start-up files may be slow
SIGN_IN_SECONDS = 120  # for a person to approve a key, which is as long as sshd waits
IDLE_SECONDS = 300  # after which an unused connection is closed

# A refused sign-in is still retried, ever more rarely, as a server that is starting up refuses everyone.
FIRST_PAUSE, LONGEST_PAUSE = 600, 4 * 3600
# A hang-up may be the network's doing, so the first is tried again at once.
HANG_UP_PAUSE = 30
AGENT_REFUSED = "your agent would not sign with its key"
NO_APPROVAL = f"nobody approved its key in {SIGN_IN_SECONDS} s"


class ChannelRefused(Exception):
    """The server would not open a session, or forward to a socket."""


class Session(Link):
    """A command on the server. The link is its stdin and stdout, and closes once the command has ended."""

    def __init__(self, host: str) -> None:
        super().__init__(host)
        self.status: int | None = None
        self._stderr = b""

    @property
    def error_text(self) -> str:
        """Return the end of its stderr, as one line."""
        return one_line(self._stderr.strip().rpartition(b"\nError: ")[2])  # Podman's own advice is for macOS

    def stderr_received(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-1000:]

    def eof_received(self) -> bool:
        return True


class Connection(ABC):
    """A connection to an SSH server. Its methods raise HostUnreachable once it has broken."""

    # True for asyncssh. OpenSSH is slow to notice silence, and shows a refused socket only by closing it.
    is_direct: bool

    def __init__(self, host: str, user: str) -> None:
        self.host, self.user = host, user

    @abstractmethod
    async def is_open(self) -> bool:
        """Return whether it is still open, without asking the server."""

    @abstractmethod
    async def start_session(self, command: str, session: Session) -> None:
        """Have the login shell run a command. Raises ChannelRefused."""

    @abstractmethod
    async def open_socket(self, path: str) -> Link:
        """Connect to a Unix socket on the server. Raises ChannelRefused."""

    @abstractmethod
    async def open_port(self, address: str, port: int) -> Duplex:
        """Have the server connect to an address. Raises as `Host.dial` does."""

    @abstractmethod
    async def close(self) -> None:
        """Stop using the connection. One that a person signed in to stays open for the next supervisor."""

    def broken(self, why: str) -> HostUnreachable:
        """Return the error for this connection having broken."""
        return link_broken(self.host, why)


def needs_sign_in(host: str, server: ServerConfig, why: str, advice: str = "") -> NeedsSignIn:
    """Return the error for a sign-in that takes a person."""
    return NeedsSignIn(
        f"{server.user}@{server.host} needs sign-in: {why}; run `runwatch host login {host}`{advice}",
        **NEEDS_TERMINAL,
    )


class HungUp(HostUnreachable):
    """The connection ended during the sign-in, which is also how sshd refuses an expired account."""


def hung_up(server: ServerConfig, why: str) -> HungUp:
    """Return the error for a connection that ended during the sign-in."""
    return HungUp(
        f"{server.host} hung up while {server.user} was signing in ({why}), as for an account that has"
        f" expired or is barred; try `ssh -v {server.alias}`, then `runwatch host check`"
    )


class _Refusal(NamedTuple):
    error: HostFailed
    time: float
    pause: float


class SignInBackoff:
    """Keeps a refused sign-in from being repeated, which gains nothing and can get the user banned."""

    def __init__(self) -> None:
        self._refusals: dict[object, _Refusal] = {}

    def forget(self) -> None:
        """Allow every attempt again at once."""
        self._refusals.clear()

    @contextmanager
    def guard(self, attempt: object) -> Iterator[None]:
        """Raise the error that the same attempt met recently, or else run the block and note its error.

        `attempt` must include everything that could change the outcome, such as the options and the keys.
        """
        earlier = self._refusals.get(attempt)
        if earlier and time.monotonic() < earlier.time + earlier.pause:
            raise earlier.error.with_traceback(None)
        try:
            yield
        except (NeedsSignIn, UnknownHostKey, HostKeyRefused, HungUp) as error:
            last = earlier.pause if earlier else 0
            if isinstance(error, HungUp):
                pause = max(last * 4, HANG_UP_PAUSE) if earlier else 0
            else:
                pause = max(last * 2, FIRST_PAUSE)
            self._refusals[attempt] = _Refusal(error, time.monotonic(), min(pause, LONGEST_PAUSE))
            raise
        self._refusals.pop(attempt, None)
