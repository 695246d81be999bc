"""A connection to a server in a target, each of whose directions ends by itself."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple, Self

from msgspec import Struct

from runwatch.core.hosts.environment import Environment
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.sandboxes import SandboxProvider
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.files import FileKind
from runwatch.core.model.hosts import Capability, Endpoint, HostInfo, LoginCommand, Target, TargetState
from runwatch.core.model.output import Stream

READ_SIZE = 128 << 10


class Duplex(ABC):
    """Where it breaks, its methods raise HostFailed or OSError."""

    @abstractmethod
    async def read(self) -> bytes:
        """Nothing once the server has finished sending."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Waits while the server does not read."""

    @abstractmethod
    async def write_eof(self) -> None: ...

    @abstractmethod
    async def wait_done(self) -> None:
        """After the last read: returns once closing would lose nothing that is on its way to the server."""

    @abstractmethod
    async def close(self) -> None: ...


class SocketDuplex(Duplex):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._sent_all = asyncio.Event()
        writer.transport.set_write_buffer_limits(0)

    async def read(self) -> bytes:
        return await self._reader.read(READ_SIZE)

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def write_eof(self) -> None:
        self._writer.write_eof()
        self._sent_all.set()

    async def wait_done(self) -> None:
        await self._sent_all.wait()

    async def close(self) -> None:
        self._writer.transport.abort()


ROOT = PurePosixPath("/")


class FileStat(NamedTuple):
    kind: FileKind
    mode: int = 0
    leads_to: PurePosixPath | None = None  # for a link: absolute, and perhaps by way of further links


class Mount(NamedTuple):
    path: PurePosixPath
    writable: bool = True
    hidden: str | None = None  # why a command would not see what is written there from outside
    usual: bool = False  # every target has it; any other's path is as it was asked for, and may have a link


class Filesystem(ABC):
    """It acts as root. A path that it is given is absolute, and leads through no link."""

    workdir: str
    user: str  # the target's own, as NAME[:GROUP], each a name or a number
    home: str | None  # where a variable names it
    mounts: list[Mount]  # the top folder's too
    tells_owners: bool  # whether what `read` gives has the true ones
    hides_links: (
        bool  # whether `stat` follows a link in a mount unasked, and as if the mount were the top folder
    )

    @abstractmethod
    async def stat(self, path: PurePosixPath) -> FileStat | None: ...

    @abstractmethod
    def read(self, path: PurePosixPath) -> AsyncGenerator[bytes]:
        """Yield a tar archive of a path. It may leave out the mounts below that."""

    @abstractmethod
    async def unpack(self, folder: PurePosixPath, archive: AsyncIterable[bytes]) -> str | None:
        """Unpack a tar archive in a folder, within one mount. Return the host's complaint, if it has one."""


CTRL_D = b"\x04"
# containerd opens an exec's stdin in the background. Data waits for that, but a bare end that gets there
# first is lost, and the process reads for ever. So such an end is held back until the process is this old.
EMPTY_INPUT_SECONDS = 0.5


class StartFailed(HostFailed):
    """The process never ran: no such user or directory, or the target is stopped, paused or gone."""

    code = "start_failed"

    @staticmethod
    def in_directory(directory: str, why: str = "") -> "NoDirectory":
        directory, why = directory and f" '{one_line(directory)}'", why and f": {why}"
        return NoDirectory(f"the directory{directory} can't be entered{why}; check --workdir")


class NoDirectory(StartFailed):
    pass


class ProgramNotFound(StartFailed):
    code = "program_not_found"

    @classmethod
    def named(cls, program: str) -> Self:
        return cls(f"there is no program '{one_line(program)}' in the target; check its name and PATH")


class HostKeyRefused(HostFailed):
    """It is changed, revoked or not allowed, which only a person can put right."""


class NoEngine(HostFailed):
    """An SSH server has neither Docker nor Podman, and so no target but itself."""


