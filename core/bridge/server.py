"""The MCP server that a run reaches from inside its target, through any number of broken links.

It speaks only as much of MCP as tools need. The SDK's server would not do, because it keeps a session, which
a restart of the supervisor would lose.
"""

import asyncio
import logging
import struct
from collections import OrderedDict
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

import runwatch
from runwatch.core.bridge.tools import BridgeServices, Toolbox, message_for_target
from runwatch.core.model.errors import HostFailed, RunwatchError
from runwatch.core.runner.link import Channel
from runwatch.core.runner.protocol import Frame, Kind, LinkBroken, Parser, frame
from runwatch.core.runs.context import RunContext
from runwatch.core.tasks import background_tasks

VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS, INTERNAL = (
    -32700,
    -32600,
    -32601,
    -32602,
    -32603,
)
CALLS_AT_ONCE = 8
LARGEST_MESSAGE = 1 << 20

MOST_UNANSWERED = 64
CACHED_ANSWERS, CACHED_BYTES = 256, 16 << 20  # sent again if a broken link has lost them
MESSAGE_ID = struct.Struct("<QI")  # the message's number, and its client's process id

logger = logging.getLogger(__name__)


class _Client:
    """One connection from a client. After a break, the client makes another and sends its messages again."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._writing = asyncio.Lock()

    async def answer(self, message_id: bytes, text: bytes) -> None:
        async with self._writing:
            await self.channel.write(frame(Kind.MESSAGE, message_id, text))


class Bridge:
    """Receives one run's messages, and sees that each is carried out once, however often it is sent."""

    def __init__(self, services: BridgeServices, context: RunContext) -> None:
        self._live, self._server = context.live, _McpServer(Toolbox(context, services))
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting_clients: dict[bytes, _Client] = {}  # by the id of the message in progress
        self._answers: OrderedDict[bytes, bytes] = OrderedDict()
        self._slots = asyncio.Semaphore(MOST_UNANSWERED)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Answer the clients that the run's runner accepts, for as long as the block lasts."""
        try:
            async with background_tasks(self._abort_when_stopped()):
                yield
        finally:
            await self._close()

    def accept(self, channel: Channel) -> None:
        """Start serving a client's new connection."""
        self._spawn(self._serve(_Client(channel)))

    async def _abort_when_stopped(self) -> None:
        """Cancel the calls in progress once the run is told to stop."""
        await self._live.until(lambda: self._live.run.stopping)
        self._server.abort_calls()

    async def _close(self) -> None:
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, client: _Client) -> None:
        parser = Parser()
        with suppress(HostFailed, LinkBroken):  # the client connects again, if it is still there
            while data := await client.channel.read():
                parser.feed(data)
                while parser.messages:
                    message = parser.messages.popleft()
                    if isinstance(message, Frame) and len(payload := message.payload) >= MESSAGE_ID.size:
                        await self._receive(client, payload[: MESSAGE_ID.size], payload[MESSAGE_ID.size :])
        await client.channel.close()

    async def _receive(self, client: _Client, message_id: bytes, text: bytes) -> None:
        await self._slots.acquire()
        if message_id not in self._waiting_clients and message_id not in self._answers:
            self._waiting_clients[message_id] = client
            self._spawn(self._answer(message_id, text))
            return
        self._slots.release()
        if message_id in self._waiting_clients:
            self._waiting_clients[message_id] = client
        else:
            await client.answer(message_id, self._answers[message_id])

    async def _answer(self, message_id: bytes, text: bytes) -> None:
        number, pid = MESSAGE_ID.unpack(message_id)
        try:
            answer = self._answers[message_id] = await self._server.answer(f"{pid}.{number}", text)
            while len(self._answers) > CACHED_ANSWERS or sum(map(len, self._answers.values())) > CACHED_BYTES:
                self._answers.popitem(last=False)
            await self._waiting_clients.pop(message_id).answer(message_id, answer)
        finally:
            self._slots.release()


class _Message(msgspec.Struct):
    """The parts of a JSON-RPC request or notification that the server reads."""

    method: str | None = None
    id: int | str | None = None
    params: dict[str, Any] | None = None


class _McpServer:
    """Answers JSON-RPC messages from a run's tools."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._calls: dict[tuple[str, object], asyncio.Task[Any]] = {}  # by session and request id
        self._call_slots = asyncio.Semaphore(CALLS_AT_ONCE)

    async def answer(self, message_id: str, text: bytes) -> bytes:
        """Return the answer to a message. It is empty for one that expects none, such as a notification."""
        if len(text) > LARGEST_MESSAGE:
            return _error(None, INVALID_REQUEST, "a message is at most 1 MiB; send less")
        try:
            message = msgspec.json.decode(text, type=_Message) if text.strip() else _Message()
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return _error(None, PARSE_ERROR, f"that is not a JSON-RPC message: {error}")
        params, session = message.params or {}, message_id.partition(".")[0]
        if message.method == "notifications/cancelled" and (
            call := self._calls.get((session, str(params.get("requestId"))))
        ):
            call.cancel()
        if message.method is None or message.id is None:
            return b""
        try:
            match message.method:
                case "initialize":
                    result = _initialize_result(params.get("protocolVersion"))
                case "ping":
                    result = {}
                case "tools/list":
                    result = {"tools": self._toolbox.listing()}
                case "tools/call":
                    return await self._call(message_id, (session, str(message.id)), message.id, params)
                case _:
                    return _error(message.id, NO_SUCH_METHOD, f"there is no method {message.method[:100]}")
        except RunwatchError as error:
            return _error(message.id, INTERNAL, message_for_target(error))
        except Exception:  # the client would otherwise wait for ever
            logger.exception("the message %s over a bridge failed", message_id)
            return _error(message.id, INTERNAL, "runwatch failed at this; its owner should see its log")
        return _result(message.id, result)

    def abort_calls(self) -> None:
        for call in self._calls.values():
            call.cancel()

    async def _call(
        self, message_id: str, key: tuple[str, object], request_id: object, params: dict[str, Any]
    ) -> bytes:
        name, arguments = params.get("name"), params.get("arguments") or {}
        if not isinstance(name, str) or not isinstance(arguments, dict):
            return _error(request_id, INVALID_PARAMS, "a call has a `name`, and an object of `arguments`")

        async def call_tool() -> tuple[str, bool]:
            async with self._call_slots:
                try:
                    result = await self._toolbox.call(message_id, name, arguments)
                except RunwatchError as error:
                    return message_for_target(error), True
            return result.text, result.failure is not None

        call = self._calls[key] = asyncio.create_task(call_tool())
        try:
            await asyncio.wait([call])
        finally:
            call.cancel()
            await asyncio.wait([call])
            self._calls.pop(key, None)
        text, failed = ("the call was cancelled", True) if call.cancelled() else call.result()
        return _result(request_id, {"content": [{"type": "text", "text": text}], "isError": failed})


def _initialize_result(wanted: object) -> dict[str, Any]:
    return {
        "protocolVersion": wanted if wanted in VERSIONS else VERSIONS[0],
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "runwatch", "version": runwatch.__version__},
    }


def _result(request_id: object, result: object) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def _error(request_id: object, code: int, message: str) -> bytes:
    return msgspec.json.encode(
        {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
    )
