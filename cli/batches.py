"""Batches on the command line: finding one, following its runs side by side, and summing up its results."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import cycle

from msgspec.structs import replace

from runwatch.cli import console, exits
from runwatch.cli.foreground import Foreground, write_to_open_streams
from runwatch.cli.output import Relay, Sink, StatusReporter, notable_caveats, say_waiting, write_to_streams
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.batches import (
    BatchSummary,
    CancelBatch,
    FollowBatch,
    MatchTargets,
    RerunFailed,
    ResultGroup,
    StartBatch,
    SummarizeBatch,
)
from runwatch.core.model.descriptions import run_status
from runwatch.core.model.display import (
    command_text,
    counted,
    guarantee_text,
    has_failed,
    missing_text,
    printable,
)
from runwatch.core.model.errors import InvalidSettings, NotFound, Unsupported
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import GetRun, Guarantee, ListRuns, Run, RunSpec, Status, WaitRun
from runwatch.core.model.units import format_size

LARGEST_BATCH = 1000
MAX_TARGETS_NAMED, MAX_GROUPS_SHOWN = 12, 10
LONGEST_QUOTE = 200
# A longer line is broken, so that memory stays flat however many runs never end theirs.
LONGEST_LINE = 1 << 20
MAX_BUFFERED_BYTES = 32 << 20
SLICE_BYTES = 64 << 10  # a prefix on each of many short lines multiplies their size
_COLORS: tuple[console.Style, ...] = ("cyan", "purple", "blue", "yellow", "green")
_DESCRIPTORS = {Stream.STDOUT: console.STDOUT, Stream.STDERR: console.STDERR}
_REDRAW = re.compile(rb"\r(?![\r\n])")

Line = tuple[str, console.Style | None]


def get_batch(client: SupervisorClient, batch: str) -> tuple[str, list[Run]]:
    """Return a batch's whole id, and its runs in the order of their targets."""
    try:
        runs = client.call(ListRuns(batch=batch, limit=LARGEST_BATCH, reverse=True))
    except InvalidSettings:  # which must not stand between anyone and a batch under way
        runs = [run for group in client.call(SummarizeBatch(batch)).groups for run in group.runs]
    return runs[0].batch or batch, runs


def find_run(client: SupervisorClient, name: str, *, batch_option: str = "--batch") -> Run:
    """Return the run with this name, and tell someone who named a batch which option to add."""
    try:
        return client.call(GetRun(name))
    except NotFound as error:
        try:
            get_batch(client, name)
        except NotFound:
            raise error from None
        raise NotFound(f"{name} is a batch, not a run; add {batch_option}") from None


def confirm_targets(client: SupervisorClient, spec: RunSpec, *, yes: bool) -> tuple[str, ...]:
    """Return the targets that a glob or a list matches, once the person at the terminal has agreed."""
    targets = client.call(MatchTargets(spec.target, spec.service))
    if not yes and console.can_ask():
        for target in targets:
            console.say(f"  {target.target}" + ("" if target.isolated else " (not isolated)"))
        if not console.ask(f"run `{command_text(spec.command)[:60]}` in {counted(len(targets), 'target')}?"):
            raise console.Declined("nothing was started")
    return tuple(target.target for target in targets)


def wait_for_all(client: SupervisorClient, runs: Iterable[Run]) -> list[Run]:
    """Wait until the runs have finished, and return their final records."""
    return [run if run.status.finished else client.call(WaitRun(run.id)) for run in runs]


def cancel_batch(client: SupervisorClient, batch: str, reason: str | None = None) -> list[Run]:
    """Cancel a batch and return its runs. Raise Unsupported if some of them can't be stopped."""
    runs = client.call(CancelBatch(batch, reason))
    if left := [run for run in runs if not run.status.finished and Guarantee.STOP in run.missing_guarantees]:
        raise Unsupported(
            f"the batch is cancelled, except in {format_targets(left)}, where there is no shell to stop it "
            f"with; stop the container, or see `runwatch cancel --abandon {left[0].id}`"
        )
    return runs


