"""A terminal control plane for commands in containers. For the Python API, start with `Client`."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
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
    "__version__",
]

if TYPE_CHECKING:
    from runwatch.core.client.api import (
        Client,
        Conflict,
        Copied,
        Event,
        FileEntry,
        FileKind,
        Folder,
        Guarantee,
        Health,
        HostFailed,
        HostUnreachable,
        InvalidInput,
        InvalidSettings,
        NeedsSignIn,
        NotAllowed,
        NotAuthenticated,
        NotFound,
        OutputIncomplete,
        Preview,
        Result,
        Run,
        RunFailed,
        RunHandle,
        RunOptions,
        RunwatchError,
        Sandbox,
        SandboxHandle,
        SandboxOptions,
        SandboxState,
        Snapshot,
        Status,
        StillRunning,
        StorageFailed,
        Stream,
        SupervisorUnavailable,
        Target,
        TargetHandle,
        TargetState,
        TooLarge,
        TooMany,
        UnknownHostKey,
        Unsupported,
        Volume,
    )
else:
    # Loaded on first use, as the command line imports this package too, and must start fast.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'runwatch' has no attribute {name!r}")
        from runwatch.core.client import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
