"""A run's output, as the events that are logged and as the lines that are shown."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

OMISSION = " … "


class Stream(StrEnum):
    """Where an event came from. SYSTEM events are runwatch's own notes."""

    STDOUT = "stdout"
    STDERR = "stderr"
    SYSTEM = "system"


class Event(Struct, frozen=True, array_like=True):
    """One piece of a run's output, as it was read from the command."""

    seq: int  # -1 for output that an attached reader gets past the log's cap
    time: datetime
    stream: Stream
    data: bytes  # exactly as written
    offset: int  # where `data` starts in its stream
    lead: bytes = b""  # the start of a character that the stream's previous event left unfinished
    held: int = 0  # how many bytes at the end belong to a character that a later event finishes
    damaged: bool = False  # a system event in the place of output that fails its checksum

    @property
    def whole(self) -> bytes:
        """The bytes, with both ends moved back to a character's boundary."""
        joined = self.lead + self.data
        return joined[: len(joined) - self.held]

    @property
    def text(self) -> str:
        """The event's whole characters, with invalid bytes replaced."""
        return self.whole.decode(errors="replace")


class Line(Struct, frozen=True, array_like=True):
    """One line of a log."""

    number: int  # from 0
    time: datetime  # when its first byte arrived
    stream: Stream  # the stream of its first byte
    text: str  # no newline; escape sequences and carriage returns are as the command wrote them
    omitted: int = 0  # bytes left out of the middle of a very long line
    cut: int = 0  # where in `text` OMISSION stands for them


class LinePage(Struct, frozen=True):
    """Some consecutive lines of a log, and how many it has in all."""

    total: int  # a last line with no newline counts, and may still grow
    lines: list[Line]
    colors: str = ""  # the escape sequences that set the colours in force before the first of them
