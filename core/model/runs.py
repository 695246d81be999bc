"""A run: its options, its record, and the requests about it.

In a request, `run` is a run's id, a unique prefix of one, or `last`.
"""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.model.options import (
    DURATION,
    SECRETS,
    SIZE_LIMIT,
    STDIN,
    SWITCH,
    TEXT,
    TIME_LIMIT,
    VARIABLES,
    Option,
)
from runwatch.core.model.output import Event
from runwatch.core.model.request import Call, Feed

DEFAULT_GRACE_MS = 5000
MASK = b"***"  # stands for a secret in output
LOGIN_SHELL = ("sh", "-lc")


class Status(StrEnum):
    """Where a run stands. It is waiting for approval, queued or running until it has one of the others."""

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
    """A promise that a run may have to do without. docs/compatibility.md explains each."""

    RECOVERY = "recovery"
    STOP = "stop"
    STOP_DETACHED = "stop_detached"
    STDIN_END = "stdin_end"
    ISOLATION = "isolation"
    OFFLINE_LIMITS = "offline_limits"
    SEPARATE_STREAMS = "separate_streams"
    EXACT_BYTES = "exact_bytes"


class RunOrder(StrEnum):
    """The order of a list of runs. Runs that tie come newest first."""

    NEWEST = "newest"
    LONGEST = "longest"  # unfinished ones first
    STATUS = "status"
    TARGET = "target"
    COMMAND = "command"


# A sandbox has these two options as well.
Variables = Annotated[
    dict[str, str],
    Option(
        VARIABLES, "Environment", "Set a variable.", flags="-e --env", hint="NAME=VALUE OTHER='two words'"
    ),
]
SecretNames = Annotated[
    tuple[str, ...],
    Option(
        SECRETS,
        "Secrets",
        "Pass on a secret by its name. Its value is masked in the output.",
        name="secrets",
        flags="--secret",
        hint="your variables' names",
    ),
]


class RunSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Everything needed to run a command again, apart from its stdin and its secrets' values.

    To add an option to every front end, add a field with an `Option` and a default here, and its keyword to
    the type `runwatch.RunOptions`. A field's name is stored with each run, so it can't be changed later.
    """

    target: str
    command: tuple[str, ...]  # a program and its arguments; for shell text, see `shell_command`
    stdin: Annotated[
        bool,
        Option(
            STDIN,
            "Stdin",
            "Send stdin to the command.",
            flags="-i --stdin --interactive",
            hint="none; or text",
        ),
    ] = False
    tty: Annotated[
        bool,
        Option(
            SWITCH,
            "Terminal",
            "Give it a terminal: all output goes to stdout. To work interactively, use `runwatch shell`.",
            flags="-t --tty",
        ),
    ] = False
    user: Annotated[
        str | None,
        Option(
            TEXT,
            "User",
            "Run as this user: NAME or UID[:GID].",
            flags="-u --user",
            metavar="USER",
            hint="the target's own",
        ),
    ] = None
    workdir: Annotated[
        str | None,
        Option(
            TEXT,
            "Directory",
            "Run in this directory of the target.",
            flags="-w --workdir",
            metavar="DIR",
            hint="the target's own",
        ),
    ] = None
    env: Variables = {}
    secret_names: SecretNames = ()
    service: Annotated[
        str | None,
        Option(
            TEXT,
            "Service",
            "The service of a Compose project, or the container of a pod.",
            flags="--service --container",
            metavar="NAME",
            hint="of a project or a pod",
            completes="services",
        ),
    ] = None
    timeout_ms: Annotated[
        int | None,
        Option(
            TIME_LIMIT,
            "Timeout",
            "Stop it after this long.",
            example="90 or 1h30m",
            hint="none; or 90, 10m, 1h30m",
        ),
    ] = None
    idle_timeout_ms: Annotated[
        int | None, Option(TIME_LIMIT, "Idle timeout", "Stop it after this long with no output.")
    ] = None
    grace_ms: Annotated[
        int, Option(DURATION, "Grace", "When stopping it, wait this long between TERM and KILL.")
    ] = DEFAULT_GRACE_MS
    max_bytes: Annotated[
        int | None,
        Option(
            SIZE_LIMIT,
            "Max bytes",
            "Keep only the start and end of the output, up to this size.",
            example="5MB",
        ),
    ] = None
    no_log: Annotated[bool, Option(SWITCH, "No log", "Keep no log of the output.")] = False
    bridge: Annotated[
        bool, Option(SWITCH, "Bridge", "Give it an MCP server with the tools that the settings grant.")
    ] = False

    # These are set by runwatch itself, and so are not options.
    missing_env: tuple[str, ...] = ()  # variables whose values are another user's, or were deleted
    keep_path: bool = False  # for (*LOGIN_SHELL, TEXT): the target's PATH outlasts the shell's profile

    def without_values(self) -> "RunSpec":
        """Return the spec with only its variables' names. It can't start until they have values again."""
        return replace(self, env={}, missing_env=(*self.missing_env, *self.env))

    def with_values(self, env: dict[str, str]) -> "RunSpec":
        """Return the spec with these variables added, or given new values."""
        missing = tuple(name for name in self.missing_env if name not in env)
        return replace(self, env=self.env | env, missing_env=missing)


class Run(Struct, frozen=True, kw_only=True):
    """The record of a run."""

    id: str
    target: str
    command: tuple[str, ...]
    status: Status
    exit_code: int | None = None  # for not_started: 127 if the program was not found, else null
    reason: str | None = None
    principal: str  # the user who started it
    workspace: str | None = None
    approved_by: str | None = None
    approval_reason: str | None = None
    batch: str | None = None
    sandbox: str | None = None  # its id, where the target is one
    snapshot: str | None = None  # the snapshot that was taken after it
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
    """What belongs to one start of a command only, and is never stored for a rerun."""

    secrets: dict[str, str] = {}  # a value for each of the spec's secret_names
    key: str | None = None  # a second start with the same key returns the first run
    input_digest: str | None = None  # of stdin, where that is known: the key then stands for it too
    attach: bool = False  # the caller is about to send FollowRun(attach=True)


class StartRun(Call[Run], frozen=True):
    """Start a run. The reply comes once the run is recorded, before its command starts."""

    spec: RunSpec
    launch: Launch = Launch()
    rerun_of: str | None = None  # a run's id, for the audit trail


class GetRun(Call[Run], frozen=True):
    """Get a run's record."""

    run: str


