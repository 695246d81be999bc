"""The tree of targets, which the Runs tab has at its side and the Targets tab extends with columns."""

from collections.abc import Mapping, Sequence, Set

from textual.message import Message

from runwatch.core.model.descriptions import NOT_ISOLATED, READ_ONLY, target_state
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import HostInfo, HostListing, Target, TargetState
from runwatch.core.model.sandboxes import Sandbox
from runwatch.tui import availability
from runwatch.tui.access import rights
from runwatch.tui.actions import TARGETS
from runwatch.tui.feeds import HOST_TROUBLE
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.messages import BrowseFiles, Expose, LaunchIn, OpenOutput, OpenShell, post_and_wait
from runwatch.tui.sandboxes.countdown import time_left
from runwatch.tui.styled_text import Part, as_content, detail_part, shorten, spread, width_of
from runwatch.tui.targets.outline import Marks, Node, Outline, WordFilter
from runwatch.tui.theming import host_role
from runwatch.tui.widgets.lists import RowList

MIN_NAME_WIDTH = 11  # with its indent
MARK = "◆"


class TargetTree(RowList[Node]):
    """Lists targets under their hosts and projects, to fold, to mark and to act on.

    It is a virtual list, since a fleet can have thousands of targets.
    """

    BINDINGS = bindings(TARGETS)
    BORDER_TITLE = "Targets"
    HEADING_ROWS = 0
    DOUBLE_CLICK = "targets.choose"

    class CountdownChanged(Message):
        """A sandbox's time left reads differently."""

    def __init__(self, marks: Marks) -> None:
        super().__init__()
        self.targets: dict[str, Target] = {}
        self.listings: Mapping[str, HostListing] = {}
        self.outline = Outline()
        self.marks = marks
        self.busy: Set[str] = frozenset()
        self.sandboxes: dict[str, Sandbox] = {}
        self._time_left: dict[str, Part] = {}
        self._filter = WordFilter()
        self._error: RunwatchError | None = None
        self._folded: set[Node] = set()
        self._folded_unfiltered = self._folded  # restored when the filter is cleared
        self.set_notice(("Loading targets…", "muted"))

    @property
    def selected_target(self) -> str | None:
        """The target under the cursor, or the first target of the host or project there."""
        return next((target.target for target in self.members(self.selected)), None)

    @property
    def chosen(self) -> list[str]:
        """Where a command would run: the marked targets, or else those under the cursor that can take one."""
        return sorted(self.marks.names) or [target.target for target in self._runnable(self.selected)]

    def members(self, node: Node | None) -> list[Target]:
        """Return the targets that a row stands for."""
        if node and node.target:
            return [self.targets[node.target]]
        return self.outline.members.get(node, []) if node else []

    def host_of(self, item: Node | Target) -> HostInfo:
        return self.listings[item.host].host

    def show(self, listings: Mapping[str, HostListing], error: RunwatchError | None = None) -> None:
        """Replace the hosts and their targets. `error` says why there are none."""
        had_targets = bool(self.targets)
        self.listings, self._error = dict(listings), error
        self.targets = {target.target: target for listing in listings.values() for target in listing.targets}
        self.marks.forget_removed(listings, self.targets)
        self._rebuild()
        if not had_targets and not self.cursor:
            self._select_first_target()

    def set_filter(self, text: str) -> None:
        if text == self._filter.text:
            return
        self._filter = WordFilter(text)
        self._folded = set() if self._filter else self._folded_unfiltered  # no match is hidden in a fold
        self._rebuild()
        if self._filter:
            self.action_first()
            self._select_first_target()

    def mark_busy(self, targets: Set[str]) -> None:
        """Show a dot beside these targets, in which runs are going."""
        if targets != self.busy:
            self.busy = targets
            self.refresh()

    def count_down(self, sandboxes: Sequence[Sandbox]) -> None:
        """Show the time left beside each of these sandboxes, and keep it up to date."""
        self.sandboxes = {sandbox.id: sandbox for sandbox in sandboxes}
        (self._ticker.resume if sandboxes else self._ticker.pause)()
        self._tick()

    def time_left(self, target: Target) -> list[Part]:
        text, role = self._time_left.get(target.sandbox or "", ("", ""))
        return [(f" {text}", role)] if text else []

    def on_mount(self) -> None:
        self._ticker = self.set_interval(1, self._tick, pause=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        node = self.selected
        target = self.targets.get(node.target or "") if node else None
        match action:
            case "shell":
                return target is not None and availability.can_open_shell(self.host_of(target), target)
            case "files":
                return target is not None and availability.can_browse(target)
            case "expose":
                return target is not None and availability.can_run(self.host_of(target), target)
            case "output":
                return target is not None and availability.can_open_output(self.host_of(target))
            case "mark":
                return bool(self._markable(node))
            case "mark_all":
                return any(map(self._included_in_all, self.outline.targets))
            case "unmark":
                return bool(self.marks.names)
        return True

    async def action_launch(self) -> None:
        if chosen := self.chosen:
            await post_and_wait(self, LaunchIn(chosen))

    async def action_choose(self) -> None:
        if (node := self.selected) and node.is_group:
            self._toggle_fold(node)
        else:
            await self.action_launch()

    async def action_shell(self) -> None:
        await post_and_wait(self, OpenShell(self.selected_target or ""))

    async def action_output(self) -> None:
        await post_and_wait(self, OpenOutput(self.selected_target or ""))

    async def action_files(self) -> None:
        await post_and_wait(self, BrowseFiles(self.selected_target or ""))

    async def action_expose(self) -> None:
        await post_and_wait(self, Expose(self.selected_target or ""))

    def action_mark(self) -> None:
        """Toggle the mark, and move past this row's targets, so that repeating it marks host after host."""
        if (node := self.selected) is None:
            return
        self._toggle_marks(self._markable(node))
        for later in self.keys[self.cursor + 1 :]:
            if self.selectable(later) and not node.contains(later):
                self.select(later)
                break

    def action_mark_all(self) -> None:
        self._toggle_marks([target for target in self.outline.targets if self._included_in_all(target)])

    def action_unmark(self) -> None:
        self.marks.names.clear()
        self.show_marks()

    def action_fold(self) -> None:
        if (node := self.selected) and node.is_group and node not in self._folded:
            self._toggle_fold(node)
        elif node:
            self.select(node.parent)

    def action_unfold(self) -> None:
        if (node := self.selected) and node in self._folded:
            self._toggle_fold(node)

    def action_fold_all(self) -> None:
        hosts = {group for group in self.outline.members if not group.project}
        if hosts <= self._folded:
            self._folded.clear()
        elif node := self.selected:
            self.select(Node(node.host))
            self._folded |= hosts
        self._list_rows()

    def clicked(self, key: Node, column: int, twice: bool) -> None:
        """A click on the symbol before a name folds a group, or marks a target."""
        if column > key.indent + 1:
            super().clicked(key, column, twice)
        elif key.is_group:
            self._toggle_fold(key)
        elif rights().allows("targets.mark"):
            self._toggle_marks(self._markable(key))

    def on_resize(self) -> None:
        self._list_rows()

    def on_row_list_moved(self) -> None:
        self.refresh_bindings()

    def selectable(self, key: Node) -> bool:
        return key.note is None

    def row_parts(self, key: Node, width: int) -> list[Part]:
        if key.target:
            target = self.targets[key.target]
            tags, left = _target_tags(target, key.target in self.busy), self.time_left(target)
            if width - width_of(left + tags) >= MIN_NAME_WIDTH:  # a warning matters more than the countdown
                tags = left + tags
        else:
            tags = _host_tags(self.host_of(key)) if key == Node(key.host) else []
        return spread(self.name_parts(key, width - width_of(tags)), tags, width)

    def name_parts(self, key: Node, width: int) -> list[Part]:
        """Return the start of a row: its indent, its symbol for a fold or a mark, and its name."""
        if key.note is not None:
            return [("   " + key.note, "muted")]
        marked = self.marks.count_in(self.members(key))
        if key.target:
            symbol, after = (MARK if marked else " ", "bold primary"), ""
            name, role = _target_name(self.targets[key.target], bool(marked))
        else:
            symbol = ("▸" if key in self._folded else "▾", "muted")
            after = f" {MARK}{marked}" if marked else ""
            name, role = _group_name(key)
        name = shorten(printable(name), width - key.indent - 2 - len(after))
        return [(" " * key.indent, ""), symbol, (" " + name, role), (after, "bold primary")]

    def _tick(self) -> None:
        countdowns = {key: time_left(sandbox) for key, sandbox in self.sandboxes.items()}
        if countdowns != self._time_left:
            self._time_left = countdowns
            self.refresh()
            self.post_message(self.CountdownChanged())

    def _runnable(self, node: Node | None) -> list[Target]:
        return [target for target in self.members(node) if availability.can_run(self.host_of(target), target)]

    def _markable(self, node: Node | None) -> list[Target]:
        """Return a row's targets that can take a command, or that have a mark to take off."""
        return [
            target
            for target in self.members(node)
            if target.target in self.marks.names or availability.can_run(self.host_of(target), target)
        ]

    def _included_in_all(self, target: Target) -> bool:
        """Return whether "mark all" takes a target. As with a glob, it never takes this machine."""
        host = self.host_of(target)
        return host.kind != "local" and availability.can_run(host, target)

    def _toggle_marks(self, targets: list[Target]) -> None:
        self.marks.toggle(targets)
        self.show_marks()

    def _toggle_fold(self, group: Node) -> None:
        self._folded ^= {group}
        self._list_rows()

    def _select_first_target(self) -> None:
        if first := next((node for node in self.keys if node.target), None):
            self.select(first)

    def _rebuild(self) -> None:
        self.outline = Outline(self.listings.values(), self._filter)
        if self._error:
            self.set_failure("Targets can't be listed", self._error)
        elif self.listings:
            hint = f"Press {first_key('targets.clear')} to clear the filter."
            self.set_notice(("No target matches", "bold foreground"), (hint, "muted"))
        self._list_rows()
        self.show_marks()

    def _list_rows(self) -> None:
        self.set_keys(self.outline.rows(self._folded, self.size.width - 5))

    def show_marks(self) -> None:
        """Redraw the marks and their count. Call this too after the other tree has changed them."""
        listed = self.outline.targets
        of = f" · {len(listed)} of {len(self.targets)}" if self._filter else ""
        self.border_title = f"Targets{of}"
        marked = _marked_summary(len(self.marks.names), self.marks.count_in(listed))
        self.border_subtitle = as_content([(marked, "bold primary")]) if marked else ""
        self.refresh()
        if self.is_attached:
            self.refresh_bindings()


def _target_name(target: Target, is_marked: bool) -> Part:
    if is_marked:
        return target.name, "bold primary"
    return target.name, "foreground" if target.state is TargetState.RUNNING else "muted"


def _group_name(group: Node) -> Part:
    """Return the name of a host or a Compose project."""
    if group.project:
        return group.project, "bold foreground"
    return group.host, f"bold {host_role(group.host, 'accent')}"


def _target_tags(target: Target, busy: bool) -> list[Part]:
    """Return the notes at the end of a target's row. `busy` means that a run is going there."""
    label, role = detail_part(target_state(target))
    tags = {
        (f" {label}", role): label != TargetState.RUNNING,
        (f" {NOT_ISOLATED}", "warning"): not target.isolated,
        (" ●", "primary"): busy,
    }
    return [tag for tag, applies in tags.items() if applies]


def _host_tags(host: HostInfo) -> list[Part]:
    """Return the most important note about a host, for the end of its row."""
    if trouble := HOST_TROUBLE.get(host.state):
        return [(f" {trouble}", "error")]
    if host.read_only:
        return [(f" {READ_ONLY}", "warning")]
    return [] if host.kind == host.name else [(f" {host.kind}", "muted")]


def _marked_summary(count: int, listed: int) -> str:
    """Say how many targets are marked, and how many of those the filter hides."""
    if not count:
        return ""
    return f"{MARK} {count} marked" + (f", {count - listed} not listed" if listed < count else "")
