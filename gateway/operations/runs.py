"""Starts, awaits and cancels runs, waiting no longer than a caller will, and sends them their stdin."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import anyio
from msgspec import Meta

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import status_label
from runwatch.core.model.errors import Conflict, InvalidSettings, RunwatchError, TooMany
from runwatch.core.model.runs import CancelRun, GetRun, Run, StartRun, Status, WaitRun
from runwatch.core.model.sandboxes import RunFromSnapshot
from runwatch.core.model.settings import GatewaySettings
from runwatch.core.model.supervisor import GetSettings
from runwatch.core.model.units import format_size
from runwatch.gateway.operations.arguments import Arguments
from runwatch.gateway.operations.output import (
    LARGEST_NUMBER,
    MaxBytes,
    Result,
    RunId,
    result_of,
    with_short_command,
)

T = TypeVar("T")
REPORT_SECONDS = 1
UNDO_SECONDS = 10

MAX_UNREAD_STDIN = 128 << 20  # for each token
STDIN_SHUTDOWN_SECONDS = 1

logger = logging.getLogger(__name__)

_BytesByToken = Counter[str | None]


class RunStatus(Arguments, frozen=True):
    run_id: RunId
    wait_ms: Annotated[
        int, Meta(ge=0, le=LARGEST_NUMBER, description="How long to wait for its end, in milliseconds")
    ] = 0
    max_bytes: MaxBytes | None = None


class Cancel(Arguments, frozen=True):
    run_id: RunId


class WaitOptions(NamedTuple):
    """How long a call waits, and where it reports its progress meanwhile."""

    wait_ms: int | None = None  # never longer than the setting `gateway.wait`
    report: Callable[[str], Awaitable[None]] | None = None  # gets a progress message about once a second


async def run_and_wait(
    client: AsyncSupervisorClient,
    starting: Coroutine[Any, Any, Run],
    wait: WaitOptions,
    max_bytes: int | None,
    *,
    has_key: bool = False,
) -> Result:
    """Await a run's start, wait for its end, and return its result. One held for approval returns at once.

    Cancelling this cancels the run, unless it has a key, with which its caller can come back for it.
    """

    async def cancel(run: Run) -> None:
        if not has_key:
            await client.call(CancelRun(run.id, "the call that waited for it was cancelled"))

    async with undone_if_cancelled(starting, cancel) as run:
        if run.status is not Status.WAITING:
            run = await wait_for_run(client, run, wait)
        return await result_of(client, run, max_bytes)


async def run_status(client: AsyncSupervisorClient, arguments: RunStatus, wait: WaitOptions) -> Result:
    """Return a run with its output, after waiting for its end if asked. Cancelling leaves the run alone."""
    run = await client.call(GetRun(arguments.run_id))
    if arguments.wait_ms:
        run = await wait_for_run(client, run, wait._replace(wait_ms=arguments.wait_ms))
    return await result_of(client, run, arguments.max_bytes)


async def cancel_run(client: AsyncSupervisorClient, arguments: Cancel, wait: WaitOptions) -> Run:
    """Cancel a run, and wait until its processes are gone."""
    run = await client.call(CancelRun(arguments.run_id))
    return with_short_command(await wait_for_run(client, run, wait))


async def wait_for_run(client: AsyncSupervisorClient, run: Run, wait: WaitOptions) -> Run:
    """Return the run once it has ended, or as it is when the time is up."""

    async def describe() -> str:
        now = await client.call(GetRun(run.id))
        printed = format_size(now.stdout_bytes + now.stderr_bytes)
        return f"run {now.id}: {status_label(now)}, {printed} of output"

    if run.status.finished:
        return run
    async with scoped_task(client.call(WaitRun(run.id))) as ending:
        if await wait_for(client, ending, wait, describe):
            return ending.result()
    return await client.call(GetRun(run.id))


async def wait_for(
    client: AsyncSupervisorClient,
    task: asyncio.Task[Any],
    wait: WaitOptions,
    describe: Callable[[], Awaitable[str]],
) -> bool:
    """Wait for a task as long as `wait` and the settings allow, and return whether it ended."""
    began, wait_ms = time.monotonic(), GatewaySettings().wait
    with suppress(InvalidSettings):  # runs can still be awaited and cancelled
        wait_ms = (await client.call(GetSettings())).gateway.wait
    wait_ms = min(wait_ms, wait.wait_ms or wait_ms)
    while not task.done() and (left := began + wait_ms / 1000 - time.monotonic()) > 0:
        await asyncio.wait([task], timeout=min(left, REPORT_SECONDS))
        if wait.report and not task.done():
            await wait.report(await describe())
    return task.done()


@asynccontextmanager
async def scoped_task(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Run a task during the block, and cancel it when the block ends."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(task, return_exceptions=True)


@asynccontextmanager
async def undone_if_cancelled(
    creating: Coroutine[Any, Any, T], undo: Callable[[T], Awaitable[object]]
) -> AsyncIterator[T]:
    """Yield what `creating` makes, and undo that if the caller is cancelled.

    A caller that leaves never learns the id of what was made for it, so nothing of it may stay.
    """
    async with scoped_task(creating) as task:
        try:
            yield await asyncio.shield(task)
        except asyncio.CancelledError:
            # Nobody is left to hear of a failure, and what stays has a timeout.
            with anyio.move_on_after(UNDO_SECONDS, shield=True), suppress(RunwatchError):
                await undo(await task)
            raise


class StdinTasks:
    """Sends runs their stdin in the background, since a run may queue or read slowly.

    A server has one. Leaving its block gives up on whatever is still being sent.
    """

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._unread = _BytesByToken()

    async def start(
        self, client: AsyncSupervisorClient, request: StartRun | RunFromSnapshot, stdin: bytes
    ) -> Run:
        """Start a run and begin to send its stdin, within the token's limit of unread bytes."""
        share = _BytesByToken({client.token: len(stdin)})
        if self._unread[client.token] + len(stdin) > MAX_UNREAD_STDIN:
            raise TooMany(
                "this token's runs are over the limit of 128 MiB of unread stdin; wait, or cancel some"
            )
        self._unread += share
        try:
            run = await client.call(request)
            if run.status is Status.WAITING:  # all of it is taken in at once, or refused as too large
                await client.write_input(run.id, stdin)
            elif not run.status.finished and run.id not in self._tasks:  # a repeat gets the first run
                self._tasks[run.id] = asyncio.create_task(self._send(client, run.id, stdin, share))
                share = _BytesByToken()
        finally:
            self._unread -= share
        return run

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Stop sending. The supervisor stops a run whose writer leaves, so none sees a false end."""
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=STDIN_SHUTDOWN_SECONDS)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _send(
        self, client: AsyncSupervisorClient, run: str, stdin: bytes, share: _BytesByToken
    ) -> None:
        try:
            await client.write_input(run, stdin)
        except RunwatchError as error:
            logger.warning("run %s did not get its stdin: %s", run, error.message)
            # Or it could wait for its stdin for good. After a Conflict, another caller is sending that.
            if not isinstance(error, Conflict):
                with suppress(RunwatchError):
                    await client.call(CancelRun(run, "its stdin could not be sent"))
        finally:
            del self._tasks[run]
            self._unread -= share
