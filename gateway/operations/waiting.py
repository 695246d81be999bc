"""Waits for no longer than a caller will, and tells it meanwhile how things stand."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import anyio

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.display import status_label
from runwatch.core.model.errors import InvalidSettings, RunwatchError
from runwatch.core.model.runs import GetRun, Run, WaitRun
from runwatch.core.model.settings import GatewaySettings
from runwatch.core.model.supervisor import GetSettings
from runwatch.core.model.units import format_size

T = TypeVar("T")
REPORT_SECONDS = 1
UNDO_SECONDS = 10


class Patience(NamedTuple):
    wait_ms: int | None = None  # never longer than the setting `gateway.wait`
    report: Callable[[str], Awaitable[None]] | None = None  # told about once a second


async def wait_for(
    client: AsyncClient, task: asyncio.Task[Any], patience: Patience, describe: Callable[[], Awaitable[str]]
) -> bool:
    """Whether the task ended in time."""
    began, wait_ms = time.monotonic(), GatewaySettings().wait
    with suppress(InvalidSettings):  # runs can still be awaited and cancelled
        wait_ms = (await client.call(GetSettings())).gateway.wait
    wait_ms = min(wait_ms, patience.wait_ms or wait_ms)
    while not task.done() and (left := began + wait_ms / 1000 - time.monotonic()) > 0:
        await asyncio.wait([task], timeout=min(left, REPORT_SECONDS))
        if patience.report and not task.done():
            await patience.report(await describe())
    return task.done()


async def wait_for_run(client: AsyncClient, run: Run, patience: Patience) -> Run:
    """The run once it has ended, or as it is when the time is up."""

    async def describe() -> str:
        now = await client.call(GetRun(run.id))
        printed = format_size(now.stdout_bytes + now.stderr_bytes)
        return f"run {now.id}: {status_label(now)}, {printed} of output"

    if run.status.finished:
        return run
    async with running(client.call(WaitRun(run.id))) as ending:
        if await wait_for(client, ending, patience, describe):
            return ending.result()
    return await client.call(GetRun(run.id))


@asynccontextmanager
async def running(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """A task that ends with the block."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(task, return_exceptions=True)


@asynccontextmanager
async def undone_if_cancelled(
    making: Coroutine[Any, Any, T], undo: Callable[[T], Awaitable[object]]
) -> AsyncIterator[T]:
    """A caller that leaves never learns the id of what was made for it, so nothing of it may stay."""
    async with running(making) as task:
        try:
            yield await asyncio.shield(task)
        except asyncio.CancelledError:
            # Nobody is left to tell of a failure, and what stays has a timeout.
            with anyio.move_on_after(UNDO_SECONDS, shield=True), suppress(RunwatchError):
                await undo(await task)
            raise
