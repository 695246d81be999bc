"""Starts runners, keeps a few idle for the next run, and clears away those that a break left behind."""

import asyncio
import hmac
import re
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from runwatch.core.hosts.base import Host, StartFailed
from runwatch.core.model.errors import HostFailed, RunwatchError
from runwatch.core.runner import protocol
from runwatch.core.runner.boot import NoRunner, start_runner
from runwatch.core.runner.link import ExecTarget, RunnerLink
from runwatch.core.runner.protocol import Errno, Kind, LinkBroken, Ready

IDLE_SECONDS = 8
MOST_IDLE = 8  # in one place
MOST_STARTING = 16  # on one host
START_SECONDS = 60
WARMING_SECONDS = 10
QUIT_SECONDS = 2
KEY_SIZE = 16
TURNED_OFF = "the host has `runner = false`; `runwatch host edit {} --runner` allows it"


class RunnerGone(Exception):
    """No runner with the right key listens at the address."""


class RunnerPool:
    def __init__(self, owner: str, secret: bytes, allowed: Callable[[Host], bool]) -> None:
        """`owner` names this state folder. `has_run` says whether an unfinished run has an address."""
        self.prefix = f".runwatch-{owner}-"
        self._secret, self._allowed = secret, allowed
        self.reserved: set[str] = set()
        self.dismisses_strays = True
        self._addresses: set[str] = set()  # of the runners that have a link
        self._idle: dict[ExecTarget, dict[RunnerLink, asyncio.Task[None]]] = {}
        self._leaving: set[asyncio.Task[None]] = set()
        self._warming: dict[ExecTarget, asyncio.Event] = {}
        self._starting: dict[Host, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MOST_STARTING))

    async def acquire(self, place: ExecTarget, *, for_recovery: bool = False) -> RunnerLink:
        """Returns an idle runner, which the caller gives back, dismisses or closes.

        A run that has a runner is recovered through another even if the host has since turned them off.
        """
        if not for_recovery and not self._allowed(place.host):
            raise NoRunner(TURNED_OFF.format(place.host.name))
        if warming := self._warming.get(place):
            await warming.wait()
        while idle := self._idle.get(place):
            link, watcher = idle.popitem()
            if not idle:
                del self._idle[place]
            watcher.cancel()
            try:
                await asyncio.wait([watcher])
            except asyncio.CancelledError:
                self.dismiss(link)
                raise
            if watcher.cancelled():
                return link
        starting = asyncio.create_task(self._start(place))
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:  # a runner that is only let go of takes that for a break, and waits
            self._await_at_close(self._dismiss_once_started(starting))
            raise

    async def reconnect(self, place: ExecTarget, address: str) -> RunnerLink:
        """Returns a link to the runner at an address, through a further one that relays it."""
        link = await self.acquire(place, for_recovery=True)
        try:
            link.send(protocol.frame(Kind.CONNECT, self._key(address), protocol.strings([address])))
            reply = await link.expect(Kind.READY, Kind.REFUSED)
            if reply.kind is Kind.READY:
                link.ready, link.relayed = Ready.parse(reply.payload), True
                return link
            error = protocol.number_in(reply.payload)
        except BaseException:
            link.close()
            raise
        self.release(link)
        if error in (Errno.ECONNREFUSED, Errno.EACCES):
            raise RunnerGone
        raise LinkBroken("the runner does not answer")

    @asynccontextmanager
    async def borrow(self, place: ExecTarget) -> AsyncIterator[RunnerLink]:
        """Lends a runner for a question about a run that has, or had, one of its own."""
        link = await self.acquire(place, for_recovery=True)
        try:
            yield link
        except BaseException:
            link.close()
            raise
        self.release(link)

    async def warm(self, place: ExecTarget) -> None:
        """Starts a runner ahead of need, for whoever asks next. A failure is theirs to find."""
        if not self._allowed(place.host):
            return
        done = self._warming[place] = asyncio.Event()
        try:
            with suppress(HostFailed, LinkBroken, NoRunner, TimeoutError):
                async with asyncio.timeout(WARMING_SECONDS):
                    self.release(await self._start(place))
        finally:
            del self._warming[place]
            done.set()

    def release(self, link: RunnerLink) -> None:
        if link.relayed or len(self._idle.get(link.place, ())) >= MOST_IDLE:
            self.dismiss(link)
        else:
            self._idle.setdefault(link.place, {})[link] = asyncio.create_task(self._keep_idle(link))

    def dismiss(self, link: RunnerLink, seconds: float = QUIT_SECONDS) -> asyncio.Task[None]:
        """Tells a runner to forget any run, and to exit once it has no processes to look after.

        The task that is returned ends when it has, or after so many seconds.
        """
        link.send(protocol.frame(Kind.QUIT))
        return self._await_at_close(self._see_off(link, seconds))

    def dismiss_idle(self, host: Host, target_id: str) -> None:
        """Makes the next run ask the engine, which refuses a target that is paused."""
        self._dismiss_idle([place for place in self._idle if place[:2] == (host, target_id)])

    async def close(self) -> None:
        self._dismiss_idle(list(self._idle))
        await asyncio.gather(*self._leaving)

    def _await_at_close(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._leaving.add(task)
        task.add_done_callback(self._leaving.discard)
        return task

    async def _dismiss_once_started(self, starting: asyncio.Task[RunnerLink]) -> None:
        with suppress(RunwatchError, LinkBroken, NoRunner, TimeoutError):  # nobody wants it any more
            async with asyncio.timeout(QUIT_SECONDS):
                link = await starting
            await self.dismiss(link)

    def _dismiss_idle(self, places: list[ExecTarget]) -> None:
        for place in places:
            for link, watcher in self._idle.pop(place).items():
                watcher.cancel()
                self.dismiss(link)

    async def _keep_idle(self, link: RunnerLink) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_SECONDS):
                await link.wait_closed()
        idle = self._idle.get(link.place, {})
        idle.pop(link, None)
        if not idle:
            self._idle.pop(link.place, None)
        self.dismiss(link)

    async def _see_off(self, link: RunnerLink, seconds: float) -> None:
        """Waits a little, as closing at once could lose the last order. A later sweep gives it again."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await link.wait_closed()
        finally:
            link.close()

    async def _start(self, place: ExecTarget) -> RunnerLink:
        async with self._starting[place.host]:
            inspecting = asyncio.ensure_future(place.host.inspect(place.target_id))
            link = None
            try:
                async with asyncio.timeout(START_SECONDS):
                    link = await start_runner(place, self.prefix, self._greet)
                    if (inspection := await inspecting) is None:
                        raise StartFailed("its container no longer exists")
                link.incarnation = inspection.incarnation
                return link
            except BaseException as error:
                if link:
                    link.close()
                if isinstance(error, TimeoutError):
                    raise LinkBroken("the target does not answer") from None
                raise
            finally:
                inspecting.cancel()
                await asyncio.gather(inspecting, return_exceptions=True)

    async def _greet(self, link: RunnerLink) -> None:
        address = link.address = self.prefix + secrets.token_hex(8)
        self._addresses.add(address)
        link.on_close = lambda: self._addresses.discard(address)
        link.send(
            protocol.frame(Kind.GREP, protocol.strings(["/proc/net/unix", f"@{self.prefix}"])),
            protocol.frame(Kind.HELLO, self._key(address), protocol.strings([address])),
        )
        others = protocol.decode((await link.expect(Kind.LINES)).payload)
        reply = await link.expect(Kind.READY, Kind.REFUSED)
        if reply.kind is Kind.REFUSED:
            raise NoRunner("the target may not open a Unix socket; allow that in its security profile")
        link.ready = Ready.parse(reply.payload)
        for other in set(re.findall(rf"@({re.escape(self.prefix)}[0-9a-f]{{16}})$", others, re.MULTILINE)):
            if self.dismisses_strays and other not in self._addresses and other not in self.reserved:
                link.send(protocol.frame(Kind.DISMISS, self._key(other), protocol.strings([other])))

    def _key(self, address: str) -> bytes:
        return hmac.digest(self._secret, address.encode(), "sha256")[:KEY_SIZE]
