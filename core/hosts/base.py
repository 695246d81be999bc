"""The contract that every kind of host implements. Nothing above this package asks which kind it has.

A `Host` lists its targets and starts a `Process` in one. Runs, recovery, terminals and file copies are all
built on those two, so a new kind of host needs only their abstract methods. The other methods of `Host` have
defaults that do nothing or raise Unsupported; a host overrides those that it can do, and names them in its
`capabilities`. It makes sandboxes through a `SandboxProvider`, which is in `sandboxes.py`.

The message of a HostFailed gives the cause and then, after a semicolon, what to do about it. Where a
docstring says that Unsupported carries "a clause", the message is only the reason, such as "its files are
read-only", and the caller builds the sentence around it.

`tests/core/hosts/test_contract.py` checks these promises on every kind of host.
"""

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
ROOT = PurePosixPath("/")
CTRL_D = b"\x04"
# containerd opens an exec's stdin in the background. Data waits for that, but an end of input that arrives
# first is lost, and the process then reads for ever. So an empty input is ended only once the process is this
# old.
EMPTY_INPUT_SECONDS = 0.5


class Process(ABC):
    """A process in a target, with its three standard streams. `Host.spawn` returns one.

    The caller reads until `read` returns None, asks for the `exit_code`, and always calls `close`. One task
    may write while another reads.
    """

    pid: int | None = None  # as the target sees it, if the host knows it

    @abstractmethod
    async def confirm_started(self) -> None:
        """Return once the process is known to have started, or raise StartFailed if it never ran.

        Until this returns, what `read` gives may be the engine's error message and not the program's output.
        It can cost a round trip, and may be called before or after reading.
        """

    @abstractmethod
    async def read(self) -> tuple[Stream, bytes] | None:
        """Return the next piece of output with its stream, or None once there is no more.

        A broken link gives None or raises HostUnreachable. Cancelling a read loses nothing. While nobody
        reads, only a little is buffered, and then the process is made to wait.
        """

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Send bytes to stdin, and wait while the process is not reading.

        Raises HostUnreachable once nothing more can be sent.
        """

    @abstractmethod
    async def close_stdin(self) -> None:
        """End the input. A terminal has no end of input, so there this types Ctrl-D."""

    @abstractmethod
    async def resize(self, rows: int, columns: int) -> None:
        """Set the size of the terminal. Do nothing if the process has none, or has ended."""

    @abstractmethod
    async def exit_code(self) -> int | None:
        """Return the exit status, with 128+N for signal N, or None if it is not known.

        Call it only after `read` has returned None.
        """

    @abstractmethod
    def close(self) -> None:
        """Disconnect at once. The process is not signalled, but its stdin ends.

        A process on a terminal may be hung up, or may be left waiting for input, so stop it first.
        """


class Duplex(ABC):
    """A two-way connection to a server in a target. Each direction can end while the other goes on.

    Its methods raise HostFailed or OSError once the connection has broken.
    """

    @abstractmethod
    async def read(self) -> bytes:
        """Return the next bytes from the server, or b"" once it has finished sending."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Send bytes, and wait while the server is not reading."""

    @abstractmethod
    async def write_eof(self) -> None:
        """Tell the server that nothing more will be sent."""

    @abstractmethod
    async def wait_done(self) -> None:
        """Wait until closing would lose nothing on its way to the server. Call it after the last read."""

    @abstractmethod
    async def close(self) -> None:
        """Drop the connection at once."""


class FileStat(NamedTuple):
    """The type and mode of a file in a target."""

    kind: FileKind
    mode: int = 0
    leads_to: PurePosixPath | None = None  # a link's destination: absolute, and may contain further links


class Mount(NamedTuple):
    """A mount point in a target, and whether it can be written from outside."""

    path: PurePosixPath
    writable: bool = True
    hidden: str | None = None  # why a command would not see what is written there from outside
    usual: bool = False  # whether every target has it; the path of any other mount may contain a link


class Filesystem(ABC):
    """A target's files as its host reaches them from outside, for a target that can run no script.

    It acts as root. Every path that it is given must be absolute, and must not lead through a link.
    """

    workdir: str
    user: str  # the target's default user, as NAME[:GROUP], each a name or a number
    home: str | None  # the value of HOME, if the target sets it
    mounts: list[Mount]  # including the root folder
    tells_owners: bool  # whether the archives from `read` name the files' true owners
    # Whether `stat` follows a link in a mount by itself, treating that mount as the root folder.
    hides_links: bool

    @abstractmethod
    async def stat(self, path: PurePosixPath) -> FileStat | None:
        """Describe a path without following a final link, or return None if nothing is there."""

    @abstractmethod
    def read(self, path: PurePosixPath) -> AsyncGenerator[bytes]:
        """Yield a tar archive of a path. It may leave out the mounts below that."""

    @abstractmethod
    async def unpack(self, folder: PurePosixPath, archive: AsyncIterable[bytes]) -> str | None:
        """Unpack a tar archive in a folder, within one mount. Return the host's error text if that fails."""