class Inspection(Struct, frozen=True, kw_only=True):
    state: TargetState
    incarnation: str  # changes when a restart may have wiped the target's temporary files
    exit_code: int | None = None  # of the target's first process, once it is stopped
    out_of_memory: bool = False


class EngineIdentity(Struct, frozen=True):
    """What tells an engine or a namespace from others, by whatever route it is reached. A stored format."""

    id: str | None = None
    hints: frozenset[str] = frozenset()  # where an id is lacking, one of these in common makes two the same

    def matches(self, other: Self) -> bool:
        return self.id == other.id if self.id and other.id else bool(self.hints & other.hints)


class TargetLine(NamedTuple):
    """A line of a target's own output, or a part of a long one."""

    time_ns: int  # by the host's clock
    stream: Stream
    data: bytes


class Archive(NamedTuple):
    """A file or a folder as a tar archive, whose first entry it is."""

    path: str  # absolute, with its links followed
    chunks: AsyncGenerator[bytes]


class UsageSample(Struct, frozen=True, kw_only=True):
    """A target's counters. Between two samples it used `cpu_ns` of one core's `clock_ns`."""

    target_id: str
    cpu_ns: int
    clock_ns: int
    memory_bytes: int
    memory_limit: int | None


class Process(ABC):
    """A process in a target, with its three standard streams."""

    pid: int | None = None  # in the target, where the host knows it

    @abstractmethod
    async def confirm_started(self) -> None:
        """Raises StartFailed if it never ran. Until this returns, output may be the engine's complaint.

        It can cost a round trip, and may be called before or after reading.
        """

    @abstractmethod
    async def read(self) -> tuple[Stream, bytes] | None:
        """The next output, or None once there is no more. A broken link gives None or HostUnreachable.

        Safe to cancel. While nobody reads, little is buffered and the process is held back.
        """

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Waits while the process does not read. Raises HostUnreachable once nothing more can be sent."""

    @abstractmethod
    async def close_stdin(self) -> None:
        """A terminal has no end of input, so there this types Ctrl-D."""

    @abstractmethod
    async def resize(self, rows: int, columns: int) -> None:
        """Does nothing to a process that has no terminal, or has ended."""

    @abstractmethod
    async def exit_code(self) -> int | None:
        """After the output has ended: the status, with 128+N for a signal, or None if it is not known."""

    @abstractmethod
    def close(self) -> None:
        """Lets go at once. The process is not signalled, but its stdin ends.

        One on a terminal may be hung up, or may be left waiting for input: stop it first.
        """


class Host(ABC):
    """One connection to an endpoint, made on demand and made again after a break.

    No method hangs on a silent link: it raises HostUnreachable within about ten seconds.
    """

    name: str
    endpoint: Endpoint
    capabilities: frozenset[Capability]
    sandboxes: SandboxProvider
    is_whole_machine = False  # its commands can reach every engine of their machine

    @abstractmethod
    def describe(self) -> HostInfo:
        """Without contacting it."""

    @abstractmethod
    async def check(self) -> HostInfo:
        """Contacts it, and raises HostFailed with the cause and the remedy."""

    @abstractmethod
    async def targets(self) -> list[Target]:
        """Stopped ones too."""

    async def watch(self) -> AsyncGenerator[list[Target]]:
        """The targets, and again whenever they may have changed. It ends only by raising HostFailed.

        A `status` here holds no age, which would go stale. Silence is for `ping` to notice.
        """
        yield await self.targets()
        await asyncio.Event().wait()

    def for_target(self, target_id: str) -> "Host":
        """Return what runs commands in a target: this host, unless the target is its SSH server."""
        return self

    async def ping(self) -> float:
        """A round trip, in milliseconds."""
        return 0

    async def identify(self) -> EngineIdentity:
        """Ask which engine or namespace this is. The answer is empty where it does not say."""
        return EngineIdentity()

    async def learn_capabilities(self) -> None:  # noqa: B027
        """Drops those that this one turns out to lack. It contacts the host only the first time."""

    def forget_refusals(self) -> None:  # noqa: B027
        """Lets the next contact try a sign-in that was refused lately."""

    async def login_command(self, environment: Environment) -> LoginCommand | None:
        """Return what a person runs on their terminal to sign in, or None if there is no need."""
        raise Unsupported(f"'{self.name}' is not reached over SSH; `runwatch host check` says what it needs")

    async def log_out(self) -> bool:
        """End any SSH connection, and say whether there was one."""
        return False

    def output(
        self, target_id: str, *, lines: int | None, since_ns: int | None = None, follow: bool = False
    ) -> AsyncGenerator[list[TargetLine]]:
        """Of the last `lines` that a target printed, those from `since_ns` on. Capability.TARGET_OUTPUT.

        An empty batch comes first, once the host has accepted. Following ends when the target stops.
        """
        raise Unsupported(f"'{self.name}' keeps no output of its targets; see `runwatch logs`")

    async def dial(self, target_id: str, port: int) -> Duplex:
        """Connects to a port at the target's own address.

        Raises ConnectionRefusedError where nothing listens, and Unsupported with a clause that says why not.
        """
        raise Unsupported("it has no network address of its own")

    async def sample(self, name: str) -> UsageSample | None:
        """None unless the target is running and the host has Capability.USAGE."""
        return None

    async def archive(self, target_id: str, path: str, *, running: bool) -> Archive:
        """Reads a path from outside, for a target that can run nothing. Raises NotFound if there is none.

        Raises Unsupported, with a clause that says why, rather than give what a command would not see.
        """
        raise Unsupported(f"'{self.name}' can't read its files from outside")

    async def filesystem(self, target_id: str, *, running: bool) -> Filesystem:
        """Return a way to write a target's files from outside. Raises Unsupported, with a clause."""
        raise Unsupported(f"'{self.name}' can't write its files from outside")

    async def machine(self) -> str | None:
        """Returns the processor of the kernel that runs its targets, or None if only a target can tell.

        Raises Unsupported, with a clause that says why, where that kernel is not Linux.
        """
        return None

    def scratch_folders(self, target_id: str) -> tuple[str, ...]:
        """Returns where runwatch may put a file in a target. The first leaves no mark on its image."""
        return ("/dev", "/var/tmp", "/tmp", "/dev/shm")

    async def put_program(self, target_id: str, name: str, content: bytes) -> str:
        """Writes a program into a target from outside, and returns its path there.

        Raises Unsupported, with a clause that says why not.
        """
        raise Unsupported(f"'{self.name}' can't write its files from outside")

    def shares_processes(self, target_id: str) -> bool:
        """Says whether the target's processes are plain children of the supervisor, which can signal them."""
        return False

    async def find(self, name: str) -> Target | None:
        """The target with exactly this name or id."""
        return next((target for target in await self.targets() if name in (target.name, target.id)), None)

    def absence(self) -> str | None:
        """Why there is no such host at all, for a built-in one that this machine may lack."""
        return None

    @abstractmethod
    async def inspect(self, target_id: str) -> Inspection | None:
        """None if the target no longer exists."""

    def end_reason(self, target_id: str) -> str | None:
        """What has ended the target for good, as "its pod was evicted", if an inspection has shown that."""
        return None

    @abstractmethod
    async def spawn(
        self,
        target_id: str,
        argv: Sequence[str],
        *,
        user: str | None = None,
        workdir: str | None = None,
        env: Mapping[str, str] | None = None,
        terminal: tuple[int, int] | None = None,
        stdin: bool = True,
    ) -> Process:
        """Starts a process in a session of its own, which outlives the link and the supervisor.

        All processes of a target see one another, and the same files. May raise StartFailed.
        A process that closes its stdout or its stderr may lose its stdin.

        With `terminal` (rows, columns; Capability.TERMINAL) it has a controlling terminal of that size
        and a TERM, and all of its output is STDOUT. Losing the link or the supervisor is then as `close`.

        Without `stdin` the caller will only close that. A host may then attach none, which is surer.
        """

    @abstractmethod
    async def close(self) -> None: ...
