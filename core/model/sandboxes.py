"""Sandboxes and their snapshots: their options, their records, and the requests about them."""

import posixpath
import re
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.request import Call, Feed
from runwatch.core.model.runs import Launch, Run, RunSpec


class Network(StrEnum):
    """These are in order, from the narrowest."""

    NONE = "none"
    PUBLIC = "public"  # public addresses, DNS and its workspace's other sandboxes
    OPEN = "open"  # whatever its host reaches

    @classmethod
    def of(cls, network: bool, public_only: bool) -> "Network":
        """Returns what a record's two fields stand for."""
        return (cls.PUBLIC if public_only else cls.OPEN) if network else cls.NONE

    def narrowed_to(self, other: "Network") -> "Network":
        return min(self, other, key=list(Network).index)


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


class CreationProgress(Struct, frozen=True):
    sandbox: Sandbox
    pull: PullProgress | None = None


class CreateSandbox(Feed[CreationProgress], frozen=True):
    """First the record, then any progress of a pull, and last the running sandbox.

    Creation goes on if the caller leaves; RemoveSandbox calls it off. An error's `field` names the option.
    """

    spec: SandboxSpec
    launch: Launch = Launch()


class SandboxList(Struct, frozen=True):
    sandboxes: list[Sandbox]  # oldest first
    unreached: dict[str, str] = {}  # hosts that could have more, and why they did not answer


class ListSandboxes(Call[SandboxList], frozen=True):
    """The live ones, with those that another machine made on the same hosts."""

    host: str | None = None


class WatchSandboxes(Feed[list[Sandbox]], frozen=True):
    """As ListSandboxes, and again at each change but the passing of time."""


class GetSandbox(Call[Sandbox], frozen=True):
    """With its health, for which a command is run."""

    sandbox: str


class ExtendSandbox(Call[Sandbox], frozen=True):
    repeatable = False
    sandbox: str
    by_ms: int | None = None  # None: the default lifetime, or as much of that as the maximum allows


class RemoveSandbox(Call[Sandbox], frozen=True):
    """Cancels its runs first, and replies once it is gone."""

    sandbox: str


class TakeSnapshot(Call[Snapshot], frozen=True):
    repeatable = False
    sandbox: str


class ListSnapshots(Call[list[Snapshot]], frozen=True):
    """Newest first."""

    host: str | None = None


class RemoveSnapshot(Call[Snapshot], frozen=True):
    snapshot: str


class RunFromSnapshot(Call[Run], frozen=True):
    """Runs in a new sandbox made from the latest snapshot, takes the next one, and removes the sandbox.

    Replies at once. The run has the sandbox's id, and when it has ended, the snapshot's.
    """

    spec: RunSpec  # its target is ignored
    sandbox: SandboxSpec = SandboxSpec()
    fresh: bool = False  # start from the image, whatever snapshots there are
    launch: Launch = Launch()
