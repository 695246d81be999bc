"""Many runs' output on one pair of streams: whole lines, each after its target's name."""

import os
import re
from collections.abc import Sequence
from itertools import cycle

from runwatch.cli import console
from runwatch.cli.following.relay import Relay, Sink, to_own_streams
from runwatch.cli.views.table import width
from runwatch.core.model.display import printable
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Run

# A longer line is broken, so that memory stays flat however many runs never end theirs.
LONGEST_LINE = 1 << 20
ALL_UNENDED_LINES = 32 << 20
STEP = 64 << 10  # a prefix on each of many short lines multiplies their size

_COLORS: tuple[console.Style, ...] = ("cyan", "purple", "blue", "yellow", "green")
_DESCRIPTORS = {Stream.STDOUT: console.STDOUT, Stream.STDERR: console.STDERR}
_REDRAW = re.compile(rb"\r(?![\r\n])")


def prefixed_relays(runs: Sequence[Run], sink: Sink = to_own_streams) -> dict[str, Relay]:
    names = [printable(run.target) for run in runs]
    widest, longest = max(map(width, names)), min(LONGEST_LINE, ALL_UNENDED_LINES // len(runs))
    return {
        run.id: PrefixedRelay(sink, name, " " * (widest - width(name)), color, longest)
        for run, name, color in zip(runs, names, cycle(_COLORS))
    }


class PrefixedRelay(Relay):
    def __init__(self, sink: Sink, target: str, padding: str, color: console.Style, longest: int) -> None:
        super().__init__(self._take, target)
        self._write, self._longest = sink, longest
        self._unended = {stream: bytearray() for stream in _DESCRIPTORS}
        self._on_terminal = {stream: os.isatty(descriptor) for stream, descriptor in _DESCRIPTORS.items()}
        self._prefixes = {
            stream: console.encoded(console.styled(f"{target}{padding} |", color, descriptor) + " ")
            for stream, descriptor in _DESCRIPTORS.items()
        }

    def end(self) -> None:
        for stream, unended in self._unended.items():
            if unended:
                self._print(stream, len(unended))

    def _take(self, stream: Stream, data: memoryview) -> None:
        unended = self._unended[stream]
        for at in range(0, len(data), STEP):
            searched = len(unended)
            unended += data[at : at + STEP]
            if through := unended.rfind(b"\n", searched) + 1:
                self._print(stream, through)
            while len(unended) > self._longest:
                self._print(stream, _character_start(unended, self._longest))

    def _print(self, stream: Stream, count: int) -> None:
        prefix, unended = self._prefixes[stream], self._unended[stream]
        text = prefix + unended[:count].removesuffix(b"\n").replace(b"\n", b"\n" + prefix) + b"\n"
        del unended[:count]
        if self._on_terminal[stream]:  # a progress bar would draw over the name
            text = _REDRAW.sub(lambda _: b"\r" + prefix, text)
        self._write(stream, memoryview(text))


def _character_start(data: bytearray, at: int) -> int:
    return next((start for start in range(at, at - 4, -1) if data[start] & 0xC0 != 0x80), at)
