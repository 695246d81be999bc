"""`Client` and its handles: the blocking API.

Each method only runs its namesake in `async_client.py`, over a backend that blocks. The signatures are
written out so that type checkers and editors see them, and a test keeps the two sets alike.
"""

import os
from collections.abc import Generator, Iterable
from datetime import datetime
from typing import BinaryIO, Self, Unpack

from runwatch.core.client.api.async_client import (
    AsyncClient,
    AsyncRunHandle,
    AsyncSandboxHandle,
    AsyncTargetHandle,
)
from runwatch.core.client.api.backend import BlockingBackend
from runwatch.core.client.api.options import RunOptions, SandboxOptions
from runwatch.core.client.api.results import Result
from runwatch.core.client.api.values import Command, Duration
from runwatch.core.client.blocking import iterate_blocking, run_blocking
from runwatch.core.client.files import LocalPath, Progress
from runwatch.core.model.files import Copied, Folder
from runwatch.core.model.hosts import Target
from runwatch.core.model.output import Event
from runwatch.core.model.previews import Preview
from runwatch.core.model.runs import Run
from runwatch.core.model.sandboxes import Sandbox, Snapshot


class Client:
    """Runs commands through the supervisor, which its first call starts if need be. Threads can share it.

    `home` is the folder of settings and state, as RUNWATCH_HOME is. With `token`, or else RUNWATCH_TOKEN, it
    acts as that token, and with neither as the owner.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, *, token: str | None = None) -> None:
        self._client = _ClientOverBlockingBackend(home, token)

    def target(self, name: str, *, service: str | None = None) -> "TargetHandle":
        """Return a handle on a target, written as on the command line. It is looked up at each use."""
        return TargetHandle(self._client.target(name, service=service))

    def targets(self, host: str | None = None, *, skip_unreachable: bool = False) -> list[Target]:
        """List the targets of one host or of all, stopped ones included."""
        return run_blocking(self._client.targets(host, skip_unreachable=skip_unreachable))

    def get_run(self, run: str) -> "RunHandle":
        """Return a handle on a run, by its id, a unique prefix of one, or `last`."""
        return RunHandle(run_blocking(self._client.get_run(run)))

    def runs(
        self,
        *,
        status: str | Iterable[str] = (),
        target: str | None = None,
        since: datetime | Duration | None = None,
        limit: int = 50,
    ) -> list[Run]:
        """List runs, newest first. `target` may be a glob, and `since` a time or how long ago."""
        return run_blocking(self._client.runs(status=status, target=target, since=since, limit=limit))

    def sandbox(
        self, name: str | None = None, *, progress: Progress | None = None, **options: Unpack[SandboxOptions]
    ) -> "SandboxHandle":
        """Create a sandbox, and return when it runs. If this is interrupted, nothing is left.

        `progress` gets the bytes of a pull so far, and their total.
        """
        return SandboxHandle(run_blocking(self._client.sandbox(name, progress=progress, **options)))

    def get_sandbox(self, sandbox: str) -> "SandboxHandle":
        """Return a handle on a sandbox, by its id, its name or HOST/NAME."""
        return SandboxHandle(run_blocking(self._client.get_sandbox(sandbox)))

    def sandboxes(self, host: str | None = None, *, skip_unreachable: bool = False) -> list[Sandbox]:
        """List the live sandboxes, oldest first."""
        return run_blocking(self._client.sandboxes(host, skip_unreachable=skip_unreachable))

    def snapshots(self, host: str | None = None) -> list[Snapshot]:
        """List the snapshots, newest first."""
        return run_blocking(self._client.snapshots(host))

    def remove_snapshot(self, snapshot: str) -> Snapshot:
        """Remove a snapshot, by its id or a unique prefix of one."""
        return run_blocking(self._client.remove_snapshot(snapshot))

    def run_from_snapshot(
        self,
        command: Command,
        *,
        sandbox: SandboxOptions | None = None,
        fresh: bool = False,
        check: bool = False,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Run a command in a new sandbox from the latest snapshot, take the next one, and remove the sandbox.

        With `fresh`, or where there is no snapshot, it starts from the image. Ctrl-C cancels the run.
        """
        return run_blocking(
            self._client.run_from_snapshot(command, sandbox=sandbox, fresh=fresh, check=check, **options)
        )

    def start_from_snapshot(
        self,
        command: Command,
        *,
        sandbox: SandboxOptions | None = None,
        fresh: bool = False,
        **options: Unpack[RunOptions],
    ) -> "RunHandle":
        """Do as `run_from_snapshot` does, but return once the run is recorded."""
        return RunHandle(
            run_blocking(self._client.start_from_snapshot(command, sandbox=sandbox, fresh=fresh, **options))
        )

    def previews(self) -> list[Preview]:
        """List the open previews."""
        return run_blocking(self._client.previews())

    def close_preview(self, preview: str) -> Preview:
        """Close a preview, by its id or its URL."""
        return run_blocking(self._client.close_preview(preview))

    def close(self) -> None:
        """Wait for any stdin that is still being sent, and disconnect. Runs and sandboxes go on."""
        run_blocking(self._client.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_blocking(self._client.__aexit__(kind, error, traceback))


class TargetHandle:
    """A target, from `Client.target`. A relative path in it starts at its working directory."""

    def __init__(self, target: AsyncTargetHandle) -> None:
        self._target = target

    def run(self, command: Command, *, check: bool = False, **options: Unpack[RunOptions]) -> Result:
        """Run shell text, or a list of arguments as it is, and wait. Ctrl-C cancels the run.

        With `check`, raise RunFailed unless it succeeds.
        """
        return run_blocking(self._target.run(command, check=check, **options))

    def start(self, command: Command, **options: Unpack[RunOptions]) -> "RunHandle":
        """Do as `run` does, but return once the run is recorded."""
        return RunHandle(run_blocking(self._target.start(command, **options)))

    def read(self, path: str, *, user: str | None = None) -> bytes:
        """Return the contents of a file of up to 10 MiB."""
        return run_blocking(self._target.read(path, user=user))

    def write(
        self, path: str, content: bytes | str, *, mode: int | None = None, user: str | None = None
    ) -> Copied:
        """Write a file of up to 10 MiB, and make its parents. Text is written as UTF-8."""
        return run_blocking(self._target.write(path, content, mode=mode, user=user))

    def list_folder(self, path: str = ".", *, user: str | None = None) -> Folder:
        """List what is in a folder."""
        return run_blocking(self._target.list_folder(path, user=user))

    def upload(
        self,
        source: LocalPath | BinaryIO,
        path: str = ".",
        *,
        user: str | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy in a file, a folder or an open file of any size, as `runwatch cp` does."""
        return run_blocking(self._target.upload(source, path, user=user, progress=progress))

    def download(
        self,
        path: str,
        destination: LocalPath | BinaryIO,
        *,
        user: str | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy out a file or a folder of any size, as `runwatch cp` does."""
        return run_blocking(self._target.download(path, destination, user=user, progress=progress))

    def expose(self, port: int, *, local_port: int | None = None, all_accounts: bool = False) -> Preview:
        """Give a server in the target a `url` on this machine, until it is closed or the target stops.

        The machine's other accounts are refused, unless `all_accounts` is set.
        """
        return run_blocking(self._target.expose(port, local_port=local_port, all_accounts=all_accounts))

    def __repr__(self) -> str:
        return repr(self._target).replace("<Async", "<", 1)


class SandboxHandle(TargetHandle):
    """A sandbox, from `Client.sandbox` or `Client.get_sandbox`. Leaving a `with` block removes it."""

    def __init__(self, sandbox: AsyncSandboxHandle) -> None:
        super().__init__(sandbox)
        self.id, self.name, self.target = sandbox.id, sandbox.name, sandbox.target
        self._sandbox = sandbox

    def status(self) -> Sandbox:
        """Return the sandbox's current record, with its health."""
        return run_blocking(self._sandbox.status())

    def extend(self, by: Duration | None = None) -> Sandbox:
        """Put off the sandbox's expiry; by default, by the lifetime in the settings."""
        return run_blocking(self._sandbox.extend(by))

    def snapshot(self) -> Snapshot:
        """Save the sandbox's files, from which `sandbox(snapshot=...)` can make another."""
        return run_blocking(self._sandbox.snapshot())

    def remove(self) -> None:
        """Cancel the sandbox's runs, and return once it is gone. One that is gone already is no error."""
        run_blocking(self._sandbox.remove())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_blocking(self._sandbox.__aexit__(kind, error, traceback))


class RunHandle:
    """A run, from `start` or `Client.get_run`. The run goes on whatever becomes of its handle."""

    def __init__(self, run: AsyncRunHandle) -> None:
        self.id = run.id
        self._run = run

    def show(self) -> Run:
        """Return the run's current record."""
        return run_blocking(self._run.show())

    def wait(self, timeout: Duration | None = None) -> Result:
        """Wait for the run's end, and return all of its output. After `timeout`, raise StillRunning."""
        return run_blocking(self._run.wait(timeout))

    def follow(self, after: int = -1, *, live: bool = True) -> Generator[Event, None, None]:
        """Yield each event after number `after` until the run ends, or if not `live` only those so far."""
        return iterate_blocking(self._run.follow(after, live=live))

    def cancel(self) -> Run:
        """Ask for the run to be stopped, and return at once. `wait` returns when its processes are gone."""
        return run_blocking(self._run.cancel())

    def __repr__(self) -> str:
        return f"<RunHandle {self.id}>"


class _ClientOverBlockingBackend(AsyncClient):
    def __init__(self, home: str | os.PathLike[str] | None, token: str | None) -> None:
        self._backend = BlockingBackend(home, token)
