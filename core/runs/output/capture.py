"""One stream on its way from the target to the recorder."""

from collections.abc import Iterable

from runwatch.core.log.format import LARGEST_EVENT
from runwatch.core.model.output import Stream
from runwatch.core.runs.output.masking import Masker
from runwatch.core.runs.output.recorder import Recorder

LONGEST_HELD_LINE = 8 << 10


class Capture:
    def __init__(self, stream: Stream, recorder: Recorder, secrets: Iterable[str]) -> None:
        self.stream = stream
        self.received = self._passed = recorder.state.tracks[stream].source
        self.ended = False
        self.unended = b""  # the start of a line, kept a moment so that the other stream can't split it
        self._recorder = recorder
        self._masker = Masker(secrets)

    def feed(self, data: bytes, *, by_lines: bool = False) -> None:
        """With `by_lines`, an unended line waits for its rest, or for `release_line`."""
        self.received += len(data)
        (self._pass_on_lines if by_lines else self._pass_on)(data)

    def release_line(self) -> None:
        unended, self.unended = self.unended, b""
        self._pass_on(unended)

    def skip_to(self, source: int) -> None:
        """Marks a gap, as the target no longer has what lies before."""
        if self.ended or source <= self.received:
            return
        self._flush(gap=True)
        self._recorder.gap(self.stream, source - self.received, source)
        self.received = self._passed = source

    def end(self) -> None:
        if not self.ended:
            self._flush(gap=False)
            self.ended = True

    def _pass_on_lines(self, data: bytes) -> None:
        data = self.unended + data
        end = data.rfind(b"\n", -LONGEST_HELD_LINE) + 1
        if len(data) - end > LONGEST_HELD_LINE or data.find(b"\0", end) >= 0:
            end = len(data)
        self.unended = data[end:]
        self._pass_on(data, end)

    def _pass_on(self, data: bytes, end: int | None = None) -> None:
        start, end = 0, len(data) if end is None else end
        while start < end:
            verbatim = self._masker.idle and end - start > LARGEST_EVENT
            piece = data[start : min(start + self._recorder.room(verbatim=verbatim), end)]
            start += len(piece)
            self._passed += len(piece)
            if shown := self._masker.feed(piece):
                source = self._passed - len(self._masker.held)
                self._recorder.add(self.stream, shown, source, self._masker.found, verbatim=verbatim)

    def _flush(self, *, gap: bool) -> None:
        self.release_line()
        rest = self._masker.flush(gap=gap)
        if rest or self._recorder.log.last.partial(self.stream):
            self._recorder.add(self.stream, rest, self._passed, self._masker.found, final=True)
