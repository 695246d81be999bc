"""Hands output that the log does not keep to the attached reader, at that reader's pace."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runwatch.core.model.output import Event

LOOK_SECONDS = 1


class Spill:
    def __init__(self, expected: bool, may_return: Callable[[], bool], notify: Callable[[], None]) -> None:
        """A reader that is blocked on its own output can take any time to come back after a restart."""
        self.wanted = expected
        self.reader_present = False
        self.offered: list[Event] = []
        self._may_return, self._notify = may_return, notify
        self._moved = asyncio.Event()

    async def put(self, events: list[Event]) -> bool:
        """Whether the reader has them."""
        self.offered = list(events)
        self._notify()
        try:
            while self.wanted and self.offered:
                self._moved.clear()
                try:
                    async with asyncio.timeout(None if self.reader_present else LOOK_SECONDS):
                        await self._moved.wait()
                except TimeoutError:
                    self.wanted = self.reader_present or self._may_return()
            return not self.offered
        finally:
            self.offered = []

    def delivered(self, events: list[Event]) -> None:
        if events is self.offered:  # or a break withdrew them, and more are on offer by now
            self.offered = []
            self._moved.set()

    @contextmanager
    def reading(self) -> Iterator[None]:
        self.wanted = self.reader_present = True
        self._moved.set()
        try:
            yield
        finally:
            self.wanted = self.reader_present = False
            self._moved.set()