class ForegroundBatch(Foreground):
    """A batch in the foreground."""

    noun = "batch"
    reference = "--batch last"

    def __init__(self, client: SupervisorClient, request: StartBatch | RerunFailed, spec: RunSpec) -> None:
        super().__init__(client)
        self._request = request
        self._spec = spec

    def _start(self) -> None:
        self._runs = self._client.call(self._request)
        self._batch = self._runs[0].batch or ""
        self.reference = f"--batch {self._batch}"
        if any(run.status is Status.WAITING for run in self._runs):
            say_waiting("the batch", self.reference, self._runs[0])

    def _detach(self, as_json: bool) -> int:
        status = self._wait() if self._interrupts.received else 0
        if as_json:
            console.print_json(self._runs)
        elif not status:
            console.print_line(self._batch)
        if status:
            self._say_ending()
        return status

    def _follow(self, as_json: bool) -> int:
        if as_json:
            from runwatch.cli.results import JsonResults

            results = JsonResults()
            relays = results.relays(self._runs)
        else:
            relays = prefixed_relays(self._runs, write_to_open_streams)
        request = FollowBatch(self._batch, attach=True, unmask=self._unmask(self._request.launch))
        self._runs = relay_batch(self._client, request, self._runs, relays, self._interrupts.writing)
        undelivered = sum(relays[run.id].undelivered(run) for run in self._runs if not self._spec.max_bytes)
        summary = self._client.call(SummarizeBatch(self._batch))
        with self._interrupts.writing():
            if as_json:
                results.print_all(self._runs)
            if undelivered > sum(run.missing_bytes for run in self._runs):
                console.say(f"{format_size(undelivered)} of the output was not printed")
            masked = self._report_masks(self._spec, [(run, relays[run.id]) for run in self._runs])
            say_summary(summary)
        return exits.of_batch(self._runs, inexact=bool(undelivered or masked))

    def _cancel(self, client: SupervisorClient, reason: str | None = None) -> list[Run]:
        return cancel_batch(client, self._batch, reason)

    def _wait(self) -> int:
        self._runs = wait_for_all(self._client, self._runs)
        return exits.of_batch(self._runs)

    def _say_ending(self) -> None:
        say_summary(self._client.call(SummarizeBatch(self._batch)))


