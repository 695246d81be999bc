"""A sandbox, and its making."""

import os
from contextlib import closing, suppress
from typing import Self

from runwatch.core.client.api.connections import Connections
from runwatch.core.client.api.targets import TargetHandle
from runwatch.core.client.api.values import Duration, milliseconds
from runwatch.core.client.files import Progress
from runwatch.core.model.errors import NotFound, RunwatchError
from runwatch.core.model.runs import Launch
from runwatch.core.model.sandboxes import (
    CreateSandbox,
    ExtendSandbox,
    GetSandbox,
    RemoveSandbox,
    Sandbox,
    SandboxSpec,
    Snapshot,
    TakeSnapshot,
)


class SandboxHandle(TargetHandle):
    """From `Client.sandbox` or `Client.get_sandbox`. Leaving a `with` block removes the sandbox."""

    def __init__(self, connections: Connections, sandbox: Sandbox) -> None:
        super().__init__(connections, sandbox.id)  # its name may come to mean another
        self.id, self.name, self.target = sandbox.id, sandbox.name, sandbox.target

    def status(self) -> Sandbox:
        """Its record as it is now, with its health."""
        return self._connections.call(GetSandbox(self.id))

    def extend(self, by: Duration | None = None) -> Sandbox:
        """Puts off its expiry; by default, by the settings' lifetime."""
        return self._connections.call(ExtendSandbox(self.id, milliseconds("by", by)))

    def snapshot(self) -> Snapshot:
        """Saves its files, for `Client.sandbox(snapshot=...)`."""
        return self._connections.call(TakeSnapshot(self.id))

    def remove(self) -> None:
        """Cancels its runs, and returns once it is gone. One that is gone already is no error."""
        with suppress(NotFound):
            self._connections.call(RemoveSandbox(self.id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.remove()
        except RunwatchError as failure:
            if error is None:
                raise
            error.add_note(f"runwatch: and {self.target} was not removed: {failure.message}")

    def __repr__(self) -> str:
        return f"<SandboxHandle {self.id} {self.target}>"


def create(
    connections: Connections, spec: SandboxSpec, secrets: dict[str, str], progress: Progress | None
) -> SandboxHandle:
    request = CreateSandbox(spec, Launch(secrets=secrets, key=os.urandom(16).hex()))
    handle = None
    try:
        with closing(connections.stream(request)) as steps:
            for step in steps:
                handle = SandboxHandle(connections, step.sandbox)
                if progress and step.pull:
                    progress(step.pull.done_bytes, step.pull.total_bytes or None)
        assert handle
        return handle
    except BaseException as error:
        if not isinstance(error, RunwatchError):  # a creation that fails clears up after itself
            with suppress(RunwatchError):  # the caller is better served by the first error, and it expires
                (handle or _recall(connections, request)).remove()
        raise


def _recall(connections: Connections, request: CreateSandbox) -> SandboxHandle:
    """The key finds a sandbox whose first reply never arrived."""
    with closing(connections.stream(request)) as steps:
        return SandboxHandle(connections, next(steps).sandbox)
