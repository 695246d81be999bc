"""A run: what is asked for, and the record of it."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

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
    """What a run may have to do without. docs/guarantees.md explains each."""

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
