"""The public Python API. What `runwatch.__all__` names is only ever added to; docs/python.md describes it."""

from runwatch.core.client.api.async_client import (
    AsyncClient,
    AsyncRunHandle,
    AsyncSandboxHandle,
    AsyncTargetHandle,
)
from runwatch.core.client.api.client import Client, RunHandle, SandboxHandle, TargetHandle
from runwatch.core.client.api.options import RunOptions, SandboxOptions
from runwatch.core.client.api.results import OutputIncomplete, Result, RunFailed, StillRunning
from runwatch.core.model.errors import (
    Conflict,
    HostFailed,
    HostUnreachable,
    InvalidInput,
    InvalidSettings,
    NeedsSignIn,
    NotAllowed,
    NotAuthenticated,
    NotFound,
    RunwatchError,
    StorageFailed,
    SupervisorUnavailable,
    TooLarge,
    TooMany,
    UnknownHostKey,
    Unsupported,
)
from runwatch.core.model.files import Copied, FileEntry, FileKind, Folder
from runwatch.core.model.hosts import Target, TargetState
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.previews import Preview
from runwatch.core.model.runs import Guarantee, Run, Status
from runwatch.core.model.sandboxes import Health, Sandbox, SandboxState, Snapshot, Volume

__all__ = [
    "AsyncClient",
    "AsyncRunHandle",
    "AsyncSandboxHandle",
    "AsyncTargetHandle",
    "Client",
    "Conflict",
    "Copied",
    "Event",
    "FileEntry",
    "FileKind",
    "Folder",
    "Guarantee",
    "Health",
    "HostFailed",
    "HostUnreachable",
    "InvalidInput",
    "InvalidSettings",
    "NeedsSignIn",
    "NotAllowed",
    "NotAuthenticated",
    "NotFound",
    "OutputIncomplete",
    "Preview",
    "Result",
    "Run",
    "RunFailed",
    "RunHandle",
    "RunOptions",
    "RunwatchError",
    "Sandbox",
    "SandboxHandle",
    "SandboxOptions",
    "SandboxState",
    "Snapshot",
    "Status",
    "StillRunning",
    "StorageFailed",
    "Stream",
    "SupervisorUnavailable",
    "Target",
    "TargetHandle",
    "TargetState",
    "TooLarge",
    "TooMany",
    "UnknownHostKey",
    "Unsupported",
    "Volume",
]
