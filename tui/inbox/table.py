"""The list of requests."""

from typing import ClassVar

from runwatch.core.model.approvals import PendingApproval
from runwatch.core.model.display import command_text, printable
from runwatch.tui import clock, run_text
from runwatch.tui.inbox.feed import InboxFeed, is_own
from runwatch.tui.sandboxes.labels import ms_until
from runwatch.tui.styled_text import Part, shorten
from runwatch.tui.widgets.lists import CellList, Cells

TIME_LEFT = "TIME LEFT"
SOON_MS = 300_000


class RequestList(CellList):
    BORDER_TITLE = "Waiting for approval"
    DOUBLE_CLICK = "inbox.review"
    LEAST_WIDTHS: ClassVar = {TIME_LEFT: 9}
    LEAST_NEEDED_FIRST = ("WITH", TIME_LEFT)
    MAY_BE_CUT = ("TARGET", "FROM")

    def __init__(self, feed: InboxFeed) -> None:
        super().__init__()
        self._feed = feed

    def show(self) -> None:
        self.set_keys(list(self._feed.requests))
        if self._feed.error:
            self.set_failure("The requests can't be listed", self._feed.error)
        elif self._feed.loaded:
            about = "A run that needs approval appears here, with a notification."
            self.set_notice(("Nothing is waiting", "bold foreground"), (about, "muted"))
        else:
            self.set_notice(("Loading requests…", "muted"))

    def on_resize(self) -> None:
        self.show()

    def cells(self, key: str) -> Cells:
        pending = self._feed.requests[key]
        run, own = pending.run, is_own(pending)
        command = shorten(command_text(run.command), max(self.size.width * 2 // 5, 16))
        return {
            "FROM": [("you", "muted") if own else (run_text.author(run), "foreground")],
            "TARGET": run_text.target(printable(run.target)),
            "COMMAND": [(command, "muted" if own else "bold foreground")],
            "WITH": [(_extras(pending), "warning")],
            TIME_LEFT: [time_left(pending)],
        }


def time_left(pending: PendingApproval) -> Part:
    left = max(ms_until(pending.expires_at), 0)
    return clock.stopwatch(left), "warning" if left < SOON_MS else "foreground"


def _extras(pending: PendingApproval) -> str:
    """What the command alone does not tell."""
    extras = {
        "user": pending.run.user,
        "directory": pending.run.workdir,
        "variables": pending.env,
        "secrets": pending.secret_names,
        "stdin": pending.stdin_bytes is not None,
        "volumes": pending.volumes,
        "bridge": pending.bridge,
    }
    return ", ".join(name for name, given in extras.items() if given)
