"""Serves one client: the handshake, and then one request at a time."""

import asyncio
import functools
import logging
import operator
import os
import socket
import struct
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec

from runwatch.core import wire
from runwatch.core.access import Caller
from runwatch.core.access.policy import authorize
from runwatch.core.hosts.environment import Environment
from runwatch.core.model.errors import InvalidInput, NotAllowed, RunwatchError, TooLarge
from runwatch.core.model.request import Request
from runwatch.core.model.runs import Guarantee
from runwatch.core.supervisor import membership
from runwatch.core.supervisor.handlers import operations
from runwatch.core.supervisor.services import Services, Session
from runwatch.core.tasks import background_tasks

logger = logging.getLogger(__name__)

FINAL_ERROR_SECONDS = 2
OPERATIONS = operations()
_request_decoder = msgspec.msgpack.Decoder(functools.reduce(operator.or_, OPERATIONS))


class Connection:
    """One client's connection to the supervisor's socket."""

    def __init__(
        self, services: Services, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._services, self._reader, self._writer = services, reader, writer
        self._current_request: Request | None = None
        # A reply counts as delivered only once the kernel has it, where it survives this process.
        writer.transport.set_write_buffer_limits(0)

    async def serve(self) -> None:
        """Serve the client until it leaves or loses its access."""
        self._services.clients += 1
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                try:
                    if session := await self._handshake():
                        with session.on_close:
                            async with background_tasks(
                                membership.watch_access(session, lambda: self._current_request)
                            ):
                                await self._serve_requests(session)
                except RunwatchError as error:
                    await self._send_final_error(error)
        finally:
            self._services.clients -= 1
            self._writer.close()

    async def _handshake(self) -> Session | None:
        """Answer the client's `Hello`. Return its session, or None if this supervisor is shutting down."""
        pid = _require_own_user(self._writer.get_extra_info("socket"))
        try:
            hello = msgspec.msgpack.decode(await self._receive(), type=wire.Hello)
        except msgspec.DecodeError as error:
            raise InvalidInput(
                f"the supervisor does not understand this client ({error}); upgrade both"
            ) from None
        services = self._services
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in hello.environment.items()}
        environment = Environment(variables, hello.caller_env.cwd)
        if variables and (not hello.claim or hello.claim.agent):
            services.hosts.environments.add(environment)
        if hello.claim:
            caller = await membership.admit(services, hello.claim, hello.via, hello.caller_env)
        else:
            caller = Caller(via=hello.via, caller_env=hello.caller_env)
            services.hosts.use_environment(hello.caller_env)
        # A newer client replaces this supervisor, unless that would lose a run.
        has_unrecoverable_run = any(
            Guarantee.RECOVERY in active.live.missing_guarantees for active in services.runs.active.values()
        )
        if (hello.build > wire.build() and not has_unrecoverable_run) or services.paths.is_replaced():
            services.shutdown.set()
        welcome = wire.Welcome(os.getpid(), services.shutdown.is_set(), protocol=wire.PROTOCOL)
        await self._send(wire.encode(wire.Kind.REPLY, welcome))
        return None if welcome.outdated else Session(services, caller, pid, environment)

    async def _serve_requests(self, session: Session) -> None:
        body = await self._receive()
        while not self._services.paths.is_replaced():  # or else the client retries with the next supervisor
            try:
                request = _request_decoder.decode(body)
            except msgspec.DecodeError as error:
                raise InvalidInput(
                    f"the request is not understood ({error}); try `runwatch supervisor stop`"
                ) from None
            answering = asyncio.create_task(self._answer(session, request))
            try:
                body = await self._receive()  # reading meanwhile is how we notice that the client left
            except BaseException:
                if OPERATIONS[type(request)].changes:  # a change is never left half made
                    await asyncio.wait([answering], timeout=5 if self._services.shutdown.is_set() else None)
                answering.cancel()
                raise
            finally:
                await asyncio.wait([answering])
        self._services.shutdown.set()

    async def _answer(self, session: Session, request: Request) -> None:
        """Send the replies to a request, or the error that it ends in."""
        self._current_request = request
        with suppress(ConnectionError):
            try:
                frame = await self._handle(session, request)
            except RunwatchError as error:
                frame = wire.encode_error(await membership.error_for_caller(session, request, error))
            except Exception as error:
                if isinstance(error, ConnectionError) and self._writer.is_closing():
                    return
                logger.exception("%s failed", type(request).__name__)
                what = type(error).__name__ if session.caller.membership else repr(error)
                log = self._services.paths.supervisor_log
                failure = RunwatchError(f"the supervisor failed ({what}); please report it, with {log}")
                frame = wire.encode_error(await membership.error_for_caller(session, request, failure))
            finally:
                self._current_request = None
            await self._send(frame)

    async def _handle(self, session: Session, request: Request) -> bytearray:
        """Authorize a request and call its handler. Send any streamed replies, and return the last frame."""
        membership.refresh(session)
        authorize(session.caller, request)
        operation = OPERATIONS[type(request)]
        if operation.needs_settings:
            self._services.current_settings()
        answer = operation.handle(session, request)
        if not isinstance(answer, AsyncGenerator):
            return wire.encode(wire.Kind.REPLY, membership.reply_for_caller(session, await answer))
        async with aclosing(answer):
            async for reply in answer:
                # The frame is not kept while the reader is slow.
                self._writer.write(wire.encode(wire.Kind.REPLY, membership.reply_for_caller(session, reply)))
                await self._writer.drain()
        return wire.encode(wire.Kind.END, None)

    async def _receive(self) -> bytes:
        size, _ = wire.HEADER.unpack(await self._reader.readexactly(wire.HEADER.size))
        if size > wire.LARGEST_REQUEST:
            raise TooLarge("the request is over the limit of 16 MiB; send large input on stdin")
        return await self._reader.readexactly(size)

    async def _send(self, frame: bytearray) -> None:
        self._writer.write(frame)
        await self._writer.drain()

    async def _send_final_error(self, error: RunwatchError) -> None:
        """Say why the connection is being closed, without waiting long for a client that does not read."""
        try:
            async with asyncio.timeout(FINAL_ERROR_SECONDS):
                await self._send(wire.encode_error(error))
        except TimeoutError:
            self._writer.transport.abort()


def _require_own_user(connection: socket.socket) -> int:
    """Return the id of the process at the other end. Raise NotAllowed if it is another user's."""
    if hasattr(socket, "SO_PEERCRED"):
        pid, uid, _ = struct.unpack("3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    else:  # macOS: LOCAL_PEERCRED gives a struct xucred, and LOCAL_PEERPID the id
        try:
            _, uid = struct.unpack_from("2I", connection.getsockopt(0, 1, 76))
            pid = connection.getsockopt(0, 2)
        except OSError:  # unlike Linux, it forgets a client that has left
            raise ConnectionResetError from None
    if uid != os.geteuid():
        raise NotAllowed("this supervisor belongs to another user; set RUNWATCH_HOME to a folder of your own")
    return int(pid)
