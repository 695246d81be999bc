"""One `sh` in a target, with the runner loaded."""

import asyncio
import secrets
from collections.abc import Callable
from typing import NamedTuple

from runwatch.core.hosts.base import Host, Process, ProgramNotFound, StartFailed
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.output import Stream
from runwatch.core.runs import runner
from runwatch.core.runs.link.replies import Frame, LinkBroken, ReplyParser

TAG_VARIABLE = "RUNWATCH_SHELL"
GREETING_SECONDS = 30
LARGEST_GREETING = 8 << 20


class NoShell(Exception):
    pass


class Place(NamedTuple):
    host: Host
    target_id: str
    user: str | None
    sandbox: bool = False

    @property
    def journal_dirs(self) -> tuple[str, ...]:
        return (
            (self.host.sandboxes.private_folder(self.target_id),) if self.sandbox else self.host.journal_dirs
        )


class Shell:
    def __init__(self, place: Place, tag: str, on_close: Callable[["Shell"], None]) -> None:
        self.place = place
        self.tag = tag
        self.tools: frozenset[str] = frozenset()
        self.environment: dict[str, str] = {}  # the image's own, as a plain exec would have it
        self.incarnation = ""
        self.program = ""
        self.process: Process
        self._parser = ReplyParser()
        self._on_close: Callable[[Shell], None] | None = on_close

    async def open(self) -> None:
        inspecting = asyncio.ensure_future(self.place.host.inspect(self.place.target_id))
        try:
            async with asyncio.timeout(GREETING_SECONDS):
                await self._start_any_shell()
                if (inspection := await inspecting) is None:
                    raise StartFailed("its container no longer exists")
            self.incarnation = inspection.incarnation
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise LinkBroken("a shell in the target does not answer") from None
            raise
        finally:
            inspecting.cancel()
            await asyncio.gather(inspecting, return_exceptions=True)

    async def order(self, text: str) -> None:
        # In braces, an order that a break cuts short is a syntax error, and not a shorter command.
        await self.send(f"{{ {text}\n}}\n".encode(errors="surrogateescape"))

    async def send(self, data: bytes) -> None:
        try:
            await self.process.write(data)
        except HostUnreachable as error:
            raise LinkBroken(error.message) from None

    async def receive(self) -> str | Frame:
        """Safe to cancel."""
        while (reply := self._parser.next()) is None:
            stream, data = await self.read()
            if stream is Stream.STDOUT:
                self._parser.feed(data)
        return reply

    async def line(self) -> str:
        if isinstance(reply := await self.receive(), Frame):
            raise LinkBroken("output came where a reply was due")
        return reply

    async def read(self) -> tuple[Stream, bytes]:
        try:
            output = await self.process.read()
        except HostUnreachable as error:
            raise LinkBroken(error.message) from None
        if output is None:
            raise LinkBroken("the link to the target ended")
        return output

    def close(self) -> None:
        if hasattr(self, "process"):
            self.process.close()
        if on_close := self._on_close:
            self._on_close = None
            on_close(self)

    async def _start_any_shell(self) -> None:
        for program in ("/bin/sh", "sh"):
            self.program = program
            try:
                self.process = await self.place.host.spawn(
                    self.place.target_id,
                    (program, "-s"),
                    user=self.place.user,
                    env={TAG_VARIABLE: f"{self.tag}."},
                )
                try:
                    return await self._greet()
                except LinkBroken:
                    await self.process.confirm_started()
                    raise
            except ProgramNotFound:
                if hasattr(self, "process"):
                    self.process.close()
        raise NoShell

    async def _greet(self) -> None:
        end = secrets.token_hex(16)
        await self.send(runner.script() + f"greet {end}\n".encode())
        greeting = b""
        while not greeting.endswith(f"{end}\n".encode()):
            stream, data = await self.read()
            greeting += data if stream is Stream.STDOUT else b""
            if len(greeting) > LARGEST_GREETING:
                raise LinkBroken("the target's sh does not behave as a shell")
        tools, _, environment = greeting[: -len(end) - 1].decode(errors="surrogateescape").partition("\n")
        self.tools = frozenset(tools.split())
        variables = (entry.partition("=") for entry in environment.split("\0"))
        self.environment = {
            name: value for name, equals, value in variables if equals and name != TAG_VARIABLE
        }
