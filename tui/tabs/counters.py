"""The counters of the top bar."""

from runwatch.core.model.display import printable
from runwatch.core.model.runs import Status
from runwatch.tui.parts import Part, shorten
from runwatch.tui.tabs.feeds import RunFeed, TargetFeed
from runwatch.tui.widgets.target_tree import HOST_TROUBLE


def counters(runs: RunFeed, targets: TargetFeed) -> list[Part]:
    if runs.error:
        return [("! runs are not updating", "bold error")]
    unfinished = runs.book.unfinished()
    running = sum(run.status is Status.RUNNING for run in unfinished)
    counts = [
        ("● {} running", running, "primary"),
        ("○ {} queued", len(unfinished) - running, "muted"),
        ("✗ {} failed", runs.book.recent_failures(), "error"),
    ]
    parts = [(text.format(count), role) for text, count, role in counts if count]
    troubled = [listing.host for listing in targets.listings.values() if listing.host.state in HOST_TROUBLE]
    if len(troubled) == 1:
        parts.append(
            (f"{shorten(printable(troubled[0].name), 16)} {HOST_TROUBLE[troubled[0].state]}", "warning")
        )
    elif troubled:
        parts.append((f"{len(troubled)} hosts offline", "warning"))
    return parts
