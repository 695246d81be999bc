"""A preview's port on this machine, and the connections that come to it."""

import asyncio
import errno
import logging
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from runwatch.core.access.discretion import BROKEN_SETTINGS
from runwatch.core.hosts.messages import cause, without_connection_detail
from runwatch.core.model.errors import Conflict, InvalidSettings, NotAllowed, RunwatchError
from runwatch.core.previews.accounts import is_own_account
from runwatch.core.previews.route import Route
from runwatch.core.previews.splice import break_off, splice, turn_away
from runwatch.core.runner.protocol import MOST_CHANNELS

LOOPBACK = "127.0.0.1"
MOST_CONNECTIONS = MOST_CHANNELS  # more wait in the backlog
BACKLOG = 1024

logger = logging.getLogger(__name__)


def listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port or 0), backlog=BACKLOG)
    except OSError as error:
        kind = Conflict if error.errno == errno.EADDRINUSE else NotAllowed
        raise kind(
            f"can't listen on port {port or 0} of this machine: {cause(error)}; choose another local port",
            field="local_port",
        ) from None
    listener.setblocking(False)
    return listener


async def serve(
    listener: socket.socket, route: Route, permit: Callable[[], Awaitable[None]], all_accounts: bool
) -> None:
    """Until it is cancelled. `permit` raises where a connection may no longer be made."""
    room = asyncio.Semaphore(MOST_CONNECTIONS)
    async with asyncio.TaskGroup() as connections:
        while True:
            await room.acquire()
            client = await _accept(listener)
            task = connections.create_task(_carry(client, route, permit, all_accounts))
            task.add_done_callback(lambda _, client=client: client.close())  # type: ignore[misc]
            task.add_done_callback(lambda _: room.release())


async def _accept(listener: socket.socket) -> socket.socket:
    while True:
        try:
            return (await asyncio.get_running_loop().sock_accept(listener))[0]
        except OSError as error:  # as when descriptors run out, which passes
            logger.warning("a preview can't accept a connection: %s", error)
            await asyncio.sleep(1)


async def _account_refusal(client: socket.socket) -> str | None:
    """Return why a connection is refused, in words that tell a stranger nothing of the target."""
    try:
        if await is_own_account(client):
            return None
        why = "this connection is another's"
    except OSError:
        why = "the system does not say whose this connection is"
    return (
        f"this preview is only for the account that runs runwatch, and {why};"
        " `runwatch expose --all-accounts` opens one for everyone on this machine"
    )


async def _carry(
    client: socket.socket, route: Route, permit: Callable[[], Awaitable[None]], all_accounts: bool
) -> None:
    if not all_accounts and (refusal := await _account_refusal(client)):
        await turn_away(client, refusal, HTTPStatus.FORBIDDEN)
        return
    connected = False
    try:
        await permit()
        async with route.connection() as server:
            connected = True
            with client:
                try:
                    await splice(client, server)
                except BaseException:
                    break_off(client)
                    raise
    except RunwatchError as error:
        if not connected:
            await turn_away(client, _for_anyone(error), HTTPStatus.BAD_GATEWAY)
    except OSError:
        pass  # one end has broken off, and the other is told by the same means
    except Exception:
        logger.exception("a connection to a preview failed")


def _for_anyone(error: RunwatchError) -> str:
    """Return a failure in words for whoever has the URL, who need not be the owner."""
    return BROKEN_SETTINGS if isinstance(error, InvalidSettings) else without_connection_detail(error.message)
