"""Sandboxes and their snapshots: what is asked for, and the records."""

import posixpath
import re
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.networks import Network

WORKDIR = "/sandbox"
SANDBOX_ID = re.compile(r"sb-[0-9a-f]{12}")
SANDBOX_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}")


class SandboxState(StrEnum):
    CREATING = "creating"
    RUNNING = "running"
    PAUSED = "paused"
    STOPPED = "stopped"
    UNREACHABLE = "unreachable"  # its host does not answer
    REMOVING = "removing"
    EXPIRED = "expired"
    REMOVED = "removed"
    FAILED = "failed"  # it could not be created

    @property
    def gone(self) -> bool:
        return self in (SandboxState.EXPIRED, SandboxState.REMOVED, SandboxState.FAILED)


class Health(StrEnum):
    HEALTHY = "healthy"  # a command has just answered
    UNHEALTHY = "unhealthy"
    UNKNOWN = "unknown"  # not asked, as in a list


class Volume(Struct, frozen=True):
    source: str  # a volume's name, or an absolute path on the host
    path: str
    read_only: bool = False

    @classmethod
    def parse(cls, text: str) -> "Volume":
        """From SOURCE:PATH, with :ro or :rw after it."""
        parts = text.split(":")
        mode = parts.pop() if len(parts) == 3 else "rw"
        if len(parts) != 2 or not all(parts) or mode not in ("ro", "rw"):
            raise InvalidInput(
                f"{text[:200]!r} is not a volume; write SOURCE:PATH or SOURCE:PATH:ro", field="volumes"
            )
        return cls(parts[0], posixpath.normpath(parts[1]), mode == "ro")

    @property
    def is_host_path(self) -> bool:
        return self.source.startswith("/")

    def __str__(self) -> str:
        return f"{self.source}:{self.path}{':ro' if self.read_only else ''}"


class SandboxSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is left out comes from the settings."""

    name: str | None = None
    host: str | None = None
    image: str | None = None
    snapshot: str | None = None  # an id, a unique prefix of one, or `latest`
    ttl_ms: int | None = None
    flavor: str | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    network: Network | bool | None = None  # true is the widest that the caller may have
    volumes: tuple[Volume, ...] = ()
    env: dict[str, str] = {}
    secret_names: tuple[str, ...] = ()


class Sandbox(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    host: str
    target: str  # HOST/NAME
    state: SandboxState
    health: Health = Health.UNKNOWN
    reason: str | None = None  # a sentence, where the state or the health needs one
    image: str | None = None  # from a snapshot: the image that its line began with
    snapshot: str | None = None
    principal: str
    workspace: str | None = None
    created_at: datetime
    expires_at: datetime
    max_expires_at: datetime  # which neither an extension nor a run can take it past
    age_ms: int = 0
    time_left_ms: int = 0  # 0 while only a run keeps it
    flavor: str | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    processes: int | None = None  # the most at once
    network: bool = True
    public_only: bool = False  # its network reaches no private address
    exempt: tuple[str, ...] = ()  # but these
    network_name: str | None = None  # of its workspace's own
    volumes: tuple[Volume, ...] = ()
    env_names: tuple[str, ...] = ()
    isolated: bool = True
    active_runs: int = 0

    @property
    def network_mode(self) -> Network:
        return Network.of(self.network, self.public_only)

    @property
    def network_text(self) -> str:
        return f"public, and {', '.join(self.exempt)}" if self.exempt else self.network_mode.value

    @property
    def target_name(self) -> str:
        return target_name(self.name, self.workspace)


def target_name(name: str, workspace: str | None) -> str:
    """No sandbox's own name has a dot, so each workspace has all the names to itself."""
    return f"{name}.{workspace}" if workspace else name


class PullProgress(Struct, frozen=True):
    image: str
    done_bytes: int
    total_bytes: int  # grows as the sizes of layers become known; 0 at first


class Snapshot(Struct, frozen=True, kw_only=True):
    id: str
    host: str
    sandbox: str  # the name of the one that it was taken of
    sandbox_id: str
    image: str | None = None  # the image that its line began with
    parent: str | None = None  # the snapshot that its sandbox was made from
    run_id: str | None = None  # of an automatic one
    automatic: bool = False
    expires_at: datetime | None = None  # of one that saved an expired sandbox's work; it is never `latest`
    principal: str
    workspace: str | None = None
    created_at: datetime
    size_bytes: int = 0  # with the image under it
    network_mode: Network = Network.OPEN  # its sandbox's, and the default of those made from it
