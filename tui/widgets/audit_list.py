"""The audit trail, newest first."""

from collections.abc import Mapping

from rich.cells import cell_len

from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.display import command_text, printable
from runwatch.tui import clock
from runwatch.tui.parts import Part, fit, joined
from runwatch.tui.run_text import STATUS_ROLES
from runwatch.tui.widgets.row_list import RowList

OUTCOME_ROLES = {"refused": "error", "done": "success"} | {
    status.value: role for status, role in STATUS_ROLES.items()
}
WIDE = 100


class AuditList(RowList[int]):
    BORDER_TITLE = "Audit"

    def __init__(self) -> None:
        super().__init__()
        self._entries: Mapping[int, AuditEntry] = {}
        self._principal_width = self._action_width = self._target_width = 0
        self.set_notice(("Loading the audit trail…", "muted"))

    @property
    def selected_entry(self) -> AuditEntry | None:
        return None if self.selected is None else self._entries[self.selected]

    def show(self, entries: Mapping[int, AuditEntry]) -> None:
        self._entries = dict(entries)
        self._principal_width = _widest({entry.principal for entry in entries.values()})
        self._action_width = _widest({entry.action for entry in entries.values()})
        self._target_width = _widest({entry.target or "" for entry in entries.values()})
        self.set_keys(sorted(entries, reverse=True))

    def row_parts(self, key: int, width: int) -> list[Part]:
        entry = self._entries[key]
        outcome, role = _outcome(entry)
        cells = [
            (clock.moment(entry.time), 8, "muted"),
            (entry.principal, min(self._principal_width, 14), "foreground"),
            (entry.via, 10 if width >= WIDE else 0, "muted"),
            (entry.action, self._action_width, "accent"),
            (outcome, 11, role),
            (entry.target or "", min(self._target_width, width // 4), "foreground"),
        ]
        parts = [(fit(printable(text), size) + "  ", role) for text, size, role in cells if size]
        what = command_text(entry.command) if entry.command else printable(entry.detail or "")
        return [*parts, (fit(what, width - sum(size + 2 for _, size, _ in cells if size)), "foreground")]


def details(entry: AuditEntry) -> list[Part]:
    """All that a row leaves out or cuts short."""
    facts = [
        f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S %Z}",
        f"{entry.principal} via {entry.via}",
        entry.target,
        entry.run_id and f"run {entry.run_id}",
    ]
    lines = [
        joined([(printable(fact), "muted")] for fact in facts if fact),
        joined([[(entry.action, "accent")], [_outcome(entry)], _plain(printable(entry.detail or ""))]),
        _plain(command_text(entry.command or ())[:2000]),
    ]
    return joined(lines, ("\n", ""))


def _plain(text: str) -> list[Part]:
    return [(text, "foreground")] if text else []


def _outcome(entry: AuditEntry) -> Part:
    return entry.outcome.replace("_", " "), OUTCOME_ROLES.get(entry.outcome, "muted")


def _widest(texts: set[str]) -> int:
    return max((cell_len(printable(text)) for text in texts), default=0)
