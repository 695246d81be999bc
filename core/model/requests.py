"""One typed request for each operation. A `Call` has one reply; a `Feed` has a stream of them.

Wherever a request names a run, `run` is an id, a unique prefix of one, or `last`.
"""

from datetime import datetime
from typing import Any, ClassVar, Generic, TypeVar

from msgspec import Struct

from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.hosts import Endpoint, HostInfo, HostListing
from runwatch.core.model.output import Event, LinePage, Stream
from runwatch.core.model.runs import Run, RunSpec, Status
from runwatch.core.model.settings import Settings

Reply = TypeVar("Reply")


class Request(Struct, frozen=True, tag=True, omit_defaults=True, forbid_unknown_fields=True):
    repeatable: ClassVar[bool] = True  # safe to send again when the reply never came


class Call(Request, Generic[Reply], frozen=True):
    pass


class Feed(Request, Generic[Reply], frozen=True):
    def resumed(self, last: Reply) -> "Feed[Reply]":
        """The request that carries on after `last`, should the supervisor restart."""
        return self


def reply_type(request: type[Request]) -> Any:
    return request.__orig_bases__[0].__args__[0]  # type: ignore[attr-defined]


class Launch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What belongs to one start of a command, and is never kept for a rerun."""

    secrets: dict[str, str] = {}  # a value for each of the spec's secret_names
    key: str | None = None
    attach: bool = False  # the caller is about to send FollowRun(attach=True)


class StartRun(Call[Run], frozen=True):
    """Replies once the run is recorded, before it starts."""

    spec: RunSpec
    launch: Launch = Launch()
    rerun_of: str | None = None


class GetRun(Call[Run], frozen=True):
    run: str


class GetSpec(Call[RunSpec], frozen=True):
    """The run's spec, with its target resolved: start it again to rerun."""

    run: str


class ListRuns(Call[list[Run]], frozen=True):
    """Newest first."""

    statuses: tuple[Status, ...] = ()
    target: str | None = None  # HOST/NAME or NAME; either may be a glob
    since: datetime | None = None
    limit: int = 50
    before: str | None = None  # a run's id: the page after it


class WaitRun(Call[Run], frozen=True):
    run: str
    until_started: bool = False  # or until it has to queue behind other runs


class CancelRun(Call[Run], frozen=True):
    """Replies at once, with `stopping` set. A finished run is returned as it is."""

    run: str
    reason: str | None = None
    abandon: bool = False  # end it as lost, where it can't be reached or can't be stopped


class WriteInput(Call[bool], frozen=True):
    """Replies once the target has the bytes: false if the command takes no more.

    The run is stopped if the connection that writes goes away for good before `end`.
    """

    run: str
    offset: int
    data: bytes = b""
    end: bool = False


class Progress(Struct, frozen=True):
    events: list[Event]
    run: Run | None = None  # first, last, and whenever its status, reason or connection changes


class FollowRun(Feed[Progress], frozen=True):
    run: str
    after: int = -1
    tail: int | None = None  # only the last lines; the first event may be cut to fit
    follow: bool = True
    attach: bool = False  # also get what the log does not keep, slowing the run if need be

    def resumed(self, last: Progress) -> "FollowRun":
        run = last.run.id if last.run else self.run
        logged = [event.seq for event in last.events if event.seq >= 0]
        if logged:
            return FollowRun(run, logged[-1], None, self.follow, self.attach)
        return FollowRun(run, self.after, self.tail, self.follow, self.attach)


class ReadLines(Call[LinePage], frozen=True):
    run: str
    start: int  # negative: from the end
    count: int
    stream: Stream | None = None  # that stream alone, with line numbers of its own


class WatchRuns(Feed[list[Run]], frozen=True):
    """Every unfinished run and the `limit` newest; then, in batches, each run that changes or prints."""

    limit: int = 200


class ListTargets(Feed[HostListing], frozen=True):
    """One listing for each host, as soon as it answers or fails."""

    host: str | None = None


class ListHosts(Call[list[HostInfo]], frozen=True):
    """Contacts none of them."""


class CheckHosts(Feed[HostInfo], frozen=True):
    host: str | None = None


class AddHost(Call[HostInfo], frozen=True):
    """Checks the connection, then saves. Raises UnknownHostKey for the client to ask about."""

    repeatable = False
    name: str
    endpoint: Endpoint


class RemoveHost(Call[None], frozen=True):
    repeatable = False
    name: str


class ListAudit(Call[list[AuditEntry]], frozen=True):
    """Newest first."""

    principal: str | None = None
    target: str | None = None
    action: str | None = None  # may be a glob
    outcome: str | None = None
    run: str | None = None
    since: datetime | None = None
    limit: int = 50
    before: int | None = None  # a seq: the page after it


class Pruned(Struct, frozen=True):
    runs: int
    bytes: int


class Prune(Call[Pruned], frozen=True):
    """Deletes finished runs' logs, oldest first. With nothing named, applies the settings' retention."""

    runs: tuple[str, ...] = ()
    older_than_ms: int | None = None
    max_size: int | None = None
    everything: bool = False
    dry_run: bool = False


class GetSettings(Call[Settings], frozen=True):
    pass


class SupervisorStatus(Struct, frozen=True):
    pid: int
    version: str
    started_at: datetime
    state_dir: str
    config_file: str
    unfinished_runs: int
    clients: int


class GetStatus(Call[SupervisorStatus], frozen=True):
    pass


class StopSupervisor(Call[None], frozen=True):
    """Runs go on, and the next supervisor recovers them."""

    repeatable = False