class GetSpec(Call[RunSpec], frozen=True):
    """Get a run's spec, with its target resolved. A rerun starts that spec again.

    Only the user who started the run gets its variables' values.
    """

    run: str


class ListRuns(Call[list[Run]], frozen=True):
    """List the runs that match every filter that is given."""

    statuses: tuple[Status, ...] = ()
    target: str | None = None  # HOST/NAME or NAME; either may be a glob
    since: datetime | None = None
    limit: int = 50
    before: str | None = None  # a run's id: list the page that follows it
    principal: str | None = None
    batch: str | None = None
    text: str | None = None  # each of its words is in the command, the target, the id or the reason
    order: RunOrder = RunOrder.NEWEST
    reverse: bool = False
    skip: int = 0  # how many to leave out first: this pages in any order


class WaitRun(Call[Run], frozen=True):
    """Wait until a run has ended, and get its record."""

    run: str
    until_started: bool = False  # wait only until it starts, or has to queue behind other runs


class CancelRun(Call[Run], frozen=True):
    """Ask for a run to be stopped. The reply comes at once, with `stopping` set.

    A finished run is returned as it is.
    """

    run: str
    reason: str | None = None
    abandon: bool = False  # end it as lost, where it can't be reached or can't be stopped


class Unconfirmed(Struct, frozen=True):
    """The reply to pipelined input that has not reached the command yet."""

    confirmed: int  # the writer must keep its data from this offset on
    resume_at: int  # the offset of the next write, which goes back if a restart has lost data


class WriteInput(Call[bool | Unconfirmed], frozen=True):
    """Send a piece of a run's stdin.

    The reply is true once the command has the bytes, or false if it takes no more. The run is stopped if the
    connection that writes goes away for good before `end`.
    """

    run: str
    offset: int
    data: bytes = b""
    end: bool = False
    pipelined: bool = False  # it may be answered sooner, with Unconfirmed


class WatchRuns(Feed[list[Run]], frozen=True):
    """Get every unfinished run and the `limit` newest, and then each run that changes or prints."""

    limit: int = 200


class Masks(Struct, frozen=True):
    """Where the reader's own secrets were masked in a stretch of stdout, and their values."""

    places: list[tuple[int, int]]  # in order: an offset in stdout, and a key of `values`
    values: dict[int, bytes]

    def restore(self, data: bytes | memoryview, offset: int) -> tuple[bytes, int]:
        """Put the secrets back into the stdout `data` that starts at `offset`, and count them."""
        from bisect import bisect_left  # every command loads this module, and few get here

        last = offset + len(data) - len(MASK)
        places = self.places[bisect_left(self.places, (offset,)) : bisect_left(self.places, (last + 1,))]
        parts: list[bytes | memoryview] = []
        start = 0
        for at, key in places:
            parts += (data[start : at - offset], self.values[key])
            start = at - offset + len(MASK)
        return b"".join([*parts, data[start:]]), len(places)


class RunProgress(Struct, frozen=True):
    """The next events of a run that is being followed."""

    events: list[Event]
    run: Run | None = None  # first, last, and whenever its status, reason or connection changes
    masks: Masks | None = None  # those in `events`, for a reader that asked to `unmask`


class FollowRun(Feed[RunProgress], frozen=True):
    """Read a run's events after the one numbered `after`, and with `follow` go on until the run ends."""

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
    """What was deleted by `Prune` or `Forget`."""

    runs: int
    bytes: int
    variables: int = 0  # how many of the runs had any
    pending: bool = False  # the logs are gone, but the database is still to be cleared


class Prune(Call[PruneResult], frozen=True):
    """Delete finished runs' logs and variables, oldest first. With no field set, apply the retention."""

    runs: tuple[str, ...] = ()
    older_than_ms: int | None = None
    max_size: int | None = None
    everything: bool = False
    dry_run: bool = False


class Forget(Call[PruneResult], frozen=True):
    """Delete finished runs' output, variables and input. Their records and audit entries stay."""

    runs: tuple[str, ...]


class DiskUsage(Struct, frozen=True):
    """The space that the logs take, and the space that is left."""

    logs: int  # how many runs have a log
    log_bytes: int
    free_bytes: int


class GetDiskUsage(Call[DiskUsage], frozen=True):
    """Get the space that the runs' logs take, including those of unfinished runs."""
