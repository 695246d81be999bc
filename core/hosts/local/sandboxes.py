"""Sandboxes on this machine. Each is a folder, and a first process whose namespaces the others join.

A snapshot is a copy of the folder.
"""

import asyncio
import fcntl
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import msgspec

from runwatch.core.hosts.base import Process, StartFailed
from runwatch.core.hosts.local.bubblewrap import (
    SYSTEM_PATH,
    BindMount,
    Bubblewrap,
    MountOptions,
    sandbox_mounts,
)
from runwatch.core.hosts.local.process import Child
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.sandboxes import PRIVATE_FOLDER, SandboxProvider, keeper_command, snapshot_gone
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed, InvalidInput, NotFound
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import SANDBOX_ID, WORKDIR, PullProgress, Sandbox, Volume
from runwatch.core.paths import Paths

# Each writable path in a sandbox, and the folder that is mounted there. A snapshot has only these first
# three.
SNAPSHOT_FOLDERS = {WORKDIR: "work", "/tmp": "tmp", "/var/tmp": "var-tmp"}
FOLDERS = SNAPSHOT_FOLDERS | {"/dev/shm": "shm", PRIVATE_FOLDER: "private"}
GUARDIAN = script(__package__, "guardian.sh")
FREEZE = script(__package__, "freeze.sh")
MARK_VARIABLE = "RUNWATCH_SANDBOX"
POLL_SECONDS = 0.005
START_SECONDS = 10

