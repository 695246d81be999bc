"""Sandboxes and their snapshots: their options, their records, and the requests about them.

In a request, `sandbox` is a sandbox's id, its name or HOST/NAME.
"""

import posixpath
import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Struct

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.options import CPUS, DURATION, SIZE_LIMIT, TEXT, Kind, Option
from runwatch.core.model.request import Call, Feed
from runwatch.core.model.runs import Launch, Run, RunSpec, SecretNames, Variables

WORKDIR = "/sandbox"
SANDBOX_ID = re.compile(r"sb-[0-9a-f]{12}")
SANDBOX_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}")


class Network(StrEnum):
    """What a sandbox's network may reach. The members are in order, from the narrowest."""

    NONE = "none"
    PUBLIC = "public"  # public addresses, DNS and its workspace's other sandboxes
    OPEN = "open"  # whatever its host reaches

    @classmethod
    def parse(cls, text: str) -> "Network":
        if text not in tuple(cls):
            raise InvalidInput(
                f"{text[:40]!r} is not a network; give 'open', 'public' or 'none'", field="network"
            )
        return cls(text)

    @classmethod
    def of(cls, network: bool, public_only: bool) -> "Network":
        """Return the network that a record's fields `network` and `public_only` stand for."""
        return (cls.PUBLIC if public_only else cls.OPEN) if network else cls.NONE

    def narrowed_to(self, other: "Network") -> "Network":
        """Return the narrower of the two networks."""
        return min(self, other, key=list(Network).index)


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
        """Whether the sandbox no longer exists, or never did."""
        return self in (SandboxState.EXPIRED, SandboxState.REMOVED, SandboxState.FAILED)


class Health(StrEnum):
    """Whether a sandbox can run a command."""

    HEALTHY = "healthy"  # a command has just answered
    UNHEALTHY = "unhealthy"
    UNKNOWN = "unknown"  # not asked, as in a list


class Volume(Struct, frozen=True):
    """A named volume or a path of the host, and where a sandbox mounts it."""

    source: str  # a volume's name, or an absolute path on the host
    path: str
    read_only: bool = False

    @classmethod
    def parse(cls, text: str) -> "Volume":
        """Read SOURCE:PATH, which may be followed by :ro or :rw."""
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


NETWORK = Kind(parse=Network.parse, choices=("open", "public", "none"))
VOLUMES = Kind("SOURCE:PATH[:ro]", Volume.parse, repeats=True)


class SandboxSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a new sandbox is to be like. Whatever is left out comes from the settings.

    To add an option to every front end, add a field with an `Option` and a default here, and its keyword to
    the type `runwatch.SandboxOptions`.
    """

    name: Annotated[
        str | None,
        Option(TEXT, "Name", "Name it with letters, digits and hyphens; by default a name is made up."),
    ] = None
    host: Annotated[
        str | None,
        Option(
            TEXT,
            "Host",
            "Create it on this host (default: the workspace's, or docker, or else local).",
            metavar="HOST",
            completes="hosts",
        ),
    ] = None
    snapshot: Annotated[
        str | None,
        Option(
            TEXT,
            "From",
            "Start from this snapshot, or `latest`.",
            flags="--from",
            metavar="SNAPSHOT",
            completes="snapshots",
        ),
    ] = None
    image: Annotated[
        str | None,
        Option(
            TEXT,
            "Image",
            "Start from this image (default: the workspace's, or python:3.12).",
            metavar="IMAGE",
        ),
    ] = None
    ttl_ms: Annotated[int | None, Option(DURATION, "Lifetime", "Remove it after this long (default 1h).")] = (
        None
    )
    flavor: Annotated[
        str | None, Option(TEXT, "Flavor", "Take the limits of a flavor in the settings.", metavar="NAME")
    ] = None
    cpus: Annotated[float | None, Option(CPUS, "CPUs", "Use at most this many CPUs.", example="0.5")] = None
    memory_bytes: Annotated[
        int | None,
        Option(SIZE_LIMIT, "Memory", "Use at most this much memory.", name="memory", example="2GiB"),
    ] = None
    network: Annotated[
        Network | bool | None,  # true is the widest that the caller may have, and false is none
        Option(
            NETWORK,
            "Network",
            "`public` reaches no private address, and `none` nothing. The default is open, or the"
            " workspace's, and no more than a snapshot's sandbox had.",
        ),
    ] = None
    volumes: Annotated[
        tuple[Volume, ...],
        Option(
            VOLUMES,
            "Volumes",
            "Mount a named volume or, as the owner, a path of the host.",
            flags="-v --volume",
        ),
    ] = ()
    env: Variables = {}
    secret_names: SecretNames = ()


class Sandbox(Struct, frozen=True, kw_only=True):
    """The record of a sandbox."""

    id: str
    name: str
    host: str
    target: str  # HOST/NAME
    state: SandboxState
    health: Health = Health.UNKNOWN
    reason: str | None = None  # a sentence, where the state or the health needs one
    image: str | None = None  # for one made from a snapshot, the image under the first of its ancestors
    snapshot: str | None = None
    principal: str
    workspace: str | None = None
    created_at: datetime
    expires_at: datetime
    max_expires_at: datetime  # neither an extension nor a run keeps it longer than this
    age_ms: int = 0
    time_left_ms: int = 0  # 0 while only a run keeps it
    flavor: str | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    processes: int | None = None  # the most that it may have at once
    network: bool = True
    public_only: bool = False  # its network reaches no private address
    exempt: tuple[str, ...] = ()  # the private addresses that it may reach all the same
    network_name: str | None = None  # its workspace's own network in the engine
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
    """Return the NAME in a sandbox's HOST/NAME.

    No sandbox's own name has a dot, so each workspace has all the names to itself.
    """
    return f"{name}.{workspace}" if workspace else name


class PullProgress(Struct, frozen=True):
    """How far the pull of an image has come."""

    image: str
    done_bytes: int
    total_bytes: int  # grows as the sizes of layers become known; 0 at first


class Snapshot(Struct, frozen=True, kw_only=True):
    """The record of a saved copy of a sandbox's files."""

    id: str
    host: str
    sandbox: str  # the name of the sandbox that it was taken of
    sandbox_id: str
    image: str | None = None  # the image under the first of its ancestors
    parent: str | None = None  # the snapshot that its sandbox was made from
    run_id: str | None = None  # the run after which an automatic one was taken
    automatic: bool = False
    expires_at: datetime | None = None  # set if it saved an expired sandbox's work; never `latest` then
    principal: str
    workspace: str | None = None
    created_at: datetime
    size_bytes: int = 0  # including the image under it
    network_mode: Network = Network.OPEN  # its sandbox's, and the default of those made from it


