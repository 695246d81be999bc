"""What several commands do with a batch."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import cycle

from msgspec.structs import replace

from runwatch.cli import console, exits
from runwatch.cli.foreground import Foreground, to_open_streams
from runwatch.cli.output import Narrator, Relay, Sink, say_waiting, to_own_streams, worth_saying
from runwatch.cli.tables import status_cell, width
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


def confirmed_targets(client: SupervisorClient, spec: RunSpec, *, yes: bool) -> tuple[str, ...]:
    targets = client.call(MatchTargets(spec.target, spec.service))
    if not yes and console.can_ask():
        for target in targets:
            console.say(f"  {target.target}" + ("" if target.isolated else " (not isolated)"))
        if not console.ask(f"run `{command_text(spec.command)[:60]}` in {counted(len(targets), 'target')}?"):
            raise console.Declined("nothing was started")
    return tuple(target.target for target in targets)


def runs_of(client: SupervisorClient, batch: str) -> tuple[str, list[Run]]:
    """Its whole id, and its runs in the order of their targets."""
    try:
        runs = client.call(ListRuns(batch=batch, limit=LARGEST_BATCH, reverse=True))
    except InvalidSettings:  # which must not stand between anyone and a batch under way
        runs = [run for group in client.call(SummarizeBatch(batch)).groups for run in group.runs]
    return runs[0].batch or batch, runs


def find_run(client: SupervisorClient, name: str, *, batch_option: str = "--batch") -> Run:
    """As GetRun, but tells someone who named a batch what to add."""
    try:
        return client.call(GetRun(name))
    except NotFound as error:
        try:
            runs_of(client, name)
        except NotFound:
            raise error from None
        raise NotFound(f"{name} is a batch, not a run; add {batch_option}") from None


def wait_for_all(client: SupervisorClient, runs: Iterable[Run]) -> list[Run]:
    return [run if run.status.finished else client.call(WaitRun(run.id)) for run in runs]


def cancel_batch(client: SupervisorClient, batch: str, reason: str | None = None) -> list[Run]:
    runs = client.call(CancelBatch(batch, reason))
    if left := [run for run in runs if not run.status.finished and Guarantee.STOP in run.missing_guarantees]:
        raise Unsupported(
            f"the batch is cancelled, except in {listed(left)}, where there is no shell to stop it with; "
            f"stop the container, or see `runwatch cancel --abandon {left[0].id}`"
        )
    return runs


BRIEF_TARGETS, BRIEF_GROUPS = 12, 10
LONGEST_QUOTE = 200
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")

Line = tuple[str, console.Style | None]


def print_summary(summary: BatchSummary) -> None:
    """Every group and every target."""
    runs = _all_runs(summary)
    lines: list[Line] = [(_headline(summary), "bold"), (f"command: {command_text(runs[0].command)}", None)]
    for group in summary.groups:
        lines += _group(group, most=len(runs))
    for text, style in (*lines, *_footnotes(summary)):
        console.print_line(console.styled(printable(text), style))


def say_summary(summary: BatchSummary) -> None:
    """In a screenful, on stderr."""
    succeeded = [group for group in summary.groups if group.runs[0].status is Status.SUCCEEDED]
    loners = [group.runs[0] for group in succeeded if len(group.runs) == 1]
    folded = {run.id for run in loners} if len(loners) > 2 else set()
    groups = [group for group in summary.groups if group.runs[0].id not in folded]
    lines: list[Line] = [(_headline(summary), "bold")]
    for group in groups[:BRIEF_GROUPS]:
        lines += _group(group, BRIEF_TARGETS)
    if rest := groups[BRIEF_GROUPS:]:
        lines.append((f"{counted(len(rest), 'more result')}: runwatch show --batch {summary.batch}", None))
    if folded:
        label, style = status_cell(loners[0])
        lines.append((f"{label} in {len(loners)}, each with its own output: {listed(loners)}", style))
    for text, style in (*lines, *_footnotes(summary)):
        console.say(text, style=style)


def listed(runs: Sequence[Run], most: int = BRIEF_TARGETS) -> str:
    names = ", ".join(run.target for run in runs[:most])
    return f"{names} and {len(runs) - most} more" if len(runs) > most else names


def _all_runs(summary: BatchSummary) -> list[Run]:
    return [run for group in summary.groups for run in group.runs]


def _headline(summary: BatchSummary) -> str:
    runs = _all_runs(summary)
    succeeded = sum(run.status is Status.SUCCEEDED for run in runs)
    unfinished = sum(not run.status.finished for run in runs)
    rest = f", {unfinished} not finished" if unfinished else ""
    return f"batch {summary.batch}: {succeeded} of {len(runs)} succeeded{rest}"


def _group(group: ResultGroup, most: int) -> Iterator[Line]:
    first = group.runs[0]
    label, style = status_cell(first)
    if not first.status.finished:  # the others need not share its link or its stop
        label, style = status_cell(replace(first, connected=True, stopping=False))
    yield f"{label} in {len(group.runs)}: {listed(group.runs, most)}", style
    if first.reason and first.status.finished:
        yield f"    {first.reason}", None
    for line in group.last_lines:
        yield f"    | {_as_left_on_screen(line)}", "dim"
    if group.last_lines and has_failed(first):
        yield f"    all its output: runwatch logs {first.id}", None


def _footnotes(summary: BatchSummary) -> Iterator[Line]:
    runs = _all_runs(summary)
    lacking: dict[Guarantee, list[Run]] = defaultdict(list)
    for run in runs:
        for guarantee in worth_saying(run):
            lacking[guarantee].append(run)
    for guarantee, those in lacking.items():
        yield f"in {listed(those)}, {guarantee_text(guarantee)}", "yellow"
    if cut_off := [run for run in runs if not run.status.finished and not run.connected]:
        yield f"disconnected: {listed(cut_off)}", "yellow"
    if gaps := [run for run in runs if run.missing_bytes]:
        yield f"{missing_text(*gaps)} of the output is missing, in {listed(gaps)}", "red"
    if failed := sum(map(has_failed, runs)):
        yield f"to rerun the {failed} that did not succeed: runwatch rerun --failed {summary.batch}", None


def _as_left_on_screen(line: str) -> str:
    """Without colours, or the earlier states of a progress bar."""
    text = _ESCAPE_SEQUENCE.sub("", line).rstrip("\r").rpartition("\r")[2].expandtabs()
    return text if len(text) <= LONGEST_QUOTE else "…" + text[-LONGEST_QUOTE:]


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


class ForegroundBatch(Foreground):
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

    def _see_off(self, as_json: bool) -> int:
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
            from runwatch.cli.results import Results

            results = Results()
            relays = results.relays(self._runs)
        else:
            relays = prefixed_relays(self._runs, to_open_streams)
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
    """Passes each run's output to its relay. Returns their final records."""
    latest, narrator = {run.id: run for run in runs}, Narrator()
    with closing(client.stream(request)) as feed:
        for progress in feed:
            with writing():
                relays[progress.run_id].deliver(progress.events, progress.masks)
                if run := progress.run:
                    latest[run.id] = run
                    narrator.notice_link(run)
                    if run.status.finished:
                        relays[run.id].end()
    return list(latest.values())
