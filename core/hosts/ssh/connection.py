"""What an SSH connection offers, whichever program holds it."""

from abc import ABC, abstractmethod

from runwatch.core.hosts.docker.link import Link
from runwatch.core.hosts.duplex import Duplex
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostUnreachable

CONNECT_SECONDS = 9  # for a server to answer
START_SECONDS = 30  # for its login shell, whose start-up files may be slow
SIGN_IN_SECONDS = 120  # for a person to approve a key, which is as long as sshd waits
IDLE_SECONDS = 300


class ChannelRefused(Exception):
    """The server would not open a session, or forward to a socket."""


class Session(Link):
    """A command on the server. The link is its stdin and stdout, and closes once the command has ended."""

    def __init__(self, host: str) -> None:
        super().__init__(host)
        self.status: int | None = None
        self._stderr = b""

    @property
    def complaint(self) -> str:
        """Return the last words on its stderr."""
        return one_line(self._stderr.strip().rpartition(b"\nError: ")[2])  # Podman's own advice is for macOS

    def stderr_received(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-1000:]

    def eof_received(self) -> bool:
        return True


class Connection(ABC):
    """Its methods raise HostUnreachable once it has broken."""

    # False for one that is slow to notice silence, and that shows a refused socket only by closing it.
    is_direct: bool

    def __init__(self, host: str, user: str) -> None:
        self.host, self.user = host, user

    @abstractmethod
    async def is_open(self) -> bool:
        """Say whether it is still there, without asking the server."""

    @abstractmethod
    async def start_session(self, command: str, session: Session) -> None:
        """Have the login shell run a command. Raises ChannelRefused."""

    @abstractmethod
    async def open_socket(self, path: str) -> Link:
        """Connect to a Unix socket on the server. Raises ChannelRefused."""

    @abstractmethod
    async def open_port(self, address: str, port: int) -> Duplex:
        """Have the server connect to an address. Raises as Host.dial does."""

    @abstractmethod
    async def close(self) -> None:
        """Let go of it. One that a person signed in to stays for the next supervisor."""

    def broken(self, why: str) -> HostUnreachable:
        return HostUnreachable(
            f"the link to '{self.host}' broke: {why}; see `runwatch host check {self.host}`"
        )
