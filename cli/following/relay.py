"""Passes a run's output on, each byte once."""

from collections.abc import Callable, Iterable

from runwatch.cli import console
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import Masks, Run

Sink = Callable[[Stream, memoryview], None]


def to_own_streams(stream: Stream, data: memoryview) -> None:
    console.write(data, console.STDOUT if stream is Stream.STDOUT else console.STDERR)


class Relay:
    def __init__(self, sink: Sink = to_own_streams, target: str | None = None) -> None:
        """`target` is named in messages, where several runs share the screen."""
        self.delivered = 0
        self.unmasked = 0  # how many masks were replaced by their secrets
        self._target = target
        self._sink = sink
        self._ends = {Stream.STDOUT: 0, Stream.STDERR: 0}

    def deliver(self, events: Iterable[Event], masks: Masks | None = None) -> None:
        for event in events:
            if event.stream is Stream.SYSTEM:
                for line in event.text.splitlines():
                    console.say(f"{self._target}: {line}" if self._target else line)
                continue
            # Output past the log's cap can come twice: live, and then as the kept tail or after a restart.
            fresh = memoryview(event.data)[max(self._ends[event.stream] - event.offset, 0) :]
            if fresh:
                shown = fresh
                if masks and event.stream is Stream.STDOUT:
                    exact, count = masks.restore(fresh, event.offset + len(event.data) - len(fresh))
                    shown, self.unmasked = memoryview(exact), self.unmasked + count
                self._sink(event.stream, shown)
                self._ends[event.stream] = event.offset + len(event.data)
                self.delivered += len(fresh)

    def end(self) -> None:
        """No more will come."""

    def undelivered(self, run: Run) -> int:
        return max(run.stdout_bytes + run.stderr_bytes - self.delivered, 0)
