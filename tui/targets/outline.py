"""Arranges targets under their hosts and Compose projects."""

from collections.abc import Iterable, Mapping, Set
from fnmatch import fnmatchcase
from itertools import groupby
from typing import NamedTuple

from runwatch.core.model.display import printable
from runwatch.core.model.hosts import HostListing, HostState, Target, TargetState, name_order
from runwatch.tui.feeds import HOST_TROUBLE
from runwatch.tui.widgets.lists import wrap_text

MOST_NOTE_ROWS = 4


class Node(NamedTuple):
    """A host, a project, a target, or one row of a note about a host."""

    host: str
    project: str | None = None
    target: str | None = None
    note: str | None = None

    @property
    def is_group(self) -> bool:
        return self.target is None and self.note is None

    @property
    def parent(self) -> "Node":
        return Node(self.host, self.project if self.target else None)

    @property
    def indent(self) -> int:
        if self.target:
            return 3 if self.project else 1
        return 1 if self.project else 0

    def holds(self, other: "Node") -> bool:
        return self.is_group and other.host == self.host and self.project in (None, other.project)


class WordFilter:
    """Every word must match. `a,b` is either, `!a` is not, and a word with `*` or `?` is a glob."""

    def __init__(self, text: str = "") -> None:
        self.text = text.strip()
        words = [(word.startswith("!"), word.removeprefix("!")) for word in text.casefold().split()]
        terms = [(negated, list(filter(None, word.split(",")))) for negated, word in words]
        self._terms = [(negated, choices) for negated, choices in terms if choices]

    def __bool__(self) -> bool:
        return bool(self._terms)

    def admits(self, *facts: str | None) -> bool:
        known = [fact.casefold() for fact in facts if fact]
        return all(
            negated != any(_matches(choice, fact) for choice in choices for fact in known)
            for negated, choices in self._terms
        )


class Outline:
    """What a filter leaves: each group's targets in order, whether it is folded or not."""

    def __init__(self, listings: Iterable[HostListing] = (), wanted: WordFilter | None = None) -> None:
        self.members: dict[Node, list[Target]] = {}
        self._notes: dict[str, str] = {}
        for listing in listings:
            self._add(listing, wanted)

    @property
    def targets(self) -> list[Target]:
        return [target for node, members in self.members.items() if not node.project for target in members]

    def rows(self, folded: Set[Node], note_width: int) -> list[Node]:
        rows = []
        for group in self.members:
            if group.project is None:
                rows.append(group)
                if group not in folded:
                    rows += self._under(group, folded)
                    rows += _note_rows(group.host, self._notes.get(group.host), note_width)
        return rows

    def _add(self, listing: HostListing, wanted: WordFilter | None) -> None:
        host, targets = listing.host, listing.targets
        if wanted:
            targets = [target for target in targets if wanted.admits(*_facts(target))]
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

    def _under(self, host: Node, folded: Set[Node]) -> Iterable[Node]:
        for project, members in groupby(self.members[host], key=lambda target: target.project or None):
            if project:
                yield Node(host.host, project)
            if Node(host.host, project) not in folded:
                yield from (Node(host.host, project, target.target) for target in members)


def _facts(target: Target) -> tuple[str | None, ...]:
    return target.target, target.name, target.image, target.project, target.service, target.state


def _matches(word: str, fact: str) -> bool:
    return fnmatchcase(fact, word) if "*" in word or "?" in word else word in fact


def _order(target: Target) -> tuple[object, ...]:
    """Projects first, and stopped targets last."""
    stopped = target.state is TargetState.STOPPED
    return not target.project, target.project or "", stopped, name_order(target)


def _note_rows(host: str, note: str | None, width: int) -> list[Node]:
    rows = wrap_text(note, width) if note else []
    if len(rows) > MOST_NOTE_ROWS:
        rows[MOST_NOTE_ROWS - 1 :] = [rows[MOST_NOTE_ROWS - 1] + "…"]
    return [Node(host, note=row) for row in rows]


class Marks:
    def __init__(self) -> None:
        self.names: set[str] = set()

    def toggle(self, targets: Iterable[Target]) -> None:
        """Marks them all; or, if they all are marked, none."""
        names = {target.target for target in targets}
        self.names = self.names - names if names <= self.names else self.names | names

    def among(self, targets: Iterable[Target]) -> int:
        return sum(target.target in self.names for target in targets) if self.names else 0

    def forget_removed(self, listings: Mapping[str, HostListing], targets: Mapping[str, Target]) -> None:
        """A mark outlasts a break in the link to its host or to the supervisor."""
        for name in self.names - targets.keys() if listings else ():
            listing = listings.get(name.partition("/")[0])
            if listing is None or listing.host.state is HostState.UP:
                self.names.remove(name)
