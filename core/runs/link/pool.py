"""Keeps a few shells open for each target and user, since a fresh exec costs far more than a run."""

import asyncio
import itertools
import logging
import re
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from runwatch.core.hosts.base import Host
from runwatch.core.model.errors import HostFailed
from runwatch.core.runs.link import orders
from runwatch.core.runs.link.replies import LinkBroken
from runwatch.core.runs.link.shell import TAG_VARIABLE, NoShell, Place, Shell

IDLE_SECONDS = 8
MOST_IDLE = 8
MOST_OPENING = 16  # on one host
REPLY_SECONDS = 30
WARMING_SECONDS = 10

logger = logging.getLogger(__name__)


@dataclass
class _Shells:
    open: set[Shell] = field(default_factory=set)
    idle: dict[Shell, asyncio.Task[None]] = field(default_factory=dict)
    closings: int = 0  # each of which may have left something behind
    swept_at: int = -1
    sweeping: asyncio.Lock = field(default_factory=asyncio.Lock)


class ShellPool:
    def __init__(self, owner: str, journal_in_use: Callable[[str], bool]) -> None:
        self.journal_prefix = f".runwatch-{owner}-"
        self._owner = owner
        self._journal_in_use = journal_in_use
        epoch = secrets.token_hex(4)
        self._tags = (f"{owner}-{epoch}-{number}" for number in itertools.count())
        self._live_tags: set[str] = set()
        self._places: dict[Place, _Shells] = {}
        self._warming: dict[Place, asyncio.Event] = {}
        self._opening: dict[Host, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MOST_OPENING))

    @property
    def busy(self) -> int:
        return sum(len(shells.open) - len(shells.idle) for shells in self._places.values())

    async def take(self, place: Place) -> Shell:
        """The caller closes it, or gives it back idle."""
        if warming := self._warming.get(place):
            await warming.wait()
        while (shells := self._places.get(place)) and shells.idle:
            shell, watcher = shells.idle.popitem()
            watcher.cancel()
            await asyncio.wait([watcher])
            if shell in shells.open:
                return shell
        return await self._open(place)

    async def warm(self, place: Place) -> None:
        """Opens a shell ahead of need, for whoever asks next. A failure is theirs to find."""
        done = self._warming[place] = asyncio.Event()
        try:
            with suppress(HostFailed, LinkBroken, NoShell, TimeoutError):
                async with asyncio.timeout(WARMING_SECONDS):
                    self.give_back(await self._open(place))
        finally:
            del self._warming[place]
            done.set()

    async def _open(self, place: Place) -> Shell:
        async with self._opening[place.host]:
            shell = Shell(place, next(self._tags), self._closed)
            self._places.setdefault(place, _Shells()).open.add(shell)
            self._live_tags.add(shell.tag)
            await shell.open()
        return shell

    def give_back(self, shell: Shell) -> None:
        shells = self._places[shell.place]
        if len(shells.idle) < MOST_IDLE:
            shells.idle[shell] = asyncio.create_task(self._close_when_unused(shell))
        else:
            shell.close()

    @asynccontextmanager
    async def borrow(self, place: Place) -> AsyncIterator[Shell]:
        shell = await self.take(place)
        try:
            yield shell
        except BaseException:
            shell.close()
            raise
        self.give_back(shell)

    async def sweep(self, shell: Shell) -> None:
        """Ends this state folder's shells whose link is dead, and removes the journals of finished runs."""
        shells = self._places[shell.place]
        needed = shells.closings
        async with shells.sweeping:
            if shells.swept_at >= needed:
                return
            closings, found = shells.closings, set()
            try:
                async with asyncio.timeout(REPLY_SECONDS):
                    folders = orders.assignments(journal_dirs=orders.words(shell.place.journal_dirs))
                    await shell.order(f"{folders}\nsurvey {self._owner}")
                    while (line := await shell.line()) != "idle":
                        found.add(line)
                    if order := self._clean_up(found):
                        await shell.order(f"{order}\necho idle")
                        await shell.line()
            except TimeoutError:
                raise LinkBroken("a shell in the target does not answer") from None
            shells.swept_at = closings

    async def close(self) -> None:
        watchers = [watcher for shells in self._places.values() for watcher in shells.idle.values()]
        for shell in [shell for shells in self._places.values() for shell in shells.open]:
            shell.close()
        for watcher in watchers:
            watcher.cancel()
        await asyncio.gather(*watchers, return_exceptions=True)

    def _clean_up(self, found: set[str]) -> str:
        ours = [name for name in found if re.fullmatch(rf"(\.runwatch-|{TAG_VARIABLE}=)[0-9a-f-]+", name)]
        journals = [name for name in ours if name.startswith(".") and not self._journal_in_use(name)]
        tags = {name.partition("=")[2] for name in ours if "=" in name} - self._live_tags
        return f"discard {orders.words(journals)}\nretire {orders.words(tags)}" if journals or tags else ""

    async def _close_when_unused(self, shell: Shell) -> None:
        with suppress(TimeoutError, LinkBroken):
            async with asyncio.timeout(IDLE_SECONDS):
                await shell.receive()  # an idle shell says nothing, so this ends only with its link
        shell.close()

    def _closed(self, shell: Shell) -> None:
        shells = self._places[shell.place]
        shells.open.discard(shell)
        shells.idle.pop(shell, None)
        shells.closings += 1
        self._live_tags.discard(shell.tag)
        if not shells.open:
            del self._places[shell.place]
