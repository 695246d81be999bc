"""The counters of the top bar."""

from runwatch.core.model.display import printable
from runwatch.core.model.runs import Status
from runwatch.tui.feeds import HOST_TROUBLE, TargetFeed
from runwatch.tui.parts import Part, shorten
from runwatch.tui.runs.book import MOST_FAILURES
from runwatch.tui.runs.feed import RunFeed


def counters(runs: RunFeed, targets: TargetFeed) -> list[Part]:
    if runs.error:
        return [("! runs are not updating", "bold error")]
    unfinished = runs.book.unfinished()
    running = sum(run.status is Status.RUNNING for run in unfinished)
    waiting = sum(run.status is Status.WAITING for run in unfinished)
    failed = runs.book.recent_failures()
    counts = [
        ("● {:,} running", running, "primary"),
        ("○ {:,} queued", len(unfinished) - running - waiting, "muted"),
        ("? {:,} waiting", waiting, "warning"),
        ("✗ {:,}+ failed" if failed >= MOST_FAILURES else "✗ {:,} failed", failed, "error"),
    ]
    parts = [(text.format(count), role) for text, count, role in counts if count]
    troubled = [listing.host for listing in targets.listings.values() if listing.host.state in HOST_TROUBLE]
    if len(troubled) == 1:
        name = shorten(printable(troubled[0].name), 16)
        parts.append((f"{name} {HOST_TROUBLE[troubled[0].state]}", "warning"))
    elif troubled:
        parts.append((f"{len(troubled)} hosts offline", "warning"))
    return parts
