"""Ends the work for a caller who has gone."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.websockets import WebSocket

from runwatch.gateway.operations.waiting import running

T = TypeVar("T")


async def while_connected(connection: Request | WebSocket, work: Coroutine[Any, Any, T]) -> T:
    """Whatever else the caller sends is dropped."""

    async def until_closed() -> None:
        while not (await connection.receive())["type"].endswith(".disconnect"):
            pass

    async with running(work) as working, running(until_closed()) as closing:
        await asyncio.wait([working, closing], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        closing.result()
        raise ClientDisconnect
