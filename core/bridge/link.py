"""One exec of relay.sh."""

import asyncio
import re

import msgspec

from runwatch.core.hosts.base import Process
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.output import Stream
from runwatch.core.runs.link.shell import Place

RELAY, CONNECT = script(__package__, "relay.sh"), script(__package__, "connect.sh")
LARGEST_MESSAGE = 1 << 20
MESSAGE_ID = re.compile(rb"\d{1,10}\.\d{1,20}")
OPEN_SECONDS = 30


class NoRoom(HostFailed):
    pass


class Link:
    def __init__(self, process: Process) -> None:
        self.config_path = ""
        self._process = process
        self._unread = bytearray()

    @classmethod
    async def open(cls, place: Place, name: str) -> "Link":
        argv = ["/bin/sh", "-c", RELAY, "bridge", name, CONNECT, *place.journal_dirs]
        link = cls(await place.host.spawn(place.target_id, argv, user=place.user))
        try:
            async with asyncio.timeout(OPEN_SECONDS):
                await link._greet()
        except BaseException as error:
            link.close()
            if isinstance(error, TimeoutError):
                raise HostUnreachable("the bridge in the target gave no answer") from None
            raise
        return link

    async def receive(self) -> tuple[str, bytes]:
        """A message's id, and its text, of which little over the limit is kept."""
        while True:
            if (line := await self._line()) is None:
                raise HostUnreachable("the bridge's link ended")
            message_id, _, text = line.partition(b" ")
            if MESSAGE_ID.fullmatch(message_id):
                return message_id.decode(), text

    async def answer(self, message_id: str, text: bytes) -> None:
        await self._process.write(b"%b %b\n" % (message_id.encode(), text))

    async def remove_files(self) -> None:
        await self._process.write(b"close\n")
        while await self._process.read():
            pass

    def close(self) -> None:
        self._process.close()

    async def _greet(self) -> None:
        await self._process.confirm_started()
        if (folder := await self._line()) and folder.startswith(b"/"):
            path = folder.decode(errors="replace")
            server = {"type": "stdio", "command": "/bin/sh", "args": [f"{path}/connect"]}
            await self._process.write(msgspec.json.encode({"mcpServers": {"runwatch": server}}) + b"\n")
            if await self._line() == b"ready":
                self.config_path = f"{path}/mcp.json"
                return
        if await self._process.exit_code() is None:
            raise HostUnreachable("the bridge's link ended")
        raise NoRoom("it needs somewhere to write, and mkdir, mkfifo, mv and rm")

    async def _line(self) -> bytes | None:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            del self._unread[LARGEST_MESSAGE + 64 :]
            searched = len(self._unread)
            if not (piece := await self._process.read()):
                return None
            if piece[0] is Stream.STDOUT:
                self._unread += piece[1]
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        return line
