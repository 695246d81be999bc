"""Actions of the Audit tab."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES

AUDIT = Scope("Audit tab", (LINES,))

ACTIONS = (
    Action("audit.run", AUDIT, "enter", "show_run", "Go to the entry's run", "go to run", True),
    Action("audit.filter", AUDIT, "slash", "filter", "Filter the audit trail", "filter", True),
    Action("audit.clear", AUDIT, "escape", "clear", "Clear the filter", "clear filter"),
    Action("audit.copy", AUDIT, "y", "copy", "Copy the entry's command", "copy", True),
)
