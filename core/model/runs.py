"""A run: its options, its record, and the requests about it."""

from bisect import bisect_left
from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.model.output import Event
from runwatch.core.model.request import Call, Feed

DEFAULT_GRACE_MS = 5000
MASK = b"***"  # stands for a secret in output
LOGIN_SHELL = ("sh", "-lc")


class Status(StrEnum):
    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    DENIED = "denied"
    NOT_STARTED = "not_started"
    LOST = "lost"

    @property
    def finished(self) -> bool:
        return self not in (Status.WAITING, Status.QUEUED, Status.RUNNING)


class Guarantee(StrEnum):
    """What a run may have to do without. docs/compatibility.md explains each."""

    RECOVERY = "recovery"
    STOP = "stop"
    STOP_DETACHED = "stop_detached"
    STDIN_END = "stdin_end"
    ISOLATION = "isolation"
    OFFLINE_LIMITS = "offline_limits"
    SEPARATE_STREAMS = "separate_streams"
    EXACT_BYTES = "exact_bytes"


class RunOrder(StrEnum):
    """Runs that tie come newest first."""

    NEWEST = "newest"
    LONGEST = "longest"  # unfinished ones first
    STATUS = "status"
    TARGET = "target"
    COMMAND = "command"


class RunSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Everything needed to run a command again, apart from its stdin and its secrets' values."""

    target: str
    command: tuple[str, ...]  # shell text is ("sh", "-c", TEXT)
    service: str | None = None
    user: str | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    missing_env: tuple[str, ...] = ()  # variables whose values are another's, or were deleted
    secret_names: tuple[str, ...] = ()
    stdin: bool = False  # the caller sends it with WriteInput
    timeout_ms: int | None = None
    idle_timeout_ms: int | None = None
    grace_ms: int = DEFAULT_GRACE_MS
    max_bytes: int | None = None
    no_log: bool = False
    tty: bool = False
    bridge: bool = False  # it can call tools that run outside its target
    keep_path: bool = False  # for (*LOGIN_SHELL, TEXT): the target's PATH outlasts the shell's profile

    def without_values(self) -> "RunSpec":
        """Returns the spec with only its variables' names. It can't start until they have values again."""
        return replace(self, env={}, missing_env=(*self.missing_env, *self.env))

    def with_values(self, env: dict[str, str]) -> "RunSpec":
        """Returns the spec with these variables added, or given new values."""
        missing = tuple(name for name in self.missing_env if name not in env)
        return replace(self, env=self.env | env, missing_env=missing)


class Run(Struct, frozen=True, kw_only=True):
    id: str
    target: str
    command: tuple[str, ...]
    status: Status
    exit_code: int | None = None  # for not_started: 127 if the program was not found, else null
    reason: str | None = None
    principal: str
    workspace: str | None = None
    approved_by: str | None = None
    approval_reason: str | None = None
    batch: str | None = None
    sandbox: str | None = None  # its id, where the target is one
    snapshot: str | None = None  # the one taken after it
    user: str | None = None
    workdir: str | None = None
    env_names: tuple[str, ...] = ()
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    duration_ms: int | None = None
    timeout_ms: int | None = None
    idle_timeout_ms: int | None = None
    connected: bool = True
    stopping: bool = False  # a stop was asked for, and is not yet confirmed
    truncated: bool = False  # the log holds less than the command wrote, because of a cap
    pruned: bool = False  # the log was deleted
    missing_guarantees: tuple[Guarantee, ...] = ()
    no_runner: str | None = None  # why it ran without the runner, and the remedy
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    stdout_masks: int = 0  # how many times a secret in its stdout was replaced by ***
    missing_bytes: int = 0  # output that reached nobody, and that nobody asked to cut
    unknown_gap: bool = False  # how much is missing is not known, and `missing_bytes` is just a floor
    last_seq: int = -1
    last_output_at: datetime | None = None


