"""Starts runners, keeps a few idle for the next run, and dismisses those that a break left behind."""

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

IDLE_SECONDS = 8  # a fresh exec costs tens of milliseconds, so a runner waits this long for another run
MAX_IDLE = 8  # for each target and user
MAX_STARTING = 16  # on one host
START_SECONDS = 60
WARMING_SECONDS = 10
QUIT_SECONDS = 2
KEY_SIZE = 16
DISABLED_MESSAGE = "the host has `runner = false`; `runwatch host edit {} --runner` allows it"


class RunnerGone(Exception):
    """No runner with the right key listens at the address."""


class RunnerPool:
    """The runners of one state folder, on every host."""

    def __init__(self, folder_id: str, secret: bytes, allowed: Callable[[Host], bool]) -> None:
        """`secret` is what the runners' keys are derived from. `allowed` says whether a host may have any."""
        self.prefix = f".runwatch-{folder_id}-"  # starts the name of every file and socket of our runners
        self._secret, self._allowed = secret, allowed
        self.reserved: set[str] = set()  # the addresses of the runners that hold an unfinished run
        self.dismisses_strays = True  # a stray is a runner of ours that is neither linked nor reserved
        self._linked: set[str] = set()  # the addresses of the runners that we have a link to
        self._idle: dict[ExecTarget, dict[RunnerLink, asyncio.Task[None]]] = {}
        self._dismissals: set[asyncio.Task[None]] = set()
        self._warming: dict[ExecTarget, asyncio.Event] = {}
        self._starting: dict[Host, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_STARTING))

    async def acquire(self, target: ExecTarget, *, for_recovery: bool = False) -> RunnerLink:
        """Return an idle or a new runner, which the caller must release, dismiss or close.

        Raise NoRunner if the target can't have one. A run that has a runner is recovered through another,
        so `for_recovery` gets one even if the host has since turned them off.
        """
        if not for_recovery and not self._allowed(target.host):
            raise NoRunner(DISABLED_MESSAGE.format(target.host.name))
        if warming := self._warming.get(target):
            await warming.wait()
        while idle := self._idle.get(target):
            link, idle_task = idle.popitem()
            if not idle:
                del self._idle[target]
            idle_task.cancel()
            try:
                await asyncio.wait([idle_task])
            except asyncio.CancelledError:
                self.dismiss(link)
                raise
            if idle_task.cancelled():  # or else the runner had just gone
                return link
        starting = asyncio.create_task(self._start(target))
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:  # a runner that is only let go of takes that for a break, and waits
            self._track_dismissal(self._dismiss_once_started(starting))
            raise

    async def reconnect(self, target: ExecTarget, address: str) -> RunnerLink:
        """Return a link to the runner at an address, through another one that relays it."""
        link = await self.acquire(target, for_recovery=True)
        try:
            link.send(protocol.frame(Kind.CONNECT, self._key_for(address), protocol.strings([address])))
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
    async def borrow(self, target: ExecTarget) -> AsyncIterator[RunnerLink]:
        """Lend a runner for a question about a run that has, or had, one of its own."""
        link = await self.acquire(target, for_recovery=True)
        try:
            yield link
        except BaseException:
            link.close()
            raise
        self.release(link)

    async def warm(self, target: ExecTarget) -> None:
        """Start a runner ahead of need. Any failure is left for whoever acquires one next to find."""
        if not self._allowed(target.host):
            return
        done = self._warming[target] = asyncio.Event()
        try:
            with suppress(HostFailed, LinkBroken, NoRunner, TimeoutError):
                async with asyncio.timeout(WARMING_SECONDS):
                    self.release(await self._start(target))
        finally:
            del self._warming[target]
            done.set()

    def release(self, link: RunnerLink) -> None:
        """Keep a runner for the next run, or dismiss it if there are enough or it is behind a relay."""
        if link.relayed or len(self._idle.get(link.target, ())) >= MAX_IDLE:
            self.dismiss(link)
        else:
            self._idle.setdefault(link.target, {})[link] = asyncio.create_task(self._keep_idle(link))

    def dismiss(self, link: RunnerLink, seconds: float = QUIT_SECONDS) -> asyncio.Task[None]:
        """Tell a runner to forget any run, and to exit once it has no processes to look after.

        Return a task that ends when it has exited, or after so many seconds.
        """
        link.send(protocol.frame(Kind.QUIT))
        return self._track_dismissal(self._close_after_exit(link, seconds))

    def dismiss_idle(self, host: Host, target_id: str) -> None:
        """Dismiss a target's idle runners, so that the next run asks the engine, which knows of a pause."""
        self._dismiss_idle([target for target in self._idle if target[:2] == (host, target_id)])

    async def close(self) -> None:
        """Dismiss the idle runners, and wait for every dismissal that is under way."""
        self._dismiss_idle(list(self._idle))
        await asyncio.gather(*self._dismissals)

    def _track_dismissal(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that `close` will wait for."""
        task = asyncio.create_task(work)
        self._dismissals.add(task)
        task.add_done_callback(self._dismissals.discard)
        return task

    async def _dismiss_once_started(self, starting: asyncio.Task[RunnerLink]) -> None:
        with suppress(RunwatchError, LinkBroken, NoRunner, TimeoutError):  # nobody wants it any more
            async with asyncio.timeout(QUIT_SECONDS):
                link = await starting
            await self.dismiss(link)

    def _dismiss_idle(self, targets: list[ExecTarget]) -> None:
        for target in targets:
            for link, idle_task in self._idle.pop(target).items():
                idle_task.cancel()
                self.dismiss(link)

    async def _keep_idle(self, link: RunnerLink) -> None:
        """Dismiss an idle runner when its time is up or its link ends. `acquire` cancels this."""
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_SECONDS):
                await link.wait_closed()
        idle = self._idle.get(link.target, {})
        idle.pop(link, None)
        if not idle:
            self._idle.pop(link.target, None)
        self.dismiss(link)

    async def _close_after_exit(self, link: RunnerLink, seconds: float) -> None:
        """Close the link, but wait a little first, as closing at once could lose the order to quit.

        If it is lost after all, the next runner in that target dismisses this one as a stray.
        """
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await link.wait_closed()
        finally:
            link.close()

    async def _start(self, target: ExecTarget) -> RunnerLink:
        """Start a new runner, and meanwhile ask the host which start of the target it is in."""
        async with self._starting[target.host]:
            inspecting = asyncio.ensure_future(target.host.inspect(target.target_id))
            link = None
            try:
                async with asyncio.timeout(START_SECONDS):
                    link = await start_runner(target, self.prefix, self._handshake)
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

    async def _handshake(self, link: RunnerLink) -> None:
        """Give a new runner its address and key, and have it dismiss any strays in its target."""
        address = link.address = self.prefix + secrets.token_hex(8)
        self._linked.add(address)
        link.on_close = lambda: self._linked.discard(address)
        link.send(
            protocol.frame(Kind.GREP, protocol.strings(["/proc/net/unix", f"@{self.prefix}"])),
            protocol.frame(Kind.HELLO, self._key_for(address), protocol.strings([address])),
        )
        others = protocol.decode((await link.expect(Kind.LINES)).payload)
        reply = await link.expect(Kind.READY, Kind.REFUSED)
        if reply.kind is Kind.REFUSED:
            raise NoRunner("the target may not open a Unix socket; allow that in its security profile")
        link.ready = Ready.parse(reply.payload)
        for other in set(re.findall(rf"@({re.escape(self.prefix)}[0-9a-f]{{16}})$", others, re.MULTILINE)):
            if self.dismisses_strays and other not in self._linked and other not in self.reserved:
                link.send(protocol.frame(Kind.DISMISS, self._key_for(other), protocol.strings([other])))

    def _key_for(self, address: str) -> bytes:
        """Return the key of the runner at an address. It is derived, so that a stray's is known too."""
        return hmac.digest(self._secret, address.encode(), "sha256")[:KEY_SIZE]
