"""A batch's summary: its runs, grouped by their results."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from runwatch.cli import console
from runwatch.cli.following.narration import worth_saying
from runwatch.cli.views.runs import status_cell
from runwatch.core.model.batches import BatchSummary, ResultGroup
from runwatch.core.model.display import (
    command_text,
    counted,
    guarantee_text,
    has_failed,
    missing_text,
    printable,
)
from runwatch.core.model.runs import Guarantee, Run, Status

BRIEF_TARGETS, BRIEF_GROUPS = 12, 10
LONGEST_QUOTE = 200
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")

Line = tuple[str, console.Style | None]


def print_summary(summary: BatchSummary) -> None:
    """Every group and every target."""
    runs = _runs(summary)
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


def _runs(summary: BatchSummary) -> list[Run]:
    return [run for group in summary.groups for run in group.runs]


def _headline(summary: BatchSummary) -> str:
    runs = _runs(summary)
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
    runs = _runs(summary)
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