class Launch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What belongs to one start of a command, and is never kept for a rerun."""

    secrets: dict[str, str] = {}  # a value for each of the spec's secret_names
    key: str | None = None
    input_digest: str | None = None  # of stdin, where that is known: the key then stands for it too
    attach: bool = False  # the caller is about to send FollowRun(attach=True)


class StartRun(Call[Run], frozen=True):
    """Replies once the run is recorded, before it starts."""

    spec: RunSpec
    launch: Launch = Launch()
    rerun_of: str | None = None


class GetRun(Call[Run], frozen=True):
    run: str


class GetSpec(Call[RunSpec], frozen=True):
    """The run's spec, with its target resolved: start it again to rerun.

    Only whoever started the run gets its variables' values.
    """

    run: str


class ListRuns(Call[list[Run]], frozen=True):
    statuses: tuple[Status, ...] = ()
    target: str | None = None  # HOST/NAME or NAME; either may be a glob
    since: datetime | None = None
    limit: int = 50
    before: str | None = None  # a run's id: the page after it
    principal: str | None = None
    batch: str | None = None
    text: str | None = None  # each of its words is in the command, the target, the id or the reason
    order: RunOrder = RunOrder.NEWEST
    reverse: bool = False
    skip: int = 0  # pages in any order


class WaitRun(Call[Run], frozen=True):
    run: str
    until_started: bool = False  # or until it has to queue behind other runs


class CancelRun(Call[Run], frozen=True):
    """Replies at once, with `stopping` set. A finished run is returned as it is."""

    run: str
    reason: str | None = None
    abandon: bool = False  # end it as lost, where it can't be reached or can't be stopped


class Unconfirmed(Struct, frozen=True):
    """The reply to pipelined input that the command does not have yet."""

    confirmed: int  # the writer keeps what lies from here on
    resume_at: int  # where it goes on: before the end of its data, if a restart has lost some


class WriteInput(Call[bool | Unconfirmed], frozen=True):
    """Replies true once the command has the bytes, or false if it takes no more.

    The run is stopped if the connection that writes goes away for good before `end`.
    """

    run: str
    offset: int
    data: bytes = b""
    end: bool = False
    pipelined: bool = False  # it may be answered sooner, with Unconfirmed


class WatchRuns(Feed[list[Run]], frozen=True):
    """Every unfinished run and the `limit` newest; then, in batches, each run that changes or prints."""

    limit: int = 200


class Masks(Struct, frozen=True):
    """The masks in a stretch of stdout that stand for the reader's own secrets."""

    places: list[tuple[int, int]]  # in order: an offset in stdout, and a key of `values`
    values: dict[int, bytes]

    def restore(self, data: bytes | memoryview, offset: int) -> tuple[bytes, int]:
        """Returns stdout's `data` from that offset as the command wrote it, and how many masks it had."""
        last = offset + len(data) - len(MASK)
        places = self.places[bisect_left(self.places, (offset,)) : bisect_left(self.places, (last + 1,))]
        parts: list[bytes | memoryview] = []
        start = 0
        for at, key in places:
            parts += (data[start : at - offset], self.values[key])
            start = at - offset + len(MASK)
        return b"".join([*parts, data[start:]]), len(places)


class RunProgress(Struct, frozen=True):
    events: list[Event]
    run: Run | None = None  # first, last, and whenever its status, reason or connection changes
    masks: Masks | None = None  # those in `events`, for a reader that asked to `unmask`


class FollowRun(Feed[RunProgress], frozen=True):
    run: str
    after: int = -1
    tail: int | None = None  # only the last lines; the first event may be cut to fit
    follow: bool = True
    attach: bool = False  # also get what the log does not keep, slowing the run if need be
    unmask: dict[str, str] | None = None  # asks for `masks`; it has the secrets that the reader launched with

    def resumed(self, last: RunProgress) -> "FollowRun":
        run = last.run.id if last.run else self.run
        logged = [event.seq for event in last.events if event.seq >= 0]
        if logged:
            return FollowRun(run, logged[-1], None, self.follow, self.attach, self.unmask)
        return FollowRun(run, self.after, self.tail, self.follow, self.attach, self.unmask)


class PruneResult(Struct, frozen=True):
    runs: int
    bytes: int
    variables: int = 0  # how many of the runs had any
    pending: bool = False  # the logs are gone, but the database is still to be cleared


class Prune(Call[PruneResult], frozen=True):
    """Deletes finished runs' logs and variables, oldest first. With nothing named, applies the retention."""

    runs: tuple[str, ...] = ()
    older_than_ms: int | None = None
    max_size: int | None = None
    everything: bool = False
    dry_run: bool = False


class Forget(Call[PruneResult], frozen=True):
    """Deletes finished runs' output, variables and input. Their records and audit entries stay."""

    runs: tuple[str, ...]


class DiskUsage(Struct, frozen=True):
    logs: int  # how many runs have one
    log_bytes: int
    free_bytes: int


class GetDiskUsage(Call[DiskUsage], frozen=True):
    """What the runs' logs take, those of unfinished runs included."""
