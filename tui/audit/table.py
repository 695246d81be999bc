"""The audit trail, newest first."""

import shlex
from collections.abc import Iterable, Mapping
from datetime import datetime

from rich.cells import cell_len

from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.display import command_text, printable
from runwatch.tui import clock
from runwatch.tui.host_colors import host_role
from runwatch.tui.parts import Part, fit, shorten_target
from runwatch.tui.run_text import STATUS_ROLES
from runwatch.tui.widgets.details import Fact
from runwatch.tui.widgets.headed_list import HeadedList

OUTCOME_ROLES = {"refused": "error", "done": "success"} | {
    status.value: role for status, role in STATUS_ROLES.items()
}
WIDE, GAP, SHORT_TIME = 100, 2, 8


class AuditTable(HeadedList[int]):
    BORDER_TITLE = "Audit"
    DOUBLE_CLICK = "audit.run"

    def __init__(self) -> None:
        super().__init__()
        self._entries: Mapping[int, AuditEntry] = {}
        self._widest: dict[str, int] = {}
        self._one_principal = True
        self.set_notice(("Loading the audit trail…", "muted"))

    @property
    def selected_entry(self) -> AuditEntry | None:
        return None if self.selected is None else self._entries[self.selected]

    def show(self, entries: Mapping[int, AuditEntry]) -> None:
        """A cursor on the newest entry stays on whichever is newest."""
        on_newest = not self.cursor
        self._entries = dict(entries)
        self._widest = {
            field: _widest({field, *(getattr(entry, field) or "" for entry in entries.values())})
            for field in ("principal", "via", "action", "outcome", "target")
        }
        self._one_principal = len({entry.principal for entry in entries.values()}) == 1
        self.set_keys(sorted(entries, reverse=True))
        if on_newest:
            self.action_first()

    def headings(self, width: int) -> str:
        return "".join(fit(name.upper(), size + GAP) for name, size in self._columns(width).items())

    def row_parts(self, key: int, width: int) -> list[Part]:
        entry, columns = self._entries[key], self._columns(width)
        target = shorten_target(printable(entry.target or ""), columns["target"])
        cells = {
            "time": (_when(entry.time, columns["time"] > SHORT_TIME), "muted"),
            "principal": (entry.principal, "foreground"),
            "via": (entry.via, "muted"),
            "action": (entry.action, "accent"),
            "outcome": _outcome(entry),
            "target": (target, host_role(entry.target or "", "foreground")),
            "what": (command_text(entry.command) if entry.command else entry.detail or "", "foreground"),
        }
        return [
            (fit(printable(cells[name][0]), size) + " " * GAP, cells[name][1])
            for name, size in columns.items()
        ]

    def _columns(self, width: int) -> dict[str, int]:
        most = {"principal": 14, "target": width // 5}
        if width < WIDE:  # the command comes first; the details have the rest
            most |= {"via": 0} | ({"principal": 0} if self._one_principal else {})
        oldest = self._entries[self.keys[-1]].time
        sizes = {"time": len(_when(oldest, width >= WIDE).ljust(SHORT_TIME))}
        sizes |= {name: min(size, most.get(name, size)) for name, size in self._widest.items()}
        columns = {name: size for name, size in sizes.items() if size}
        return columns | {"what": width - sum(size + GAP for size in columns.values())}


def entry_facts(entry: AuditEntry) -> list[Fact]:
    outcome, role = _outcome(entry)
    who = " ".join(filter(None, (entry.principal, entry.workspace and f"in {entry.workspace}")))
    return [
        Fact("Action", " · ".join(filter(None, (entry.action, outcome, entry.detail))), role),
        Fact("Target", " · ".join(filter(None, (entry.target, entry.run_id and f"run {entry.run_id}")))),
        Fact("By", f"{who} via {entry.via} · {entry.time.astimezone():%Y-%m-%d %H:%M:%S %Z}"),
        Fact("Command", whole_command(entry), "bold foreground"),
        Fact("Hash", entry.hash, "muted"),
    ]


def whole_command(entry: AuditEntry) -> str:
    """As it would be typed, with its own line breaks."""
    command = entry.command or ()
    is_shell_text = len(command) == 3 and command[:2] == ("sh", "-c") and command[2].strip()
    return command[2] if is_shell_text else shlex.join(command)


def _when(time: datetime, roomy: bool) -> str:
    """What happened overnight needs its hour as well as its date."""
    local = time.astimezone()
    today = local.date() == clock.now().astimezone().date()
    return clock.moment(time) if today or not roomy else f"{local:%b %d %H:%M}"


def _outcome(entry: AuditEntry) -> Part:
    return entry.outcome.replace("_", " "), OUTCOME_ROLES.get(entry.outcome, "foreground")


def _widest(texts: Iterable[str]) -> int:
    return max(cell_len(printable(text)) for text in texts)