def relay_batch(
    client: SupervisorClient,
    request: FollowBatch,
    runs: Iterable[Run],
    relays: Mapping[str, Relay],
    writing: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> list[Run]:
    """Pass each run's output to its relay, and return the runs' final records."""
    latest, reporter = {run.id: run for run in runs}, StatusReporter()
    with closing(client.stream(request)) as feed:
        for progress in feed:
            with writing():
                relays[progress.run_id].deliver(progress.events, progress.masks)
                if run := progress.run:
                    latest[run.id] = run
                    reporter.report_link(run)
                    if run.status.finished:
                        relays[run.id].end()
    return list(latest.values())


def prefixed_relays(runs: Sequence[Run], sink: Sink = write_to_streams) -> dict[str, Relay]:
    """Return a relay for each run, by its id, with the targets' names lined up and coloured."""
    names = [printable(run.target) for run in runs]
    widest, longest = max(map(len, names)), min(LONGEST_LINE, MAX_BUFFERED_BYTES // len(runs))
    return {
        run.id: PrefixedRelay(sink, name, " " * (widest - len(name)), color, longest)
        for run, name, color in zip(runs, names, cycle(_COLORS))
    }


class PrefixedRelay(Relay):
    """Prints a run's output in whole lines, each after its target's name, so that runs can share a stream."""

    def __init__(self, sink: Sink, target: str, padding: str, color: console.Style, longest: int) -> None:
        super().__init__(self._buffer, target)
        self._write, self._longest = sink, longest
        self._partial_lines = {stream: bytearray() for stream in _DESCRIPTORS}
        self._on_terminal = {stream: os.isatty(descriptor) for stream, descriptor in _DESCRIPTORS.items()}
        self._prefixes = {
            stream: console.encoded(console.styled(f"{target}{padding} |", color, descriptor) + " ")
            for stream, descriptor in _DESCRIPTORS.items()
        }

    def end(self) -> None:
        for stream, partial in self._partial_lines.items():
            if partial:
                self._print(stream, len(partial))

    def _buffer(self, stream: Stream, data: memoryview) -> None:
        """Take in output, and print the lines that it completes, or a piece of one that is too long."""
        partial = self._partial_lines[stream]
        for at in range(0, len(data), SLICE_BYTES):
            searched = len(partial)
            partial += data[at : at + SLICE_BYTES]
            if through := partial.rfind(b"\n", searched) + 1:
                self._print(stream, through)
            while len(partial) > self._longest:
                self._print(stream, _character_start(partial, self._longest))

    def _print(self, stream: Stream, count: int) -> None:
        """Print the first `count` bytes that are buffered for a stream."""
        prefix, partial = self._prefixes[stream], self._partial_lines[stream]
        text = prefix + partial[:count].removesuffix(b"\n").replace(b"\n", b"\n" + prefix) + b"\n"
        del partial[:count]
        if self._on_terminal[stream]:  # a progress bar would draw over the name
            text = _REDRAW.sub(lambda _: b"\r" + prefix, text)
        self._write(stream, memoryview(text))


def _character_start(data: bytearray, at: int) -> int:
    """Return the position, at or just before `at`, where a UTF-8 character begins."""
    return next((start for start in range(at, at - 4, -1) if data[start] & 0xC0 != 0x80), at)


def print_summary(summary: BatchSummary) -> None:
    """Print a batch's results in full, with every group and every target."""
    runs = _all_runs(summary)
    lines: list[Line] = [(_headline(summary), "bold"), (f"command: {command_text(runs[0].command)}", None)]
    for group in summary.groups:
        lines += _group_lines(group, most=len(runs))
    for text, style in (*lines, *_footnote_lines(summary)):
        console.print_line(console.styled(printable(text), style))


def say_summary(summary: BatchSummary) -> None:
    """Say a batch's results on stderr, in about a screenful."""
    succeeded = [group for group in summary.groups if group.runs[0].status is Status.SUCCEEDED]
    singles = [group.runs[0] for group in succeeded if len(group.runs) == 1]
    folded = {run.id for run in singles} if len(singles) > 2 else set()
    groups = [group for group in summary.groups if group.runs[0].id not in folded]
    lines: list[Line] = [(_headline(summary), "bold")]
    for group in groups[:MAX_GROUPS_SHOWN]:
        lines += _group_lines(group, MAX_TARGETS_NAMED)
    if rest := groups[MAX_GROUPS_SHOWN:]:
        lines.append((f"{counted(len(rest), 'more result')}: runwatch show --batch {summary.batch}", None))
    if folded:
        label, style = _status(singles[0])
        lines.append(
            (f"{label} in {len(singles)}, each with its own output: {format_targets(singles)}", style)
        )
    for text, style in (*lines, *_footnote_lines(summary)):
        console.say(text, style=style)


def format_targets(runs: Sequence[Run], most: int = MAX_TARGETS_NAMED) -> str:
    """Name the runs' targets, and only count those beyond the first `most`."""
    names = ", ".join(run.target for run in runs[:most])
    return f"{names} and {len(runs) - most} more" if len(runs) > most else names


def _all_runs(summary: BatchSummary) -> list[Run]:
    return [run for group in summary.groups for run in group.runs]


def _headline(summary: BatchSummary) -> str:
    """Return how many of a batch's runs succeeded, and how many have not finished."""
    runs = _all_runs(summary)
    succeeded = sum(run.status is Status.SUCCEEDED for run in runs)
    unfinished = sum(not run.status.finished for run in runs)
    rest = f", {unfinished} not finished" if unfinished else ""
    return f"batch {summary.batch}: {succeeded} of {len(runs)} succeeded{rest}"


def _group_lines(group: ResultGroup, most: int) -> Iterator[Line]:
    """Describe the runs that share a result: their targets, their reason and their last lines."""
    first = group.runs[0]
    label, style = _status(first)
    if not first.status.finished:  # the others need not share its link or its stop
        label, style = _status(replace(first, connected=True, stopping=False))
    yield f"{label} in {len(group.runs)}: {format_targets(group.runs, most)}", style
    if first.reason and first.status.finished:
        yield f"    {first.reason}", None
    for line in group.last_lines:
        yield f"    | {_plain_line(line)}", "dim"
    if group.last_lines and has_failed(first):
        yield f"    all its output: runwatch logs {first.id}", None


def _footnote_lines(summary: BatchSummary) -> Iterator[Line]:
    """Describe what is in doubt about the batch, and how to rerun its failures."""
    runs = _all_runs(summary)
    lacking: dict[Guarantee, list[Run]] = defaultdict(list)
    for run in runs:
        for guarantee in notable_caveats(run):
            lacking[guarantee].append(run)
    for guarantee, those in lacking.items():
        yield f"in {format_targets(those)}, {guarantee_text(guarantee)}", "yellow"
    if cut_off := [run for run in runs if not run.status.finished and not run.connected]:
        yield f"disconnected: {format_targets(cut_off)}", "yellow"
    if gaps := [run for run in runs if run.missing_bytes]:
        yield f"{missing_text(*gaps)} of the output is missing, in {format_targets(gaps)}", "red"
    if failed := sum(map(has_failed, runs)):
        yield f"to rerun the {failed} that did not succeed: runwatch rerun --failed {summary.batch}", None


def _status(run: Run) -> Line:
    status = run_status(run)
    return status.text_with_symbol, console.role_style(status.role)


def _plain_line(line: str) -> str:
    """Return the end of a line of output as a terminal would leave it, without its colours."""
    from runwatch.core.model.terminal import plain_text  # `logs` and `wait` load this file too

    text = plain_text(line).expandtabs()
    return text if len(text) <= LONGEST_QUOTE else "…" + text[-LONGEST_QUOTE:]
