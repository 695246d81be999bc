"""Where settings and state live.

Every command needs the supervisor's socket and most need no other file, so pathlib is imported only when a
`Path` is asked for. It would add about a twentieth to a short command's time.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from runwatch.core.model.errors import InvalidSettings

if TYPE_CHECKING:
    from pathlib import Path

LONGEST_SOCKET_PATH = 100


class Paths:
    """The folders of settings and of state, and the files in them."""

    def __init__(self, config_dir: str | os.PathLike[str], state_dir: str | os.PathLike[str]) -> None:
        self._config_dir, self._state_dir = config_dir, state_dir
        self._held: dict[Path, os.stat_result] = {}

    @classmethod
    def find(cls, home: str | os.PathLike[str] | None = None) -> Paths:
        """Return the user's folders: the one that `home` or RUNWATCH_HOME names, or else the platform's."""
        if _pinned and not home:
            return _pinned
        if home := home or os.environ.get("RUNWATCH_HOME"):
            folder = os.path.expanduser(home)
            if not os.path.isabs(folder):
                folder = os.path.join(os.getcwd(), folder)
            return cls(folder, folder)
        return cls(_user_folder("XDG_CONFIG_HOME", ".config"), _user_folder("XDG_STATE_HOME", ".local/state"))

    def __iter__(self) -> Iterator[Path]:
        return iter((self.config_dir, self.state_dir))

    def hold(self, file: Path) -> None:
        """Note a file that this process keeps open, so that no later one can have its inode."""
        self._held[file] = file.stat()

    def is_replaced(self, *files: Path) -> bool:
        """Return whether one of these held files, or by default any, was deleted or replaced.

        If so, the state folder may belong to another supervisor by now.
        """
        try:
            return not all(os.path.samestat(file.stat(), self._held[file]) for file in files or self._held)
        except (FileNotFoundError, NotADirectoryError):
            return True
        except OSError:  # a disk that fails, or a folder that is closed for a while, is still this one
            return False

    @cached_property
    def config_dir(self) -> Path:
        return _path(self._config_dir)

    @cached_property
    def state_dir(self) -> Path:
        return _path(self._state_dir)

    @property
    def config_file(self) -> Path:
        return self.config_dir / "config.toml"

    @property
    def hosts_file(self) -> Path:
        return self.config_dir / "hosts.toml"

    @property
    def database(self) -> Path:
        return self.state_dir / "runwatch.db"

    @property
    def logs_dir(self) -> Path:
        return self.state_dir / "logs"

    @property
    def secrets_dir(self) -> Path:
        return self.state_dir / "secrets"

    @property
    def sandbox_secrets_dir(self) -> Path:
        return self.state_dir / "sandbox-secrets"

    @property
    def approvals_dir(self) -> Path:
        return self.state_dir / "approvals"

    @property
    def socket(self) -> Path:
        return _path(self.socket_name)

    @property
    def socket_name(self) -> str:
        """The socket's path as text, which needs no pathlib."""
        return os.path.join(self._state_dir, "supervisor.sock")

    @property
    def supervisor_lock(self) -> Path:
        return self.state_dir / "supervisor.lock"

    @property
    def supervisor_log(self) -> Path:
        return self.state_dir / "supervisor.log"


def _path(name: str | os.PathLike[str]) -> Path:
    from pathlib import Path

    return Path(name)


def _user_folder(variable: str, usual: str) -> str:
    """Return runwatch's folder in the one that an XDG variable names, or else in the platform's usual one.

    platformdirs gives the same answer, but imports tempfile, shutil and more to do so.
    """
    if os.path.isabs(base := os.environ.get(variable, "")):
        return os.path.join(base, "runwatch")
    if not os.path.isabs(home := os.environ.get("HOME", "")):
        import pwd

        try:
            home = pwd.getpwuid(os.getuid()).pw_dir
        except KeyError:
            home = ""
    if not os.path.isabs(home):
        raise InvalidSettings("this account has no home folder; set RUNWATCH_HOME to a folder of your own")
    base = "Library/Application Support" if sys.platform == "darwin" else usual
    return os.path.join(home, base, "runwatch")


_pinned: Paths | None = None


def pin(paths: Paths) -> None:
    """Make `Paths.find` return these paths from now on, whatever the environment says."""
    global _pinned
    _pinned = paths


@contextmanager
def socket_address(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a name for the socket at `path` that is short enough to bind or connect to."""
    if len(os.fsencode(path)) <= LONGEST_SOCKET_PATH:
        yield os.fspath(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory(dir="/tmp", prefix="runwatch-") as short:
        folder, name = os.path.split(path)
        link = os.path.join(short, "folder")
        os.symlink(folder, link)
        yield os.path.join(link, name)
