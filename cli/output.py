"""Prints a run's output, each byte once, and the messages about the run that go with it."""

from collections.abc import Callable, Iterable

from runwatch.cli import console
from runwatch.core.model.display import (
    approver,
    counted,
    guarantee_text,
    missing_text,
    no_runner_text,
    status_label,
)
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import Guarantee, Masks, Run, Status
from runwatch.core.model.units import format_size

Sink = Callable[[Stream, memoryview], None]


# Whoever asks for a terminal expects these. The record still lists them.
_EXPECTED_WITH_TTY = (Guarantee.SEPARATE_STREAMS, Guarantee.EXACT_BYTES)


def write_to_streams(stream: Stream, data: memoryview) -> None:
    """Write a run's stdout to ours, and its stderr to ours."""
    console.write(data, console.STDOUT if stream is Stream.STDOUT else console.STDERR)


class Relay:
    """Passes one run's output to a sink, and counts what was passed."""

    def __init__(self, sink: Sink = write_to_streams, target: str | None = None) -> None:
        """Make a relay. Its messages name `target`, for when several runs share the screen."""
        self.delivered = 0
        self.unmasked = 0  # how many masks were replaced by their secrets
        self._target = target
        self._sink = sink
        self._ends = {Stream.STDOUT: 0, Stream.STDERR: 0}

    def deliver(self, events: Iterable[Event], masks: Masks | None = None) -> None:
        """Pass on the bytes that are new. With `masks`, put the caller's secrets back into stdout."""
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
        """Pass on whatever was held back, as no more output will come."""

    def undelivered(self, run: Run) -> int:
        """Return how many of the bytes that the run wrote were never passed on."""
        return max(run.stdout_bytes + run.stderr_bytes - self.delivered, 0)


def print_events(events: Iterable[Event], **origin: str) -> None:
    """Print events as JSON, one a line, each with the keys of `origin` added."""
    for event in events:
        fields = {"seq": event.seq, "time": event.time, "stream": event.stream, "text": event.text}
        console.print_json(fields | origin, one_line=True)


class StatusReporter:
    """Says once what changes about a run that is being followed. A plain run needs no word."""

    def __init__(self) -> None:
        self._disconnected: dict[str, set[str]] = {}  # each host's runs that have no link
        self._told_to_sign_in: set[str] = set()  # hosts
        self._reported_caveats: set[Guarantee] = set()
        self._reason: str | None = None
        self._waited = False

    def report(self, run: Run) -> None:
        """Say what is new in the run's record: caveats, its link, an approval, or why it is queued."""
        if lacking := [
            guarantee for guarantee in notable_caveats(run) if guarantee not in self._reported_caveats
        ]:
            self._reported_caveats.update(lacking)
            clauses = filter(None, [*map(guarantee_text, lacking), no_runner_text(run)])
            console.say(f"in {run.target}, {'; '.join(clauses)}")
        self.report_link(run)
        if run.status is Status.WAITING and not self._waited:
            self._waited = True
            say_waiting(f"run {run.id}", run.id, run)
        elif run.approved_by and self._waited:
            self._waited = False
            console.say(f"approved by {approver(run)}")
        if run.status is Status.QUEUED and run.reason and run.reason != self._reason:
            self._reason = run.reason
            console.say(f"{status_label(run)}: {run.reason}")

    def report_link(self, run: Run) -> None:
        """Say that a host's link is lost or back, once however many runs it has."""
        host = run.target.partition("/")[0]
        disconnected = self._disconnected.setdefault(host, set())
        was_lost = bool(disconnected)
        if run.connected or run.status.finished:
            disconnected.discard(run.id)
        else:
            disconnected.add(run.id)
        if bool(disconnected) != was_lost and not run.status.finished:
            console.say(f"the link to {host} " + ("is back" if was_lost else "is lost; reconnecting"))
        if not disconnected:
            self._told_to_sign_in.discard(host)
        elif host not in self._told_to_sign_in and "`runwatch host login " in (reason := run.reason or ""):
            self._told_to_sign_in.add(host)
            console.say(f"{reason}. The run goes on meanwhile")


def notable_caveats(run: Run) -> list[Guarantee]:
    """Return those of a run's missing guarantees that the caller would not expect."""
    expected = {Guarantee.ISOLATION}  # lists show this one, as "not isolated"
    if Guarantee.SEPARATE_STREAMS in run.missing_guarantees:
        expected.update(_EXPECTED_WITH_TTY)
    return [guarantee for guarantee in run.missing_guarantees if guarantee not in expected]


def say_waiting(what: str, reference: str, run: Run) -> None:
    """Say that a run or a batch waits for approval, and who can give it."""
    who = f"an admin of {run.workspace} other than {run.principal}"
    console.say(f"{what} waits for approval; {who} can give it with `runwatch approve {reference}`")


def say_ending(run: Run, *, undelivered: int = 0) -> None:
    """Say how a run ended, unless its exit status says it all, and whether output is missing."""
    if run.reason and run.status is Status.SUCCEEDED:
        console.say(run.reason)
    elif run.reason:
        label = status_label(run)
        console.say(
            run.reason if run.status is Status.FAILED or label in run.reason else f"{label}: {run.reason}"
        )
    elif run.status not in (Status.SUCCEEDED, Status.FAILED):
        console.say(status_label(run))
    if run.missing_bytes:
        console.say(f"{missing_text(run)} of the output is missing; see `runwatch show {run.id}`")
    elif undelivered:
        console.say(f"{format_size(undelivered)} of the output was not printed; see `runwatch show {run.id}`")


def say_masks(count: int, remedy: str = "the log never has a secret's value") -> bool:
    """Say so, and return true, if masking changed a stdout that a program or a file took."""
    if count <= 0 or not console.stdout_is_data():
        return False
    console.say(f"stdout is not exact: *** stands for a secret in {counted(count, 'place')}; {remedy}")
    return True


def say_log_state(run: Run) -> None:
    """Say so if a run's log holds less than the run wrote."""
    if run.pruned:
        console.say(f"the log of run {run.id} was pruned; `runwatch show {run.id}` still has its record")
    elif run.truncated and run.last_seq < 0:
        console.say(f"run {run.id} kept no log of its output")
    elif run.truncated:
        written = format_size(run.stdout_bytes + run.stderr_bytes)
        console.say(f"the log of run {run.id} is truncated: it holds only part of the {written} of output")