class CreationProgress(Struct, frozen=True):
    """A sandbox that is being created, and any pull that it waits for."""

    sandbox: Sandbox
    pull: PullProgress | None = None


class CreateSandbox(Feed[CreationProgress], frozen=True):
    """Create a sandbox. The replies are its record, any progress of a pull, and the running sandbox.

    Creation goes on if the caller leaves; RemoveSandbox calls it off. An error's `field` names the option.
    """

    spec: SandboxSpec
    launch: Launch = Launch()


class SandboxList(Struct, frozen=True):
    """The live sandboxes, and the hosts that could not be asked for theirs."""

    sandboxes: list[Sandbox]  # oldest first
    unreached: dict[str, str] = {}  # each such host, with the reason


class ListSandboxes(Call[SandboxList], frozen=True):
    """List the live sandboxes, including those that another machine made on the same hosts."""

    host: str | None = None


class WatchSandboxes(Feed[list[Sandbox]], frozen=True):
    """Get the live sandboxes, and again at each change other than the passing of time."""


class GetSandbox(Call[Sandbox], frozen=True):
    """Get a sandbox's record, with its health. A command is run in it to find that out."""

    sandbox: str


class ExtendSandbox(Call[Sandbox], frozen=True):
    """Put off a sandbox's expiry."""

    repeatable = False
    sandbox: str
    by_ms: int | None = None  # None: the default lifetime, or as much of that as the maximum allows


class RemoveSandbox(Call[Sandbox], frozen=True):
    """Cancel a sandbox's runs and remove it. The reply comes once it is gone."""

    sandbox: str


class TakeSnapshot(Call[Snapshot], frozen=True):
    """Save a sandbox's files as a snapshot."""

    repeatable = False
    sandbox: str


class ListSnapshots(Call[list[Snapshot]], frozen=True):
    """List the snapshots, newest first."""

    host: str | None = None


class RemoveSnapshot(Call[Snapshot], frozen=True):
    """Remove a snapshot, named by its id or a unique prefix of one."""

    snapshot: str


class RunFromSnapshot(Call[Run], frozen=True):
    """Run a command in a new sandbox made from the latest snapshot, take the next, and remove the sandbox.

    The reply comes at once. The run has the sandbox's id and, when it has ended, the snapshot's.
    """

    spec: RunSpec  # its target is ignored
    sandbox: SandboxSpec = SandboxSpec()
    fresh: bool = False  # start from the image, whatever snapshots there are
    launch: Launch = Launch()