class Inspection(Struct, frozen=True, kw_only=True):
    """The current state of one target."""

    state: TargetState
    incarnation: str  # changes when a restart may have wiped the target's temporary files
    exit_code: int | None = None  # of the target's first process, once it is stopped
    out_of_memory: bool = False


class EngineIdentity(Struct, frozen=True):
    """What distinguishes an engine or a namespace, whichever address it is reached by.

    This is a stored format: it is saved in engines.json.
    """

    id: str | None = None
    hints: frozenset[str] = frozenset()  # without ids, two identities match if they share one of these

    def matches(self, other: Self) -> bool:
        """Return whether both describe the same engine."""
        return self.id == other.id if self.id and other.id else bool(self.hints & other.hints)


class TargetLine(NamedTuple):
    """A line that a target's main process printed, or a part of a long line."""

    time_ns: int  # by the host's clock
    stream: Stream
    data: bytes


class Archive(NamedTuple):
    """A tar archive of a file or a folder, which is the archive's first entry."""

    path: str  # absolute, with links resolved
    chunks: AsyncGenerator[bytes]


class UsageSample(Struct, frozen=True, kw_only=True):
    """One reading of a target's CPU and memory counters.

    The CPU share between two samples is the rise in `cpu_ns` divided by the rise in `clock_ns`, where 1 means
    one whole core.
    """

    target_id: str
    cpu_ns: int
    clock_ns: int
    memory_bytes: int
    memory_limit: int | None


