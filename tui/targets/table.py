"""The tree of targets with columns, as the Targets tab shows it."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from rich.cells import cell_len
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip

from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import HostListing, HostState, Target, Usage
from runwatch.tui.parts import Part, fit, joined, spread, width_of
from runwatch.tui.run_text import NOT_ISOLATED
from runwatch.tui.targets import offers, words
from runwatch.tui.targets.marks import Marks
from runwatch.tui.targets.nodes import Node
from runwatch.tui.targets.tree import TargetTree
from runwatch.tui.targets.usage import cpu_part, memory_part

STATE, CPU, MEMORY, RUNS = 10, 7, 10, 7
AROUND_NAME = 8  # the deepest indent with its mark, or a group's count of marks; and a gap
SANDBOX_SPARE = 3  # of that, what a sandbox leaves, since it is in no project
LEAST_STATUS = 14


class Columns(NamedTuple):
    name: int
    image: int
    status: int


class TargetTable(TargetTree):
    HEADING_ROWS = 1

    class Scrolled(Message):
        """Other targets are in sight."""

    def __init__(self, marks: Marks) -> None:
        super().__init__(marks)
        self.usage: Mapping[str, Usage] = {}
        self.runs: Mapping[str, int] = Counter()
        self.in_sight: tuple[str, ...] = ()  # those that have a usage to show
        self._widest_name = self._widest_image = 0

    def show(self, listings: Mapping[str, HostListing], error: RunwatchError | None = None) -> None:
        targets = [target for listing in listings.values() for target in listing.targets]
        self._widest_name = _widest({target.name for target in targets} | listings.keys())
        sandboxes = {f"{target.name} 23h59m" for target in targets if target.sandbox}
        self._widest_name = max(self._widest_name, _widest(sandboxes) - SANDBOX_SPARE)
        self._widest_image = _widest({target.image or "" for target in targets} | {NOT_ISOLATED})
        super().show(listings, error)

    def render_lines(self, crop: Region) -> list[Strip]:
        rows = self.keys[self.top : self.top + self.page_rows]
        targets = [self.targets[node.target] for node in rows if node.target]
        in_sight = tuple(each.target for each in targets if offers.has_usage(self.host_of(each), each))
        if in_sight != self.in_sight:
            self.in_sight = in_sight
            self.post_message(self.Scrolled())
        return super().render_lines(crop)

    def headings(self, width: int) -> str:
        columns = self._columns(width)
        figures = "CPU".rjust(CPU) + "MEMORY".rjust(MEMORY) + "  RUNS".ljust(RUNS)
        start = fit("  NAME", columns.name) + fit("STATE", STATE) + figures
        return start + fit(" IMAGE", columns.image) + fit("  STATUS", columns.status)

    def row_parts(self, key: Node, width: int) -> list[Part]:
        columns = self._columns(width)
        if key.note is not None:
            return self.name_parts(key, width)
        left = self.time_left(self.targets[key.target]) if key.target else []
        name = spread([*self.name_parts(key, columns.name - 1 - width_of(left)), *left], [], columns.name)
        rest = self._figures(self.targets[key.target], columns) if key.target else self._about_group(key)
        return [*name, *rest[:-1], (fit(rest[-1][0], width - width_of(name + rest[:-1])), rest[-1][1])]

    def _figures(self, target: Target, columns: Columns) -> list[Part]:
        state, state_role = words.state(target)
        usage = self.usage.get(target.target) if offers.has_usage(self.host_of(target), target) else None
        cpu, cpu_role = cpu_part(usage)
        memory, memory_role = memory_part(usage)
        runs = self.runs.get(target.target)
        image, image_role = (target.image or "", "muted") if target.isolated else (NOT_ISOLATED, "warning")
        return [
            (fit(state, STATE), state_role),
            (cpu.rjust(CPU), cpu_role),
            (memory.rjust(MEMORY), memory_role),
            (fit(f"  ● {runs}" if runs else "", RUNS), "primary"),
            (fit(" " + printable(image), columns.image), image_role),
            ("  " + printable(target.status) if columns.status else "", "muted"),
        ]

    def _about_group(self, group: Node) -> list[Part]:
        host, census = self.host_of(group), words.census(self.members(group))
        if group.project:
            return [(census, "muted")]
        facts = [
            ("", "") if host.state is HostState.UP else words.HOST_STATES[host.state],
            (words.READ_ONLY if host.read_only else "", "bold warning"),
            (census, "muted"),
            ("" if host.url == host.name else printable(host.url), "muted"),
        ]
        return joined([fact] for fact in facts if fact[0]) or [("", "")]

    def _columns(self, width: int) -> Columns:
        room = width - STATE - CPU - MEMORY - RUNS
        name = min(max(self._widest_name + AROUND_NAME, 18), max(room * 3 // 5, 16))
        image = min(self._widest_image + 1, max((room - name) * 3 // 5, 20))
        if room - name - image < LEAST_STATUS:
            return Columns(name, room - name, 0)
        return Columns(name, image, room - name - image)


def _widest(texts: set[str]) -> int:
    return max((cell_len(printable(text)) for text in texts), default=0)
