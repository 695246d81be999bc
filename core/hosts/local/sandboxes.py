"""Sandboxes on this machine, and their snapshots, which are copies of their folders."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import msgspec

from runwatch.core.hosts.local.bubblewrap import SYSTEM_PATH, Bubblewrap
from runwatch.core.hosts.local.room import FOLDERS, KEPT, Room
from runwatch.core.hosts.local.view import Mount, sandbox_view
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.sandboxes import PRIVATE_FOLDER, SandboxProvider, snapshot_gone
from runwatch.core.model.errors import HostFailed, InvalidInput, NotFound
from runwatch.core.model.hosts import Ambient
from runwatch.core.model.sandboxes import SANDBOX_ID, PullProgress, Sandbox, Volume
from runwatch.core.paths import Paths

RECORD = "sandbox.json"
OPEN_FOLDERS = ("-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";")


class LocalSandboxes(SandboxProvider):
    def __init__(
        self, paths: Paths, bubblewrap: Callable[[], Bubblewrap | None], on_change: Callable[[], None]
    ) -> None:
        self._paths, self._bubblewrap, self._on_change = paths, bubblewrap, on_change
        self._sandboxes, self._snapshots, self._volumes = (
            paths.state_dir / "local" / name for name in ("sandboxes", "snapshots", "volumes")
        )
        self._rooms: dict[str, Room] = {}

    def rooms(self) -> list[Room]:
        """Returns the stopped ones too."""
        return [room for folder in sorted(self._sandboxes.glob("*")) if (room := self.stored(folder.name))]

    def room(self, target_id: str) -> Room | None:
        """Returns a sandbox only if it runs."""
        room = self.stored(target_id)
        return room if room and room.alive else None

    def stored(self, target_id: str) -> Room | None:
        if target_id not in self._rooms and SANDBOX_ID.fullmatch(target_id):
            with suppress(OSError, msgspec.DecodeError):
                record = (self._sandboxes / target_id / RECORD).read_bytes()
                self._rooms[target_id] = self._room_for(msgspec.json.decode(record, type=Sandbox))
        room = self._rooms.get(target_id)
        return room if room and room.folder.exists() else None

    def private_folder(self, target_id: str) -> str:
        room = self.room(target_id)
        return (
            str(room.folder / FOLDERS[PRIVATE_FOLDER])
            if room and not room.sandbox.isolated
            else PRIVATE_FOLDER
        )

    async def prepare(
        self, sandbox: Sandbox, ambient: Ambient, on_pull: Callable[[PullProgress], None]
    ) -> None:
        if sandbox.snapshot and not (self._snapshots / sandbox.snapshot).is_dir():
            raise snapshot_gone(sandbox)
        for volume in sandbox.volumes:
            if volume.is_host_path and not os.path.exists(volume.source):  # noqa: PTH110
                raise InvalidInput(
                    f"there is no {one_line(volume.source)} to mount; check the path", field="volumes"
                )

    async def create(self, sandbox: Sandbox) -> str:
        if self.room(sandbox.id):
            return sandbox.id
        room = self._room_for(sandbox)
        await _delete(room.folder)
        made = [
            path
            for one in sandbox.volumes
            if not one.is_host_path and not (path := self._source(one)).exists()
        ]
        try:
            for folder in (*(room.folder / name for name in FOLDERS.values()), *made):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if sandbox.snapshot:
                await self._copy(self._snapshots / sandbox.snapshot, room.folder)
            (room.folder / RECORD).write_bytes(msgspec.json.encode(sandbox))
            await room.start()
        except (OSError, HostFailed) as error:
            for folder in made:
                with suppress(OSError):  # another sandbox has written to it meanwhile
                    folder.rmdir()
            raise _failure(error, room.folder) from None
        self._on_change()
        return sandbox.id

    async def start(self, sandbox: Sandbox, target_id: str) -> None:
        if not (room := self.stored(target_id)):
            raise NotFound("the sandbox is gone; see `runwatch sandbox ls`")
        if not room.alive:
            try:
                for inside in FOLDERS.keys() - KEPT.keys():  # as in a container, what was in memory is gone
                    await _delete(room.folder / FOLDERS[inside])
                    (room.folder / FOLDERS[inside]).mkdir(mode=0o700)
                await room.start()
            except OSError as error:
                raise _failure(error, room.folder) from None
            self._on_change()

    async def recall(self, target_id: str) -> Sandbox | None:
        return room.sandbox if (room := self.stored(target_id)) else None

    async def remove(self, sandbox: Sandbox, *, unused: bool = False) -> None:
        room = self._rooms.pop(sandbox.id, None) or self._room_for(sandbox)
        await room.stop()
        await _delete(room.folder)
        self._rooms.pop(sandbox.id, None)
        self._on_change()

    async def take_snapshot(self, target_id: str, snapshot_id: str) -> int:
        if not (room := self.stored(target_id)):
            raise NotFound("the sandbox is gone; see `runwatch sandbox ls`")
        folder = self._snapshots / snapshot_id
        try:
            folder.mkdir(mode=0o700, parents=True)
            async with room.frozen():
                await self._copy(room.folder, folder)
            self._on_change()
            return await asyncio.to_thread(_size, folder)
        except OSError as error:
            raise _failure(error, folder) from None

    async def remove_snapshot(self, snapshot_id: str) -> bool:
        return await _delete(self._snapshots / snapshot_id)

    def _room_for(self, sandbox: Sandbox) -> Room:
        folder, bubblewrap = self._sandboxes / sandbox.id, self._bubblewrap()
        if not (bubblewrap and sandbox.isolated):
            return Room(folder, sandbox, None)
        mounts = [Mount(folder / ours, inside) for inside, ours in FOLDERS.items()]
        mounts += [Mount(self._source(one), one.path, one.read_only) for one in sandbox.volumes]
        return Room(folder, sandbox, (bubblewrap, sandbox_view(self._paths, mounts)))

    def _source(self, volume: Volume) -> Path:
        return self._volumes / volume.source  # an absolute one stands as it is

    async def _copy(self, source: Path, destination: Path) -> None:
        """Isolated, so that a command which swaps a folder for a link can't have other files copied."""
        confined, origin, into = [], str(source), str(destination)
        if bubblewrap := self._bubblewrap():
            origin, into = "/.from", "/.to"
            view = sandbox_view(self._paths, [Mount(source, origin, True), Mount(destination, into)])
            confined = bubblewrap.first_process(view)
        if complaint := await _run(
            *confined, "cp", "-a", *(f"{origin}/{name}" for name in KEPT.values()), into
        ):
            raise HostFailed(f"its files can't be copied ({complaint}); check their modes, and free space")


async def _run(*argv: str | Path) -> str | None:
    """Its complaint, if it fails. It starts in `/`: `find -exec` fails in a folder that it may not enter."""
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, env={"PATH": SYSTEM_PATH}, cwd="/", stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE
        )
    except OSError as error:
        return f"{argv[0]}: {cause(error)}"
    _, complaint = await process.communicate()
    return one_line(complaint) or f"exit status {process.returncode}" if process.returncode else None


async def _delete(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    # Some tools leave folders that their owner may not write to. A file may be a hard link to the user's own.
    if await _run("rm", "-rf", folder):
        await _run("find", folder, *OPEN_FOLDERS)
        if (complaint := await _run("rm", "-rf", folder)) and folder.exists():
            raise HostFailed(f"{folder} can't be deleted ({complaint}); delete it by hand")
    return True


def _size(folder: Path) -> int:
    return sum(Path(parent, name).lstat().st_size for parent, _, names in os.walk(folder) for name in names)


def _failure(error: OSError | HostFailed, folder: Path) -> HostFailed:
    if isinstance(error, HostFailed):
        return error
    return HostFailed(f"{folder} can't be made: {cause(error)}; check its permissions and free space")
