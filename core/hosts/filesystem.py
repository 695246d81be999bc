"""A target's files as its host reaches them from outside, for a target that can run nothing."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable
from pathlib import PurePosixPath
from typing import NamedTuple

from runwatch.core.model.files import FileKind

ROOT = PurePosixPath("/")


class Entry(NamedTuple):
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
    async def stat(self, path: PurePosixPath) -> Entry | None: ...

    @abstractmethod
    def read(self, path: PurePosixPath) -> AsyncGenerator[bytes]:
        """Yield a tar archive of a path. It may leave out the mounts below that."""

    @abstractmethod
    async def unpack(self, folder: PurePosixPath, archive: AsyncIterable[bytes]) -> str | None:
        """Unpack a tar archive in a folder, within one mount. Return the host's complaint, if it has one."""
