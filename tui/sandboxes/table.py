"""The lists of sandboxes and of snapshots."""

from collections.abc import Mapping
from typing import ClassVar

from runwatch.core.model.display import printable
from runwatch.core.model.hosts import HostListing
from runwatch.core.model.sandboxes import CreationProgress, PullProgress, Sandbox, Snapshot
from runwatch.core.model.units import format_size
from runwatch.tui import availability, clock, run_text
from runwatch.tui.access import rights
from runwatch.tui.feeds import ListFeed
from runwatch.tui.keymap import first_key
from runwatch.tui.sandboxes import labels
from runwatch.tui.styled_text import as_content
from runwatch.tui.targets.outline import WordFilter
from runwatch.tui.theming import host_role
from runwatch.tui.widgets.lists import CellList, Cells

TIME_LEFT = "TIME LEFT"


class SandboxList(CellList):
    BORDER_TITLE = "Sandboxes"
    DOUBLE_CLICK = "sandboxes.launch"
    LEAST_WIDTHS: ClassVar = {"STATE": 10, TIME_LEFT: len(labels.KEPT)}
    LEAST_NEEDED_FIRST = ("RUNS", "CREATOR", "HOST", "WORKSPACE")
    MAY_BE_CUT = ("NAME", "IMAGE")

    def __init__(self) -> None:
        super().__init__()
        self.sandboxes: dict[str, Sandbox] = {}
        self.pulls: Mapping[str, PullProgress] = {}
        self.saving: set[str] = set()
        self.set_notice(("Loading sandboxes…", "muted"))

    def show(
        self,
        feed: ListFeed[Sandbox],
        creations: Mapping[str, CreationProgress],
        filter_text: str,
        listings: Mapping[str, HostListing],
    ) -> None:
        self.sandboxes = {sandbox.id: sandbox for sandbox in feed.items}
        for key, creation in creations.items():  # the feed may not have told of it yet
            self.sandboxes.setdefault(key, creation.sandbox)
        self.pulls = {key: creation.pull for key, creation in creations.items() if creation.pull}
        wanted = WordFilter(filter_text)
        self.set_keys([key for key, sandbox in self.sandboxes.items() if wanted.admits(*_facts(sandbox))])
        self.border_title = "Sandboxes" + (f" · {self.count} of {len(self.sandboxes)}" if wanted else "")
        self.border_subtitle = as_content([(labels.unreached(listings), "warning")])
        if feed.error:
            self.set_failure("Sandboxes can't be listed", feed.error)
        elif self.sandboxes:
            hint = f"Press {first_key('sandboxes.clear')} to clear the filter."
            self.set_notice(("No sandbox matches", "bold foreground"), (hint, "muted"))
        elif feed.loaded:
            self.set_notice(
                *labels.none_yet(can_create=not listings or bool(availability.sandbox_hosts(listings)))
            )

    def cells(self, key: str) -> Cells:
        sandbox, pull = self.sandboxes[key], self.pulls.get(key)
        left = [labels.time_left(sandbox, exact=True)]
        image = (printable(sandbox.image or ""), "muted")
        return {
            "NAME": [(printable(sandbox.name), "bold foreground")],
            "STATE": [labels.sandbox_state(sandbox, pull, key in self.saving)],
            TIME_LEFT: labels.pull_bar(pull, run_text.BAR_CELLS) if pull else left,
            "HOST": [(printable(sandbox.host), host_role(sandbox.host, "foreground"))],
            "IMAGE": [image if sandbox.isolated else (run_text.NOT_ISOLATED, "warning")],
            "CREATOR": [(printable(sandbox.principal), "muted")],
            "WORKSPACE": [("" if rights().workspace else printable(sandbox.workspace or ""), "accent")],
            "RUNS": [(f"● {sandbox.active_runs}" if sandbox.active_runs else "", "primary")],
        }


def _facts(sandbox: Sandbox) -> tuple[str | None, ...]:
    names = sandbox.target, sandbox.name, sandbox.id, sandbox.image
    return *names, sandbox.principal, sandbox.workspace, sandbox.state


class SnapshotList(CellList):
    HEADING_ROWS = 0
    DOUBLE_CLICK = "snapshots.use"
    LEAST_NEEDED_FIRST = ("CREATOR", "SIZE", "KIND")
    MAY_BE_CUT = ("OF",)

    def __init__(self) -> None:
        super().__init__()
        self.snapshots: dict[str, Snapshot] = {}

    def cells(self, key: str) -> Cells:
        snapshot = self.snapshots[key]
        return {
            "ID": [(printable(snapshot.id), "foreground")],
            "OF": run_text.target(printable(f"{snapshot.host}/{snapshot.sandbox}")),
            "TAKEN": [(clock.brief(snapshot.created_at), "muted")],
            "SIZE": [(format_size(snapshot.size_bytes), "muted")],
            "KIND": [("automatic" if snapshot.automatic else "", "muted")],
            "CREATOR": [(printable(rights().signature(snapshot.principal, snapshot.workspace)), "muted")],
        }
