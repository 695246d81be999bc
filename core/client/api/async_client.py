"""`AsyncClient` and its handles. All of the API's logic is here: `Client` runs these same coroutines.

So nothing here may await anything but the backend.
"""

import os
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing, suppress
from datetime import datetime
from typing import BinaryIO, Self, Unpack

from msgspec.structs import replace

from runwatch.core.client import files
from runwatch.core.client.api.backend import Backend
from runwatch.core.client.api.options import RunOptions, SandboxOptions, run_request, sandbox_request
from runwatch.core.client.api.results import OutputIncomplete, Result, StillRunning
from runwatch.core.client.api.values import Command, Duration, milliseconds, moment, statuses
from runwatch.core.client.files import LocalPath, Progress
from runwatch.core.client.stdin import StdinSender
from runwatch.core.model.errors import HostUnreachable, NotFound, RunwatchError
from runwatch.core.model.files import Copied, Folder
from runwatch.core.model.hosts import HostState, ListTargets, Target, name_order
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.previews import ClosePreview, ListPreviews, OpenPreview, Preview
from runwatch.core.model.runs import (
    CancelRun,
    FollowRun,
    GetRun,
    Launch,
    ListRuns,
    Masks,
    Run,
    StartRun,
    Status,
)
from runwatch.core.model.sandboxes import (
    CreateSandbox,
    ExtendSandbox,
    GetSandbox,
    ListSandboxes,
    ListSnapshots,
    RemoveSandbox,
    RemoveSnapshot,
    RunFromSnapshot,
    Sandbox,
    Snapshot,
    TakeSnapshot,
)

FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.002, 0.1  # of a wait that has a timeout