class Host(ABC):
    """One endpoint, and the targets that live there.

    Making a host contacts nothing. It connects when it is first used, and again after a break. No method may
    hang on a silent link: it raises HostUnreachable within about ten seconds.

    A `target_id` is the `id` of a `Target` that the host has returned.
    """

    name: str
    endpoint: Endpoint  # its address, which is stored with each run so that the run can be found again
    capabilities: frozenset[Capability]
    sandboxes: SandboxProvider
    is_whole_machine = False  # true if its commands can reach every engine on their machine

    @abstractmethod
    def describe(self) -> HostInfo:
        """Return what is known about the host without contacting it."""

    @abstractmethod
    async def check(self) -> HostInfo:
        """Contact the host, and return its description with its state, version and latency.

        Raises HostFailed with the cause and the remedy.
        """

    @abstractmethod
    async def targets(self) -> list[Target]:
        """Return all of its targets, including stopped ones."""

    async def watch(self) -> AsyncGenerator[list[Target]]:
        """Yield the targets at once, and again whenever they may have changed.

        It ends only by raising HostFailed. It need not notice a silent link, since the caller also calls
        `ping`. A target's `status` must not include an age here, as that would go stale.
        """
        yield await self.targets()
        await asyncio.Event().wait()

    def for_target(self, target_id: str) -> "Host":
        """Return the host that runs commands in a target: this one, unless the target is its SSH server."""
        return self

    async def ping(self) -> float:
        """Return the time of one round trip to the host, in milliseconds."""
        return 0

    async def identify(self) -> EngineIdentity:
        """Ask which engine or namespace this is. The identity is empty if the host does not say."""
        return EngineIdentity()

    async def learn_capabilities(self) -> None:  # noqa: B027
        """Drop the capabilities that this host turns out to lack. Only the first call contacts it."""

    def forget_refusals(self) -> None:  # noqa: B027
        """Let the next contact retry a sign-in that was refused recently."""

    async def login_command(self, environment: Environment) -> LoginCommand | None:
        """Return what a person runs on their terminal to sign in, or None if there is no need."""
        raise Unsupported(f"'{self.name}' is not reached over SSH; `runwatch host check` says what it needs")

    async def log_out(self) -> bool:
        """End any SSH connection, and return whether there was one."""
        return False

    def output(
        self, target_id: str, *, lines: int | None, since_ns: int | None = None, follow: bool = False
    ) -> AsyncGenerator[list[TargetLine]]:
        """Yield batches of what a target's main process has printed. Needs Capability.TARGET_OUTPUT.

        It takes the last `lines` lines (all of them for None), and drops those before `since_ns`. The first
        batch is empty, and shows that the host has accepted the request. With `follow`, it goes on until the
        target stops.
        """
        raise Unsupported(f"'{self.name}' keeps no output of its targets; see `runwatch logs`")

    async def dial(self, target_id: str, port: int) -> Duplex:
        """Connect to a port at the target's own network address.

        Raises ConnectionRefusedError if nothing listens there, or Unsupported with a clause.
        """
        raise Unsupported("it has no network address of its own")

    async def sample(self, name: str) -> UsageSample | None:
        """Read the counters of the target with this name.

        Returns None unless the target is running and the host has Capability.USAGE.
        """
        return None

    async def archive(self, target_id: str, path: str, *, running: bool) -> Archive:
        """Read a file or a folder from outside the target, for one that can run no script.

        Raises NotFound if the path does not exist. Raises Unsupported with a clause if the result would
        differ from what a command in the target sees.
        """
        raise Unsupported(f"'{self.name}' can't read its files from outside")

    async def filesystem(self, target_id: str, *, running: bool) -> Filesystem:
        """Return a way to write a target's files from outside, or raise Unsupported with a clause."""
        raise Unsupported(f"'{self.name}' can't write its files from outside")

    async def machine(self) -> str | None:
        """Return the processor of the kernel that runs the targets, which decides the runner's build.

        Returns None if only a target can tell. Raises Unsupported with a clause if that kernel is not Linux.
        """
        return None

    def scratch_folders(self, target_id: str) -> tuple[str, ...]:
        """Return the folders in which runwatch may put its own files in a target, best first.

        A file in the first leaves no trace in an image that is made from the target.
        """
        return ("/dev", "/var/tmp", "/tmp", "/dev/shm")

    async def put_program(self, target_id: str, name: str, content: bytes) -> str:
        """Write a program into a target from outside, and return its path there.

        Raises Unsupported with a clause.
        """
        raise Unsupported(f"'{self.name}' can't write its files from outside")

    def shares_processes(self, target_id: str) -> bool:
        """Return whether a target's processes are the supervisor's own children, which it can signal."""
        return False

    async def find(self, name: str) -> Target | None:
        """Return the target with exactly this name or id, or None."""
        return next((target for target in await self.targets() if name in (target.name, target.id)), None)

    def absence(self) -> str | None:
        """Return why a built-in host does not exist on this machine, or None if it does."""
        return None

    @abstractmethod
    async def inspect(self, target_id: str) -> Inspection | None:
        """Return the current state of a target, or None if it no longer exists."""

    def end_reason(self, target_id: str) -> str | None:
        """Return what has ended a target for good, such as "its pod was evicted", if that has been seen."""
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
        """Start a process in a target. Raises StartFailed, either now or from `Process.confirm_started`.

        The process gets a session of its own, and outlives both the link and the supervisor. All processes of
        a target see one another, and the same files. One that closes its stdout or its stderr may lose its
        stdin.

        - `user`, `workdir` and `env` default to the target's own. `env` adds to its variables.
        - `terminal` is (rows, columns), and needs Capability.TERMINAL. The process then has a controlling
          terminal of that size and a TERM, and all of its output is STDOUT. Losing the link or the supervisor
          then has the effect of `Process.close`.
        - `stdin=False` promises that the caller will write nothing. The host may then attach no stdin at all,
          which is more reliable than closing one.
        """

    @abstractmethod
    async def close(self) -> None:
        """Close every connection to the host. Its targets and their processes go on running."""


class SocketDuplex(Duplex):
    """A `Duplex` over a pair of asyncio streams."""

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


class StartFailed(HostFailed):
    """The process never ran: no such user or directory, or the target is stopped, paused or gone."""

    code = "start_failed"

    @staticmethod
    def in_directory(directory: str, why: str = "") -> "NoDirectory":
        """Return the error for a working directory that can't be entered."""
        directory, why = directory and f" '{one_line(directory)}'", why and f": {why}"
        return NoDirectory(f"the directory{directory} can't be entered{why}; check --workdir")


class NoDirectory(StartFailed):
    """The working directory does not exist, or can't be entered."""


class ProgramNotFound(StartFailed):
    """The target has no program of that name."""

    code = "program_not_found"

    @classmethod
    def named(cls, program: str) -> Self:
        """Return the error for a missing program."""
        return cls(f"there is no program '{one_line(program)}' in the target; check its name and PATH")


class HostKeyRefused(HostFailed):
    """An SSH server's key has changed, is revoked or is not allowed. Only a person can put that right."""


class NoEngine(HostFailed):
    """An SSH server has neither Docker nor Podman, and so no target but itself."""
