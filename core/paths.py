"""Where settings and state live."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

LONGEST_SOCKET_PATH = 100


class Paths(NamedTuple):
    config_dir: Path
    state_dir: Path

    @classmethod
    def find(cls, home: str | os.PathLike[str] | None = None) -> "Paths":
        """One folder for both if `home` or RUNWATCH_HOME names it, else the platform's folders."""
        if _pinned and not home:
            return _pinned
        if home := home or os.environ.get("RUNWATCH_HOME"):
            folder = Path(home).expanduser().absolute()
            return cls(folder, folder)
        import platformdirs

        return cls(platformdirs.user_config_path("runwatch"), platformdirs.user_state_path("runwatch"))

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
    def pipes_dir(self) -> Path:
        return self.state_dir / "pipes"

    @property
    def socket(self) -> Path:
        return self.state_dir / "supervisor.sock"

    @property
    def supervisor_lock(self) -> Path:
        return self.state_dir / "supervisor.lock"

    @property
    def supervisor_log(self) -> Path:
        return self.state_dir / "supervisor.log"


_pinned: Paths | None = None


def pin(paths: Paths) -> None:
    """From now on this process finds these, whatever its environment says."""
    global _pinned
    _pinned = paths


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for the socket at `path` that is short enough to bind or connect to, while the block lasts."""
    if len(os.fsencode(path)) <= LONGEST_SOCKET_PATH:
        yield str(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory(dir="/tmp", prefix="runwatch-") as short:
        link = Path(short, "folder")
        link.symlink_to(path.parent)
        yield str(link / path.name)
