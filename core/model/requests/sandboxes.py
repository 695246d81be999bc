"""Requests about sandboxes and snapshots. `sandbox` is an id, a name or HOST/NAME."""

from msgspec import Struct

from runwatch.core.model.requests.base import Call, Feed
from runwatch.core.model.requests.runs import Launch
from runwatch.core.model.runs import Run, RunSpec
from runwatch.core.model.sandboxes import PullProgress, Sandbox, SandboxSpec, Snapshot


class Creation(Struct, frozen=True):
    sandbox: Sandbox
    pull: PullProgress | None = None


class CreateSandbox(Feed[Creation], frozen=True):
    """First the record, then any progress of a pull, and last the running sandbox.

    Creation goes on if the caller leaves; RemoveSandbox calls it off. An error's `field` names the option.
    """

    spec: SandboxSpec
    launch: Launch = Launch()


class Sandboxes(Struct, frozen=True):
    sandboxes: list[Sandbox]  # oldest first
    unreached: dict[str, str] = {}  # hosts that could have more, and why they did not answer


class ListSandboxes(Call[Sandboxes], frozen=True):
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
