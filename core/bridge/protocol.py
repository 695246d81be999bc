"""As much of MCP as a server of tools speaks.

The SDK's server would not do: it keeps a session, which a restart of the supervisor would lose.
"""

import asyncio
import logging
from typing import Any

import msgspec

import runwatch
from runwatch.core.bridge.toolbox import Toolbox, told_inside
from runwatch.core.model.errors import RunwatchError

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

logger = logging.getLogger(__name__)


class _Message(msgspec.Struct):
    method: str | None = None
    id: int | str | None = None
    params: dict[str, Any] | None = None


class Server:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._calls: dict[tuple[str, object], asyncio.Task[Any]] = {}  # by session and request id
        self._turns = asyncio.Semaphore(CALLS_AT_ONCE)

    async def answer(self, message_id: str, text: bytes) -> bytes:
        """Nothing, for a message that is owed nothing."""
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
                    result = _welcome(params.get("protocolVersion"))
                case "ping":
                    result = {}
                case "tools/list":
                    result = {"tools": self._toolbox.listing()}
                case "tools/call":
                    return await self._call(message_id, (session, str(message.id)), message.id, params)
                case _:
                    return _error(message.id, NO_SUCH_METHOD, f"there is no method {message.method[:100]}")
        except RunwatchError as error:
            return _error(message.id, INTERNAL, told_inside(error))
        except Exception:  # its client waits until it has an answer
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

        async def in_turn() -> tuple[str, bool]:
            async with self._turns:
                try:
                    outcome = await self._toolbox.call(message_id, name, arguments)
                except RunwatchError as error:
                    return told_inside(error), True
            return outcome.text, outcome.failure is not None

        call = self._calls[key] = asyncio.create_task(in_turn())
        try:
            await asyncio.wait([call])
        finally:
            call.cancel()
            await asyncio.wait([call])
            self._calls.pop(key, None)
        text, failed = ("the call was cancelled", True) if call.cancelled() else call.result()
        return _result(request_id, {"content": [{"type": "text", "text": text}], "isError": failed})


def _welcome(wanted: object) -> dict[str, Any]:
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
