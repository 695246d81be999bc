"""Hands output that the log does not keep to the attached reader, at that reader's pace."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runwatch.core.model.output import Event

ARRIVAL_SECONDS = 15


class Spill:
    def __init__(self, expected: bool, notify: Callable[[], None]) -> None:
        self.wanted = expected
        self.reader_present = False
        self.offered: list[Event] = []
        self._notify = notify
        self._moved = asyncio.Event()

    async def put(self, events: list[Event]) -> bool:
        """Whether the reader has them."""
        self.offered = events
        self._notify()
        try:
            while self.wanted and self.offered:
                self._moved.clear()
                try:
                    async with asyncio.timeout(None if self.reader_present else ARRIVAL_SECONDS):
                        await self._moved.wait()
                except TimeoutError:
                    self.wanted = False
            return not self.offered
        finally:
            self.offered = []

    def delivered(self) -> None:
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
