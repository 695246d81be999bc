"""A run's recovery state: what a later supervisor needs to find the run again and carry on with it.

A run moves through these states, and each is stored before anything that depends on it is done:

1. Waiting for approval, if `approval` is set and the record's status is `waiting`.
2. Queued, while `execution` is None. Nothing has been sent to the target, so it is safe to start or drop it.
3. Dispatched, once `execution` is set. The command may have started, and the kind of `Execution` says how to
   find it again.
4. Stopping, once `stop` is set. A stop can also be requested in either of the first two states.
5. Clearing up, once `outcome` is set. The command has ended, but its sandbox is still to be dealt with.

All of it is stored as one flat JSON object in the column `placement`, which SQL reads too. So the stored
names of the fields never change, no two parts share one, and defaults are left out.
"""

from datetime import datetime, timedelta
from enum import Enum, StrEnum, auto
from typing import Any

import msgspec
from msgspec import Struct, field

from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.runs import Status


class _Part(Struct, frozen=True, omit_defaults=True):
    """A group of the stored object's keys."""


class Location(_Part, frozen=True):
    """Where the run is to be carried out."""

    host: str
    endpoint: Endpoint
    target_id: str  # empty until the sandbox exists, if one is made for the run
    project: str | None = None  # the target's Compose project, which a workspace's glob may match
    owns_sandbox: bool = field(default=False, name="staged")


class ClientProcess(_Part, frozen=True):
    """The process that started the run, if it is to read the output, write the stdin or unmask secrets."""

    identity: str | None = field(default=None, name="client")
    attached: bool = False  # it also reads the output that the log does not keep


class Variables(_Part, frozen=True):
    """What the run's sandbox adds to its environment, and who may see which value."""

    env: dict[str, str] = {}
    secret_names: tuple[str, ...] = ()
    proxies: dict[str, str] = {}  # no user gave these, so they need neither approval nor masking
    own_secrets: tuple[str, ...] = ()  # the secrets, of the run or its sandbox, that the run's user gave
    masked_env: tuple[str, ...] = ()  # the names in `env` that are masked, because another user gave them


class ApprovalRequest(_Part, frozen=True):
    """The run needs, or needed, an admin's approval."""

    expires_at: datetime = field(name="approval_due")
    stdin_complete: bool = field(default=False, name="input_sealed")  # stdin is approved with the command
    denial: str | None = None  # why it was denied


class _Execution(_Part, frozen=True, tag_field="mode"):
    incarnation: str | None = None  # identifies this start of the target, so that a restart shows
    leader: int | None = None  # the command's process id in the target, once it has started
    leader_birth: str | None = None  # tells that process from a later one with the same id


class RunnerExecution(_Execution, frozen=True, tag="runner"):
    """A runner holds the command, its deadlines and its output. This is the usual case."""

    address: str = field(default="", name="runner")


class ShellExecution(_Execution, frozen=True, tag="direct_shell"):
    """There is no runner. A shell script in the target can find and stop the command."""


class ProcessGroupExecution(_Execution, frozen=True, tag="direct_group"):
    """There is no runner. The command is on this machine, so the supervisor can signal its process group."""


class PlainExecution(_Execution, frozen=True, tag="direct"):
    """The target has neither a runner nor a shell, so nothing can find or stop the command."""


class JournalExecution(_Execution, frozen=True, tag="journal"):
    """The command was started under the shell journal of database format 2."""

    folder_name: str = field(default="", name="journal")
    mark: str = ""  # the text that ends each stream in the journal


Execution = RunnerExecution | ShellExecution | ProcessGroupExecution | PlainExecution | JournalExecution


class StopCause(StrEnum):
    """Why a run is being stopped."""

    CANCEL = "cancel"
    TIMEOUT = "timeout"
    IDLE = "idle"  # the idle timeout
    INPUT = "input"  # its stdin was cut off


class StopRequest(_Part, frozen=True):
    """The first request to stop the run. Later ones do not replace it."""

    cause: StopCause = field(name="stop_cause")
    reason: str = field(default="", name="stop_reason")


class StdinProgress(Enum):
    """How much of its stdin the command may have been given."""

    NOTHING = auto()
    PART = auto()
    ALL = auto()  # or the command has closed it


class Staleness(StrEnum):
    """Why a run that a supervisor found queued must not start."""

    RESTORED = "restored"  # the state folder is a copy, and the original may have run it
    OUTAGE = "outage"  # no supervisor ran for a long time


class Outcome(Struct, frozen=True):
    """The stored form of a command's ending, for while its sandbox is being snapshotted or removed."""

    status: Status
    reason: str | None
    exit_code: int | None
    time: datetime | None
    elapsed: timedelta | None


class RunState(Struct, frozen=True, kw_only=True):
    """The whole recovery state of one run. The module's docstring gives the order of its changes."""

    # These are settled when the run is submitted.
    location: Location
    client: ClientProcess = ClientProcess()
    variables: Variables = field(default_factory=Variables)
    parallel: int | None = None  # how many runs of its batch may go at once

    # These record its progress.
    approval: ApprovalRequest | None = None
    stale: Staleness | None = None
    execution: Execution | None = None
    stdin: StdinProgress = StdinProgress.NOTHING
    stop: StopRequest | None = None
    outcome: Outcome | None = None


class _OtherKeys(_Part, frozen=True):
    """The stored keys that belong to no part of `RunState`."""

    parallel: int | None = None
    stale: Staleness | None = None
    outcome: Outcome | None = None
    input_begun: bool = False
    input_ended: bool = False


def encode_state(state: RunState) -> str:
    """Return the state as the flat JSON object that is stored."""
    begun, ended = state.stdin is StdinProgress.PART, state.stdin is StdinProgress.ALL
    other = _OtherKeys(state.parallel, state.stale, state.outcome, begun, ended)
    stored: dict[str, Any] = {}
    for part in (state.location, state.client, state.variables, state.approval, state.execution, state.stop):
        if part is not None:
            stored |= msgspec.to_builtins(part)
    return msgspec.json.encode(stored | msgspec.to_builtins(other)).decode()


def decode_state(text: str) -> RunState:
    """Return the state that a stored JSON object holds."""
    stored = msgspec.json.decode(text)

    def part_with(key: str, kind: Any) -> Any:
        return msgspec.convert(stored, kind) if stored.get(key) else None

    other = msgspec.convert(stored, _OtherKeys)
    stdin = StdinProgress.PART if other.input_begun else StdinProgress.NOTHING
    return RunState(
        location=msgspec.convert(stored, Location),
        client=msgspec.convert(stored, ClientProcess),
        variables=msgspec.convert(stored, Variables),
        parallel=other.parallel,
        approval=part_with("approval_due", ApprovalRequest),
        stale=other.stale,
        execution=part_with("mode", Execution),
        stdin=StdinProgress.ALL if other.input_ended else stdin,
        stop=part_with("stop_cause", StopRequest),
        outcome=other.outcome,
    )