RECORD = "sandbox.json"
# Arguments of `find` that let the owner into every folder.
OPEN_FOLDERS = ("-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";")


class LocalSandbox:
    """One sandbox on this machine, running or stopped."""

    def __init__(
        self, folder: Path, sandbox: Sandbox, isolation: tuple[Bubblewrap, MountOptions] | None
    ) -> None:
        self.folder, self.sandbox = folder, sandbox
        self._isolation = isolation
        self._freezing = asyncio.Lock()

    @property
    def workdir(self) -> str:
        """Return its working directory, as its processes see it."""
        return WORKDIR if self.sandbox.isolated else str(self.folder / SNAPSHOT_FOLDERS[WORKDIR])

    @property
    def alive(self) -> bool:
        """Return whether it runs. guardian.sh holds its lock for as long as it does."""
        try:
            with (self.folder / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @property
    def state(self) -> TargetState:
        if not self.alive:
            return TargetState.STOPPED
        return TargetState.PAUSED if self._freezing.locked() else TargetState.RUNNING

    async def start(self) -> None:
        """Start its first process, and wait until that has written the deadline."""
        private, mark = self.folder / FOLDERS[PRIVATE_FOLDER], f"{MARK_VARIABLE}={self.sandbox.id}"
        if self._isolation:
            bubblewrap, mount_options = self._isolation
            first = bubblewrap.first_process(mount_options, network=self.sandbox.network)
            command = ["", *first, "--info-fd", "3", *keeper_command(self.sandbox)]
        else:
            announce = ["/bin/sh", "-c", 'echo "{\\"child-pid\\": $$}" >&3 && exec env "$@"', "sh", mark]
            command = [mark, *announce, *keeper_command(self.sandbox, str(private))]
        guardian = ["/bin/sh", "-c", GUARDIAN, "guardian", str(self.folder)]
        with (self.folder / "lock").open("w") as lock, tempfile.TemporaryFile(dir=self.folder) as stderr:
            fcntl.flock(lock, fcntl.LOCK_EX)
            stdio = (lock.fileno(), subprocess.DEVNULL, stderr.fileno())
            child = Child([*guardian, *command], stdio, env={"PATH": SYSTEM_PATH})
            for _ in range(round(START_SECONDS / POLL_SECONDS)):
                if (private / "deadline").exists() and self.first_pid():
                    return
                if (await asyncio.wait([child.exit], timeout=POLL_SECONDS))[0]:
                    break
            error_text = one_line(os.pread(stderr.fileno(), 4096, 0)).removeprefix("bwrap: ")
        about_volume = any(volume.path in error_text for volume in self.sandbox.volumes)
        raise HostFailed(
            f"the sandbox did not start ({error_text or 'its first process gave no answer'}); "
            + ("put that volume in a new top folder, as /data" if about_volume else "see `runwatch doctor`"),
            **({"field": "volumes"} if about_volume else {}),
        )

    def enter(
        self, argv: Sequence[str], workdir: str, env: Mapping[str, str], terminal: tuple[int, int] | None
    ) -> Process:
        """Start a process in an isolated sandbox."""
        if not self._isolation:
            raise StartFailed(
                "bubblewrap no longer works, so the sandbox can't be entered; see `runwatch doctor`"
            )
        bubblewrap, mount_options = self._isolation
        with ExitStack() as held:
            pid, entry = self.first_pid(), None
            with suppress(OSError):
                entry = pid and bubblewrap.entry_for(pid, held, network=self.sandbox.network)
            if not entry or self.first_pid() != pid:
                raise StartFailed("its sandbox no longer exists")
            return bubblewrap.enter(mount_options, entry, argv, workdir, env, terminal)

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[None]:
        """Stop its processes during the block, if it has a PID namespace of its own."""
        if not (self._isolation and self.alive):
            yield
            return
        argv = ["/bin/sh", "-c", FREEZE, "freeze", self.sandbox.id]
        async with self._freezing:
            with closing(self.enter(argv, "/", {"PATH": SYSTEM_PATH}, None)) as process:
                await process.read()
                yield
                await process.close_stdin()
                while await process.read():
                    pass

    async def stop(self) -> None:
        """Kill its first process, and wait until all of its processes are gone."""
        while True:
            if pid := self.first_pid():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            if not self.alive:
                return
            await asyncio.sleep(POLL_SECONDS)

    def first_pid(self) -> int | None:
        """Return the pid of its first process, or None if that is not running."""
        try:
            pid = int(json.loads((self.folder / "first.json").read_bytes())["child-pid"])
            if not Path("/proc/self").exists():
                return pid if self.alive else None
            # The number may be another process's by now.
            return pid if self.sandbox.id.encode() in Path(f"/proc/{pid}/cmdline").read_bytes() else None
        except (OSError, ValueError):
            return None


class LocalSandboxes(SandboxProvider):
    """The sandboxes, snapshots and volumes in the state folder. `on_change` is called after each change."""

    def __init__(
        self, paths: Paths, bubblewrap: Callable[[], Bubblewrap | None], on_change: Callable[[], None]
    ) -> None:
        self._paths, self._bubblewrap, self._on_change = paths, bubblewrap, on_change
        self._sandboxes, self._snapshots, self._volumes = (
            paths.state_dir / "local" / name for name in ("sandboxes", "snapshots", "volumes")
        )
        self._cache: dict[str, LocalSandbox] = {}

    def all(self) -> list[LocalSandbox]:
        """Return every sandbox, including stopped ones."""
        return [local for folder in sorted(self._sandboxes.glob("*")) if (local := self.stored(folder.name))]

    def running(self, target_id: str) -> LocalSandbox | None:
        """Return the sandbox with this id, if it is running."""
        local = self.stored(target_id)
        return local if local and local.alive else None

    def stored(self, target_id: str) -> LocalSandbox | None:
        """Return the sandbox with this id, if its folder exists."""
        if target_id not in self._cache and SANDBOX_ID.fullmatch(target_id):
            with suppress(OSError, msgspec.DecodeError):
                record = (self._sandboxes / target_id / RECORD).read_bytes()
                self._cache[target_id] = self._local_for(msgspec.json.decode(record, type=Sandbox))
        local = self._cache.get(target_id)
        return local if local and local.folder.exists() else None

    def private_folder(self, target_id: str) -> str:
        local = self.running(target_id)
        return (
            str(local.folder / FOLDERS[PRIVATE_FOLDER])
            if local and not local.sandbox.isolated
            else PRIVATE_FOLDER
        )

    async def prepare(
        self, sandbox: Sandbox, caller_env: CallerEnvironment, on_pull: Callable[[PullProgress], None]
    ) -> None:
        if sandbox.snapshot and not (self._snapshots / sandbox.snapshot).is_dir():
            raise snapshot_gone(sandbox)
        for volume in sandbox.volumes:
            if volume.is_host_path and not os.path.exists(volume.source):  # noqa: PTH110
                raise InvalidInput(
                    f"there is no {one_line(volume.source)} to mount; check the path", field="volumes"
                )

    async def create(self, sandbox: Sandbox) -> str:
        if self.running(sandbox.id):
            return sandbox.id
        local = self._local_for(sandbox)
        await _delete(local.folder)
        made = [
            path
            for one in sandbox.volumes
            if not one.is_host_path and not (path := self._source(one)).exists()
        ]
        try:
            for folder in (*(local.folder / name for name in FOLDERS.values()), *made):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if sandbox.snapshot:
                await self._copy(self._snapshots / sandbox.snapshot, local.folder)
            (local.folder / RECORD).write_bytes(msgspec.json.encode(sandbox))
            await local.start()
        except (OSError, HostFailed) as error:
            for folder in made:
                with suppress(OSError):  # another sandbox has written to it meanwhile
                    folder.rmdir()
            raise _failure(error, local.folder) from None
        self._on_change()
        return sandbox.id

    async def start(self, sandbox: Sandbox, target_id: str) -> None:
        if not (local := self.stored(target_id)):
            raise NotFound("the sandbox is gone; see `runwatch sandbox ls`")
        if not local.alive:
            try:
                # Empty the folders that a container would have had in memory.
                for inside in FOLDERS.keys() - SNAPSHOT_FOLDERS.keys():
                    await _delete(local.folder / FOLDERS[inside])
                    (local.folder / FOLDERS[inside]).mkdir(mode=0o700)
                await local.start()
            except OSError as error:
                raise _failure(error, local.folder) from None
            self._on_change()

    async def read_record(self, target_id: str) -> Sandbox | None:
        return local.sandbox if (local := self.stored(target_id)) else None

    async def remove(self, sandbox: Sandbox, *, unused: bool = False) -> None:
        local = self._cache.pop(sandbox.id, None) or self._local_for(sandbox)
        await local.stop()
        await _delete(local.folder)
        self._cache.pop(sandbox.id, None)
        self._on_change()

    async def take_snapshot(self, target_id: str, snapshot_id: str) -> int:
        if not (local := self.stored(target_id)):
            raise NotFound("the sandbox is gone; see `runwatch sandbox ls`")
        folder = self._snapshots / snapshot_id
        try:
            folder.mkdir(mode=0o700, parents=True)
            async with local.frozen():
                await self._copy(local.folder, folder)
            self._on_change()
            return await asyncio.to_thread(_size, folder)
        except OSError as error:
            raise _failure(error, folder) from None

    async def remove_snapshot(self, snapshot_id: str) -> bool:
        return await _delete(self._snapshots / snapshot_id)

    def _local_for(self, sandbox: Sandbox) -> LocalSandbox:
        folder, bubblewrap = self._sandboxes / sandbox.id, self._bubblewrap()
        if not (bubblewrap and sandbox.isolated):
            return LocalSandbox(folder, sandbox, None)
        mounts = [BindMount(folder / ours, inside) for inside, ours in FOLDERS.items()]
        mounts += [BindMount(self._source(one), one.path, one.read_only) for one in sandbox.volumes]
        return LocalSandbox(folder, sandbox, (bubblewrap, sandbox_mounts(self._paths, mounts)))

    def _source(self, volume: Volume) -> Path:
        """Return the folder on this machine that a volume means."""
        return self._volumes / volume.source  # joining leaves an absolute source as it is

    async def _copy(self, source: Path, destination: Path) -> None:
        """Copy the folders that a snapshot has.

        The copy runs isolated, so that a command which swaps a folder for a link can't get other files
        copied.
        """
        confined, origin, into = [], str(source), str(destination)
        if bubblewrap := self._bubblewrap():
            origin, into = "/.from", "/.to"
            mount_options = sandbox_mounts(
                self._paths, [BindMount(source, origin, True), BindMount(destination, into)]
            )
            confined = bubblewrap.first_process(mount_options)
        if error_text := await _run(
            *confined, "cp", "-a", *(f"{origin}/{name}" for name in SNAPSHOT_FOLDERS.values()), into
        ):
            raise HostFailed(f"its files can't be copied ({error_text}); check their modes, and free space")


async def _run(*argv: str | Path) -> str | None:
    """Run a command, and return its error text if it fails.

    It starts in `/`, because `find -exec` fails in a working directory that it may not enter.
    """
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, env={"PATH": SYSTEM_PATH}, cwd="/", stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE
        )
    except OSError as error:
        return f"{argv[0]}: {cause(error)}"
    _, error_text = await process.communicate()
    return one_line(error_text) or f"exit status {process.returncode}" if process.returncode else None


async def _delete(folder: Path) -> bool:
    """Delete a folder with all that is in it, and return whether it existed."""
    if not folder.is_dir():
        return False
    # Some tools leave folders that their owner may not write to. Only the folders' modes are changed, since
    # a file may be a hard link to one of the user's own.
    if await _run("rm", "-rf", folder):
        await _run("find", folder, *OPEN_FOLDERS)
        if (error_text := await _run("rm", "-rf", folder)) and folder.exists():
            raise HostFailed(f"{folder} can't be deleted ({error_text}); delete it by hand")
    return True


def _size(folder: Path) -> int:
    return sum(Path(parent, name).lstat().st_size for parent, _, names in os.walk(folder) for name in names)


def _failure(error: OSError | HostFailed, folder: Path) -> HostFailed:
    if isinstance(error, HostFailed):
        return error
    return HostFailed(f"{folder} can't be made: {cause(error)}; check its permissions and free space")
