"""Asking hosts, so that one that fails or is slow is an answer like any other."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

from msgspec.structs import replace

from runwatch.core.hosts.base import Host, NoEngine
from runwatch.core.model.errors import HostFailed, NeedsSignIn
from runwatch.core.model.hosts import HostInfo, HostListing, HostState

Answer = TypeVar("Answer")


async def as_they_answer(
    hosts: list[Host], ask: Callable[[Host], Coroutine[Any, Any, Answer]]
) -> AsyncGenerator[Answer]:
    tasks = [asyncio.create_task(ask(host)) for host in hosts]
    try:
        for answer in asyncio.as_completed(tasks):
            yield await answer
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def checked(host: Host) -> HostInfo:
    if absence := host.absence():
        return replace(host.describe(), state=HostState.ABSENT, problem=absence)
    try:
        return await host.check()
    except HostFailed as error:
        return failed(host, error)


async def listed(host: Host) -> HostListing:
    try:
        targets = await host.targets()
    except NoEngine:
        return HostListing(await checked(host), [])
    except HostFailed as error:
        return HostListing(failed(host, error), [])
    return HostListing(replace(host.describe(), state=HostState.UP), targets)


def failed(host: Host, error: HostFailed) -> HostInfo:
    state = HostState.NEEDS_SIGN_IN if isinstance(error, NeedsSignIn) else HostState.DOWN
    return replace(
        host.describe(),
        state=HostState.ABSENT if host.absence() else state,
        problem=error.message,
        problem_details=error.details,
    )