class AsyncClient:
    """Runs commands through the supervisor, for asyncio. The tasks of one event loop can share it.

    `home` is the folder of settings and state, as RUNWATCH_HOME is. With `token`, or else RUNWATCH_TOKEN, it
    acts as that token, and with neither as the owner. Its first call starts the supervisor if need be.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, *, token: str | None = None) -> None:
        # Only now, so that a program which uses `Client` alone never waits for asyncio to load.
        from runwatch.core.client.api.asyncio_backend import AsyncioBackend

        self._backend: Backend = AsyncioBackend(home, token)

    def target(self, name: str, *, service: str | None = None) -> "AsyncTargetHandle":
        """Return a handle on a target, written as on the command line. It is looked up at each use."""
        return AsyncTargetHandle(self._backend, name, service)

    async def targets(self, host: str | None = None, *, skip_unreachable: bool = False) -> list[Target]:
        """List the targets of one host or of all, stopped ones included."""
        listings = [listing async for listing in self._backend.stream(ListTargets(host))]
        listings.sort(key=lambda listing: listing.host.name)
        if not skip_unreachable:
            answering = (HostState.UP, HostState.ABSENT)
            _require_all_hosts(
                {one.host.name: one.host.problem for one in listings if one.host.state not in answering}
            )
        return [target for listing in listings for target in sorted(listing.targets, key=name_order)]

    async def get_run(self, run: str) -> "AsyncRunHandle":
        """Return a handle on a run, by its id, a unique prefix of one, or `last`."""
        return AsyncRunHandle(self._backend, (await self._backend.call(GetRun(run))).id)

    async def runs(
        self,
        *,
        status: str | Iterable[str] = (),
        target: str | None = None,
        since: datetime | Duration | None = None,
        limit: int = 50,
    ) -> list[Run]:
        """List runs, newest first. `target` may be a glob, and `since` a time or how long ago."""
        return await self._backend.call(ListRuns(statuses(status), target, moment("since", since), limit))

    async def sandbox(
        self, name: str | None = None, *, progress: Progress | None = None, **options: Unpack[SandboxOptions]
    ) -> "AsyncSandboxHandle":
        """Create a sandbox, and return when it runs. If this is cancelled, nothing is left.

        `progress` gets the bytes of a pull so far, and their total.
        """
        spec, secrets = sandbox_request(name, options, self._backend.has_token)
        request = CreateSandbox(spec, Launch(secrets=secrets, key=os.urandom(16).hex()))
        handle = None
        try:
            async with aclosing(self._backend.stream(request)) as steps:
                async for step in steps:
                    handle = AsyncSandboxHandle(self._backend, step.sandbox)
                    if progress and step.pull:
                        progress(step.pull.done_bytes, step.pull.total_bytes or None)
        except (RunwatchError, GeneratorExit):  # a creation that fails clears up after itself
            raise
        except BaseException:
            with suppress(RunwatchError):  # the caller is better served by the first error, and it expires
                await self._backend.shield(handle.remove() if handle else self._remove_by_key(request))
            raise
        assert handle
        return handle

    async def get_sandbox(self, sandbox: str) -> "AsyncSandboxHandle":
        """Return a handle on a sandbox, by its id, its name or HOST/NAME."""
        return AsyncSandboxHandle(self._backend, await self._backend.call(GetSandbox(sandbox)))

    async def sandboxes(self, host: str | None = None, *, skip_unreachable: bool = False) -> list[Sandbox]:
        """List the live sandboxes, oldest first."""
        found = await self._backend.call(ListSandboxes(host))
        if not skip_unreachable:
            _require_all_hosts(found.unreached)
        return found.sandboxes

    async def snapshots(self, host: str | None = None) -> list[Snapshot]:
        """List the snapshots, newest first."""
        return await self._backend.call(ListSnapshots(host))

    async def remove_snapshot(self, snapshot: str) -> Snapshot:
        """Remove a snapshot, by its id or a unique prefix of one."""
        return await self._backend.call(RemoveSnapshot(snapshot))

    async def run_from_snapshot(
        self,
        command: Command,
        *,
        sandbox: SandboxOptions | None = None,
        fresh: bool = False,
        check: bool = False,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Run a command in a new sandbox from the latest snapshot, take the next one, and remove the sandbox.

        With `fresh`, or where there is no snapshot, it starts from the image. Cancelling cancels the run.
        """
        return await _run(
            self._backend, self._snapshot_request(command, sandbox, fresh, options), options, check
        )

    async def start_from_snapshot(
        self,
        command: Command,
        *,
        sandbox: SandboxOptions | None = None,
        fresh: bool = False,
        **options: Unpack[RunOptions],
    ) -> "AsyncRunHandle":
        """Do as `run_from_snapshot` does, but return once the run is recorded."""
        return await _start(self._backend, self._snapshot_request(command, sandbox, fresh, options), options)

    async def previews(self) -> list[Preview]:
        """List the open previews."""
        return await self._backend.call(ListPreviews())

    async def close_preview(self, preview: str) -> Preview:
        """Close a preview, by its id or its URL."""
        return await self._backend.call(ClosePreview(preview))

    async def close(self) -> None:
        """Wait for any stdin that is still being sent, and disconnect. Runs and sandboxes go on."""
        await self._backend.close(wait_for_stdin=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._backend.close(wait_for_stdin=error is None)  # or an endless stdin would hide the error

    async def _remove_by_key(self, request: CreateSandbox) -> None:
        """Remove a sandbox whose first reply never arrived. Repeating the request's key gives its id."""
        async with aclosing(self._backend.stream(request)) as steps:
            sandbox = (await anext(steps)).sandbox
        await AsyncSandboxHandle(self._backend, sandbox).remove()

    def _snapshot_request(
        self, command: Command, sandbox: SandboxOptions | None, fresh: bool, options: RunOptions
    ) -> RunFromSnapshot:
        spec, launch = run_request("", None, command, options, self._backend.has_token)
        sandbox_spec, secrets = sandbox_request(None, sandbox or {}, self._backend.has_token)
        # The sandbox has this one run, so its secrets are simply the run's.
        names = tuple(dict.fromkeys(sandbox_spec.secret_names + spec.secret_names))
        return RunFromSnapshot(
            replace(spec, secret_names=names),
            replace(sandbox_spec, secret_names=()),
            fresh,
            replace(launch, secrets=secrets | launch.secrets),
        )


class AsyncTargetHandle:
    """A target, from `AsyncClient.target`. A relative path in it starts at its working directory."""

    def __init__(self, backend: Backend, target: str, service: str | None = None) -> None:
        self._backend, self._target, self._service = backend, target, service

    async def run(self, command: Command, *, check: bool = False, **options: Unpack[RunOptions]) -> Result:
        """Run shell text, or a list of arguments as it is, and wait. Cancelling this cancels the run.

        With `check`, raise RunFailed unless it succeeds.
        """
        return await _run(self._backend, self._request(command, options), options, check)

    async def start(self, command: Command, **options: Unpack[RunOptions]) -> "AsyncRunHandle":
        """Do as `run` does, but return once the run is recorded."""
        return await _start(self._backend, self._request(command, options), options)

    async def read(self, path: str, *, user: str | None = None) -> bytes:
        """Return the contents of a file of up to 10 MiB."""
        return await self._backend.file_operation(
            lambda client, _: files.read_file(client, self._target, path, service=self._service, user=user)
        )

    async def write(
        self, path: str, content: bytes | str, *, mode: int | None = None, user: str | None = None
    ) -> Copied:
        """Write a file of up to 10 MiB, and make its parents. Text is written as UTF-8."""
        return await self._backend.file_operation(
            lambda client, _: files.write_file(
                client, self._target, path, content, service=self._service, user=user, mode=mode
            )
        )

    async def list_folder(self, path: str = ".", *, user: str | None = None) -> Folder:
        """List what is in a folder."""
        return await self._backend.file_operation(
            lambda client, _: files.list_folder(client, self._target, path, service=self._service, user=user)
        )

    async def upload(
        self,
        source: LocalPath | BinaryIO,
        path: str = ".",
        *,
        user: str | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy in a file, a folder or an open file of any size, as `runwatch cp` does."""
        return await self._backend.file_operation(
            lambda client, report: files.upload(
                client, source, self._target, path, service=self._service, user=user, progress=report
            ),
            progress,
        )

    async def download(
        self,
        path: str,
        destination: LocalPath | BinaryIO,
        *,
        user: str | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy out a file or a folder of any size, as `runwatch cp` does."""
        return await self._backend.file_operation(
            lambda client, report: files.download(
                client, self._target, path, destination, service=self._service, user=user, progress=report
            ),
            progress,
        )

    async def expose(
        self, port: int, *, local_port: int | None = None, all_accounts: bool = False
    ) -> Preview:
        """Give a server in the target a `url` on this machine, until it is closed or the target stops.

        The machine's other accounts are refused, unless `all_accounts` is set.
        """
        return await self._backend.call(
            OpenPreview(self._target, port, self._service, local_port, all_accounts)
        )

    def __repr__(self) -> str:
        return f"<AsyncTargetHandle {self._target}>"

    def _request(self, command: Command, options: RunOptions) -> StartRun:
        return StartRun(*run_request(self._target, self._service, command, options, self._backend.has_token))


class AsyncSandboxHandle(AsyncTargetHandle):
    """A sandbox, from `AsyncClient.sandbox` or `get_sandbox`. Leaving an `async with` block removes it."""

    def __init__(self, backend: Backend, sandbox: Sandbox) -> None:
        super().__init__(backend, sandbox.id)  # its name may come to mean another sandbox
        self.id, self.name, self.target = sandbox.id, sandbox.name, sandbox.target

    async def status(self) -> Sandbox:
        """Return the sandbox's current record, with its health."""
        return await self._backend.call(GetSandbox(self.id))

    async def extend(self, by: Duration | None = None) -> Sandbox:
        """Put off the sandbox's expiry; by default, by the lifetime in the settings."""
        return await self._backend.call(ExtendSandbox(self.id, milliseconds("by", by)))

    async def snapshot(self) -> Snapshot:
        """Save the sandbox's files, from which `sandbox(snapshot=...)` can make another."""
        return await self._backend.call(TakeSnapshot(self.id))

    async def remove(self) -> None:
        """Cancel the sandbox's runs, and return once it is gone. One that is gone already is no error."""
        with suppress(NotFound):
            await self._backend.call(RemoveSandbox(self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            await self._backend.shield(self.remove())
        except RunwatchError as failure:
            if error is None:
                raise
            error.add_note(f"runwatch: and {self.target} was not removed: {failure.message}")

    def __repr__(self) -> str:
        return f"<AsyncSandboxHandle {self.id} {self.target}>"


class AsyncRunHandle:
    """A run, from `start` or `AsyncClient.get_run`. The run goes on whatever becomes of its handle."""

    def __init__(
        self,
        backend: Backend,
        run_id: str,
        stdin: StdinSender | None = None,
        unmask: dict[str, str] | None = None,
        attach: bool = False,
    ) -> None:
        self.id = run_id
        self._attach = attach  # `wait` also gets the output that the log does not keep
        self._backend, self._stdin, self._unmask = backend, stdin, unmask

    async def show(self) -> Run:
        """Return the run's current record."""
        return await self._backend.call(GetRun(self.id))

    async def wait(self, timeout: Duration | None = None) -> Result:
        """Wait for the run's end, and return all of its output. After `timeout`, raise StillRunning."""
        if (timeout_ms := milliseconds("timeout", timeout)) is not None:
            await self._poll_until_ended(time.monotonic() + timeout_ms / 1000)
        request = FollowRun(self.id, attach=self._attach, unmask=self._unmask)
        replies = [reply async for reply in self._backend.stream(request)]
        run = replies[-1].run
        assert run
        if self._stdin and self._stdin.failure and run.status is Status.CANCELLED:
            raise self._stdin.failure
        masks = [reply.masks for reply in replies if reply.masks]
        merged = Masks(
            [place for one in masks for place in one.places],
            {key: value for one in masks for key, value in one.values.items()},
        )
        return Result(run, (event for reply in replies for event in reply.events), merged)

    async def follow(self, after: int = -1, *, live: bool = True) -> AsyncGenerator[Event, None]:
        """Yield each event after number `after` until the run ends, or if not `live` only those so far."""
        request = FollowRun(self.id, after, follow=live, unmask=self._unmask)
        async with aclosing(self._backend.stream(request)) as replies:
            async for reply in replies:
                if reply.run and reply.run.pruned:
                    raise OutputIncomplete(
                        f"the log of run {self.id} was pruned; show() still has its record"
                    )
                for event in reply.events:
                    if reply.masks and event.stream is Stream.STDOUT:
                        yield replace(event, data=reply.masks.restore(event.data, event.offset)[0])
                    else:
                        yield event

    async def cancel(self) -> Run:
        """Ask for the run to be stopped, and return at once. `wait` returns when its processes are gone."""
        return await self._backend.call(CancelRun(self.id))

    def __repr__(self) -> str:
        return f"<AsyncRunHandle {self.id}>"

    async def _poll_until_ended(self, deadline: float) -> None:
        pause = FIRST_POLL_SECONDS
        while not (run := await self.show()).status.finished:
            if (left := deadline - time.monotonic()) <= 0:
                raise StillRunning(f"run {self.id} is still {run.status}; wait again, or cancel it")
            await self._backend.sleep(min(pause, left))
            pause = min(pause * 1.5, LONGEST_POLL_SECONDS)


async def _run(
    backend: Backend, request: StartRun | RunFromSnapshot, options: RunOptions, check: bool
) -> Result:
    """Start a run and wait for it. As with a foreground `exec`, an interrupt or a cancel cancels the run."""
    if request.spec.no_log:  # its output can only be had as it comes
        request = replace(request, launch=replace(request.launch, attach=True))
    handle = await backend.shield(_submit(backend, request, options), undo=AsyncRunHandle.cancel)
    try:
        result = await handle.wait()
    except (RunwatchError, GeneratorExit):  # a coroutine that is being discarded can await nothing more
        raise
    except BaseException:
        with suppress(RunwatchError):  # the caller is better served by the interrupt
            await backend.shield(handle.cancel())
        raise
    return result.check() if check else result


async def _start(
    backend: Backend, request: StartRun | RunFromSnapshot, options: RunOptions
) -> AsyncRunHandle:
    """Start a run. A caller that is cancelled never learns its id, so it stays only if a key can find it."""
    undo = None if request.launch.key else AsyncRunHandle.cancel
    return await backend.shield(_submit(backend, request, options), undo)


async def _submit(
    backend: Backend, request: StartRun | RunFromSnapshot, options: RunOptions
) -> AsyncRunHandle:
    stdin = options.get("stdin")
    pieces = None if stdin is None else backend.stdin_pieces(stdin)  # which may raise, so it comes first
    run = await backend.call(request)
    sender = None if pieces is None else backend.send_stdin(run.id, pieces)
    unmask = request.launch.secrets if options.get("unmasked") else None
    return AsyncRunHandle(backend, run.id, sender, unmask, request.launch.attach)


def _require_all_hosts(unreached: Mapping[str, str | None]) -> None:
    for host, problem in unreached.items():
        raise HostUnreachable(
            f"the list would lack '{host}' ({problem}); name another host, or pass skip_unreachable=True"
        )
