"""A finished run with its output, and the errors of waiting for one.

Output that is incomplete raises when it is read, so it can't be taken for the whole.
"""

from collections.abc import Iterable
from typing import Literal, Self

from runwatch.core.model.display import status_label
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import Masks, Run, Status

OUTPUTS = (Stream.STDOUT, Stream.STDERR)
SHOWN_CHARACTERS = 200


class OutputIncomplete(RunwatchError):
    """Output was asked for whole, but a cap, a break, a prune or a mask has taken some."""

    code = "output_incomplete"


class RunFailed(RunwatchError):
    """A checked run did not succeed. `result` has the run and its output."""

    code = "run_failed"
    result: "Result"


class StillRunning(RunwatchError):
    """The time given to `wait` is up. The run goes on."""

    code = "still_running"


class Result:
    """A run that has ended, and what it printed."""

    def __init__(self, run: Run, events: Iterable[Event], masks: Masks | None = None) -> None:
        self.run = run
        # Each stream's stretches of bytes, and between them the sizes of what is missing.
        self._parts: dict[Stream, list[bytes | int]] = {}
        events = list(events)
        for stream, total in zip(OUTPUTS, (run.stdout_bytes, run.stderr_bytes), strict=True):
            self._parts[stream] = _parts((event for event in events if event.stream is stream), total)
        located = sum(part for parts in self._parts.values() for part in parts if isinstance(part, int))
        self._has_unlocated_gap = run.missing_bytes > located
        self._masks_left, offset = run.stdout_masks, 0
        for at, part in enumerate(stdout := self._parts[Stream.STDOUT]):
            if masks and masks.places and isinstance(part, bytes):
                stdout[at], count = masks.restore(part, offset)
                self._masks_left -= count
            offset += part if isinstance(part, int) else len(part)

    @property
    def ok(self) -> bool:
        """Whether the command ended by itself with exit status 0."""
        return self.run.status is Status.SUCCEEDED

    @property
    def exit_code(self) -> int | None:
        """The exit status, or None where it is not known; `run.reason` then says why."""
        return self.run.exit_code

    @property
    def complete(self) -> bool:
        """Whether all of both streams is here."""
        return all(map(self._is_whole, OUTPUTS))

    @property
    def stdout(self) -> str:
        """The stdout as UTF-8, with invalid bytes replaced. Raises OutputIncomplete unless it is whole."""
        return self._whole(Stream.STDOUT).decode(errors="replace")

    @property
    def stderr(self) -> str:
        """The stderr as UTF-8, with invalid bytes replaced. Raises OutputIncomplete unless it is whole."""
        return self.raw_stderr.decode(errors="replace")

    @property
    def raw_stdout(self) -> bytes:
        """The exact bytes of stdout. Raises OutputIncomplete unless it is whole, with no secret masked."""
        whole = self._whole(Stream.STDOUT)
        if self._masks_left > 0:
            raise OutputIncomplete(
                f"the stdout of run {self.run.id} is not exact, as a secret in it is masked;"
                " for one of your own, start it with unmasked=True; `stdout` has the masked text"
            )
        return whole

    @property
    def raw_stderr(self) -> bytes:
        """The bytes of stderr, with secrets masked. Raises OutputIncomplete unless it is whole."""
        return self._whole(Stream.STDERR)

    def excerpt(self, stream: Literal["stdout", "stderr"] = "stdout") -> str:
        """Return what there is of a stream, with a line in the place of whatever is missing."""
        text = "".join(
            f"\n[runwatch: {part:,} bytes left out]\n"
            if isinstance(part, int)
            else part.decode(errors="replace")
            for part in self._parts[Stream(stream)]
        )
        return text + "\n[runwatch: some output may be missing]\n" * self._has_unlocated_gap

    def check(self) -> Self:
        """Return this result, or raise RunFailed unless it is `ok`."""
        if self.ok:
            return self
        run = self.run
        ending = run.reason or (
            status_label(run) if run.exit_code is None else f"exit status {run.exit_code}"
        )
        last = self.excerpt("stderr")[-SHOWN_CHARACTERS:].strip().splitlines()[-1:]
        quoted = "".join(f", after printing {line!r}" for line in last)
        error = RunFailed(
            f"run {run.id} in {run.target} did not succeed: {ending}{quoted}; see `runwatch logs {run.id}`"
        )
        error.result = self
        raise error

    def __repr__(self) -> str:
        streams = ", ".join(f"{name}={_shortened(self.excerpt(name))!r}" for name in ("stdout", "stderr"))
        return f"<Result {self.run.id} {self.run.status}, exit_code={self.exit_code}, {streams}>"

    def _is_whole(self, stream: Stream) -> bool:
        return not self._has_unlocated_gap and all(isinstance(part, bytes) for part in self._parts[stream])

    def _whole(self, stream: Stream) -> bytes:
        if not self._is_whole(stream):
            run = self.run
            why = (
                "its log was pruned"
                if run.pruned
                else "its log was cut"
                if run.truncated
                else "some was lost"
            )
            raise OutputIncomplete(
                f"the {stream} of run {run.id} is not all here, as {why};"
                f" excerpt({stream.value!r}) has what there is"
            )
        return b"".join(part for part in self._parts[stream] if isinstance(part, bytes))


def _parts(events: Iterable[Event], total: int) -> list[bytes | int]:
    """Split a stream of `total` bytes into the stretches that are here and the sizes of the gaps."""
    parts: list[bytes | int] = []
    stretch: list[bytes] = []
    end = 0
    for event in events:
        if event.offset > end:
            parts += [b"".join(stretch), event.offset - end]
            stretch = []
        stretch.append(event.data)
        end = event.offset + len(event.data)
    parts.append(b"".join(stretch))
    return [*parts, total - end] if total > end else parts


def _shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "…"
