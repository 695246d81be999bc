"""One sandbox on this machine: a folder, and a first process that the others join."""

import asyncio
import fcntl
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

from runwatch.core.hosts.base import Process, StartFailed
from runwatch.core.hosts.local.bubblewrap import SYSTEM_PATH, Bubblewrap
from runwatch.core.hosts.local.children import Child
from runwatch.core.hosts.local.view import View
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.sandboxes import PRIVATE_FOLDER, keeper
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.sandboxes import WORKDIR, Sandbox

# Inside the sandbox, and the folder of ours that stands there.
KEPT = {WORKDIR: "work", "/tmp": "tmp", "/var/tmp": "var-tmp"}  # by a snapshot
FOLDERS = KEPT | {"/dev/shm": "shm", PRIVATE_FOLDER: "private"}
GUARDIAN = script(__package__, "guardian.sh")
FREEZE = script(__package__, "freeze.sh")
MARK_VARIABLE = "RUNWATCH_SANDBOX"
POLL_SECONDS = 0.005
START_SECONDS = 10


class Room:
    def __init__(self, folder: Path, sandbox: Sandbox, isolation: tuple[Bubblewrap, View] | None) -> None:
        self.folder, self.sandbox = folder, sandbox
        self._isolation = isolation
        self._freezing = asyncio.Lock()

    @property
    def workdir(self) -> str:
        return WORKDIR if self.sandbox.isolated else str(self.folder / KEPT[WORKDIR])

    @property
    def alive(self) -> bool:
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
        private, mark = self.folder / FOLDERS[PRIVATE_FOLDER], f"{MARK_VARIABLE}={self.sandbox.id}"
        if self._isolation:
            bubblewrap, view = self._isolation
            first = bubblewrap.first_process(view, network=self.sandbox.network)
            command = ["", *first, "--info-fd", "3", *keeper(self.sandbox)]
        else:
            announce = ["/bin/sh", "-c", 'echo "{\\"child-pid\\": $$}" >&3 && exec env "$@"', "sh", mark]
            command = [mark, *announce, *keeper(self.sandbox, str(private))]
        guardian = ["/bin/sh", "-c", GUARDIAN, "guardian", str(self.folder)]
        with (self.folder / "lock").open("w") as lock, tempfile.TemporaryFile(dir=self.folder) as said:
            fcntl.flock(lock, fcntl.LOCK_EX)
            stdio = (lock.fileno(), subprocess.DEVNULL, said.fileno())
            child = Child([*guardian, *command], stdio, env={"PATH": SYSTEM_PATH})
            for _ in range(round(START_SECONDS / POLL_SECONDS)):
                if (private / "deadline").exists() and self.first_pid():
                    return
                if (await asyncio.wait([child.exit], timeout=POLL_SECONDS))[0]:
                    break
            complaint = one_line(os.pread(said.fileno(), 4096, 0)).removeprefix("bwrap: ")
        about_volume = any(volume.path in complaint for volume in self.sandbox.volumes)
        raise HostFailed(
            f"the sandbox did not start ({complaint or 'its first process gave no answer'}); "
            + ("put that volume in a new top folder, as /data" if about_volume else "see `runwatch doctor`"),
            **({"field": "volumes"} if about_volume else {}),
        )

    def enter(
        self, argv: Sequence[str], workdir: str, env: Mapping[str, str], terminal: tuple[int, int] | None
    ) -> Process:
        if not self._isolation:
            raise StartFailed(
                "bubblewrap no longer works, so the sandbox can't be entered; see `runwatch doctor`"
            )
        bubblewrap, view = self._isolation
        with ExitStack() as held:
            pid, way_in = self.first_pid(), None
            with suppress(OSError):
                way_in = pid and bubblewrap.way_into(pid, held, network=self.sandbox.network)
            if not way_in or self.first_pid() != pid:
                raise StartFailed("its sandbox no longer exists")
            return bubblewrap.enter(view, way_in, argv, workdir, env, terminal)

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[None]:
        """Keeps its processes from running during the block, if it has a process space of its own."""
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
        """Returns once its processes are gone."""
        while True:
            if pid := self.first_pid():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            if not self.alive:
                return
            await asyncio.sleep(POLL_SECONDS)

    def first_pid(self) -> int | None:
        try:
            pid = int(json.loads((self.folder / "first.json").read_bytes())["child-pid"])
            if not Path("/proc/self").exists():
                return pid if self.alive else None
            # The number may be another process's by now.
            return pid if self.sandbox.id.encode() in Path(f"/proc/{pid}/cmdline").read_bytes() else None
        except (OSError, ValueError):
            return None
