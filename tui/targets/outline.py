"""The data behind the tree of targets: their grouping by host and project, the filter, and the marks."""

from collections.abc import Iterable, Mapping, Set
from fnmatch import fnmatchcase
from itertools import groupby
from typing import NamedTuple

from runwatch.core.model.display import printable
from runwatch.core.model.hosts import HostListing, HostState, Target, TargetState, name_order
from runwatch.tui.feeds import HOST_TROUBLE
from runwatch.tui.widgets.lists import wrap_text

MAX_NOTE_ROWS = 4


class Node(NamedTuple):
    """A row of the tree: a host, a project, a target, or one line of a note about a host."""

    host: str
    project: str | None = None
    target: str | None = None
    note: str | None = None

    @property
    def is_group(self) -> bool:
        """Whether this is a host or a project, which can be folded."""
        return self.target is None and self.note is None

    @property
    def parent(self) -> "Node":
        return Node(self.host, self.project if self.target else None)

    @property
    def indent(self) -> int:
        if self.target:
            return 3 if self.project else 1
        return 1 if self.project else 0

    def contains(self, other: "Node") -> bool:
        """Return whether this is a group that has `other` under it."""
        return self.is_group and other.host == self.host and self.project in (None, other.project)


class Outline:
    """The targets that pass a filter, in order, under their hosts and projects."""

    def __init__(self, listings: Iterable[HostListing] = (), words: "WordFilter | None" = None) -> None:
        self.members: dict[Node, list[Target]] = {}
        self._notes: dict[str, str] = {}
        for listing in listings:
            self._add(listing, words)

    @property
    def targets(self) -> list[Target]:
        return [target for node, members in self.members.items() if not node.project for target in members]

    def rows(self, folded: Set[Node], note_width: int) -> list[Node]:
        """Return the rows to show, leaving out whatever is in a folded group."""
        rows = []
        for group in self.members:
            if group.project is None:
                rows.append(group)
                if group not in folded:
                    rows += self._rows_under(group, folded)
                    rows += _note_rows(group.host, self._notes.get(group.host), note_width)
        return rows

    def _add(self, listing: HostListing, words: "WordFilter | None") -> None:
        host, targets = listing.host, listing.targets
        if words:
            targets = [target for target in targets if words.matches(*_searchable(target))]
            # What is sought may be on a host that can't be listed, so that host stays in sight.
            if not targets and host.state is HostState.UP:
                return
        self.members[Node(host.name)] = targets = sorted(targets, key=_order)
        for project, members in groupby(targets, key=lambda target: target.project):
            if project:
                self.members[Node(host.name, project)] = list(members)
        if host.state in HOST_TROUBLE:
            self._notes[host.name] = printable(host.problem or "")
        elif not targets:
            self._notes[host.name] = "connecting…" if host.state is HostState.UNKNOWN else "no targets"

    def _rows_under(self, host: Node, folded: Set[Node]) -> Iterable[Node]:
        for project, members in groupby(self.members[host], key=lambda target: target.project or None):
            if project:
                yield Node(host.host, project)
            if Node(host.host, project) not in folded:
                yield from (Node(host.host, project, target.target) for target in members)


def _searchable(target: Target) -> tuple[str | None, ...]:
    return target.target, target.name, target.image, target.project, target.service, target.state


def _order(target: Target) -> tuple[object, ...]:
    """Return a sort key that puts projects first, and stopped targets last."""
    stopped = target.state is TargetState.STOPPED
    return not target.project, target.project or "", stopped, name_order(target)


def _note_rows(host: str, note: str | None, width: int) -> list[Node]:
    rows = wrap_text(note, width) if note else []
    if len(rows) > MAX_NOTE_ROWS:
        rows[MAX_NOTE_ROWS - 1 :] = [rows[MAX_NOTE_ROWS - 1] + "…"]
    return [Node(host, note=row) for row in rows]


class WordFilter:
    """A filter whose every word must match. `a,b` is either, `!a` is not, and `*` or `?` makes a glob."""

    def __init__(self, text: str = "") -> None:
        self.text = text.strip()
        words = [(word.startswith("!"), word.removeprefix("!")) for word in text.casefold().split()]
        terms = [(negated, list(filter(None, word.split(",")))) for negated, word in words]
        self._terms = [(negated, choices) for negated, choices in terms if choices]

    def __bool__(self) -> bool:
        return bool(self._terms)

    def matches(self, *fields: str | None) -> bool:
        """Return whether a record with these fields passes the filter."""
        known = [field.casefold() for field in fields if field]
        return all(
            negated != any(_matches(choice, field) for choice in choices for field in known)
            for negated, choices in self._terms
        )


def _matches(word: str, field: str) -> bool:
    return fnmatchcase(field, word) if "*" in word or "?" in word else word in field


class Marks:
    """The targets that are marked for a batch. The trees of the Runs and Targets tabs share them."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def toggle(self, targets: Iterable[Target]) -> None:
        """Mark all these targets, or unmark them if all are marked already."""
        names = {target.target for target in targets}
        self.names = self.names - names if names <= self.names else self.names | names

    def count_in(self, targets: Iterable[Target]) -> int:
        """Return how many of these targets are marked."""
        return sum(target.target in self.names for target in targets) if self.names else 0

    def forget_removed(self, listings: Mapping[str, HostListing], targets: Mapping[str, Target]) -> None:
        """Unmark the targets that are known to be gone.

        A mark outlasts a break in the link to its host or to the supervisor.
        """
        for name in self.names - targets.keys() if listings else ():
            listing = listings.get(name.partition("/")[0])
            if listing is None or listing.host.state is HostState.UP:
                self.names.remove(name)
