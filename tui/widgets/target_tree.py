"""Targets, under their hosts."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from textual.message import Message

from runwatch.core.model.display import printable
from runwatch.core.model.hosts import HostListing, HostState, Target, TargetState
from runwatch.tui.actions import bindings
from runwatch.tui.actions.targets import TARGETS
from runwatch.tui.parts import Part, shorten, spread, width_of
from runwatch.tui.run_text import NOT_ISOLATED
from runwatch.tui.widgets.line_view import wrapped
from runwatch.tui.widgets.row_list import RowList

INDENT = "   "
HOST_TROUBLE = {HostState.DOWN: "offline", HostState.NEEDS_SIGN_IN: "needs sign-in"}


class Node(NamedTuple):
    """A host; or one of its targets; or a row of a note about it."""

    host: str
    target: str | None = None
    note: str | None = None


class TargetTree(RowList[Node]):
    BINDINGS = bindings(TARGETS)
    BORDER_TITLE = "Targets"

    class Chosen(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.targets: dict[str, Target] = {}
        self._listings: Mapping[str, HostListing] = {}
        self._folded: set[str] = set()
        self._busy: Set[str] = frozenset()
        self.set_notice(("Loading targets…", "muted"))

    @property
    def selected_target(self) -> str | None:
        """With the cursor on a host, its first target."""
        if (node := self.selected) is None:
            return None
        return node.target or next((target.target for target in _ordered(self._listings[node.host])), None)

    def show(self, listings: Mapping[str, HostListing]) -> None:
        had_targets = bool(self.targets)
        self._listings = dict(listings)
        self.targets = {target.target: target for listing in listings.values() for target in listing.targets}
        self._rebuild()
        if not had_targets and not self.cursor and self.count > 1 and self.keys[1].target:
            self.select(self.keys[1])

    def mark_busy(self, targets: Set[str]) -> None:
        if targets != self._busy:
            self._busy = targets
            self.refresh()

    def action_choose(self) -> None:
        if (node := self.selected) and node.target:
            self.post_message(self.Chosen())
        elif node:
            self._folded ^= {node.host}
            self._rebuild()

    def on_resize(self) -> None:
        self._rebuild()

    def on_show(self) -> None:
        self._rebuild()

    def selectable(self, key: Node) -> bool:
        return key.note is None

    def row_parts(self, key: Node, width: int) -> list[Part]:
        if key.note is not None:
            return [(INDENT + key.note, "muted")]
        if key.target:
            target = self.targets[key.target]
            role = "foreground" if target.state is TargetState.RUNNING else "muted"
            lead, name, tags = INDENT, target.name, self._tags(target)
        else:
            host = self._listings[key.host].host
            trouble = HOST_TROUBLE.get(host.state)
            lead, name, role = "▸ " if key.host in self._folded else "▾ ", host.name, "bold accent"
            kind = "" if host.kind == host.name else host.kind
            tags = [(f" {trouble}", "error") if trouble else (f" {kind}", "muted")]
        return spread(
            [(lead, "muted"), (shorten(printable(name), width - len(lead) - width_of(tags)), role)],
            tags,
            width,
        )

    def _tags(self, target: Target) -> list[Part]:
        tags = {
            (f" {target.state}", "muted"): target.state is not TargetState.RUNNING,
            (f" {NOT_ISOLATED}", "warning"): not target.isolated,
            (" ●", "primary"): target.target in self._busy,
        }
        return [tag for tag, applies in tags.items() if applies]

    def _rebuild(self) -> None:
        nodes = []
        for name, listing in self._listings.items():
            nodes.append(Node(name))
            if name not in self._folded:
                nodes += [Node(name, target.target) for target in _ordered(listing)]
                if note := _note(listing):
                    nodes += [Node(name, note=row) for row in wrapped(printable(note), self.size.width - 5)]
        self.set_keys(nodes)


def _ordered(listing: HostListing) -> list[Target]:
    return sorted(listing.targets, key=lambda target: (target.state is not TargetState.RUNNING, target.name))


def _note(listing: HostListing) -> str | None:
    if listing.host.state in HOST_TROUBLE:
        return listing.host.problem
    if listing.targets:
        return None
    return "connecting…" if listing.host.state is HostState.UNKNOWN else "no targets"
