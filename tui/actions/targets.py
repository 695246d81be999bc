"""Actions of the Targets tab and of the side tree."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES, MAIN
from runwatch.tui.actions.runs import RUNS

TARGETS_TAB = Scope("Targets tab", (MAIN,))
TARGETS = Scope("Targets", (RUNS, TARGETS_TAB, LINES))
FILTER = Scope("Filter of targets, sandboxes or the audit trail", typing=True)

ACTIONS = (
    Action(
        "targets.launch", TARGETS_TAB, "x", "launch", "Run in the marked or selected targets", "run", True
    ),
    Action("targets.mark", TARGETS, "space", "mark", "Mark a target, a project or a host", "mark"),
    Action("targets.unmark", TARGETS, "u", "unmark", "Clear the marks", "unmark", True),
    Action("targets.filter", TARGETS_TAB, "slash", "filter", "Filter the targets", "filter", True),
    Action("targets.shell", TARGETS, "s", "shell", "Open a shell in the target", "shell", True),
    Action("targets.output", TARGETS, "l", "output", "Show the container's own output", "logs", True),
    Action("targets.files", TARGETS, "f", "files", "Browse the target's files", "files", True),
    Action("targets.expose", TARGETS, "p", "expose", "Expose a port of the target", "port", True),
    Action("targets.mark_all", TARGETS, "a", "mark_all", "Mark all that are listed", "mark all", True),
    Action("targets.clear", TARGETS_TAB, "escape", "clear", "Clear the filter, or else the marks"),
    Action("targets.choose", TARGETS, "enter", "choose", "Run in a target, or fold a host or project"),
    Action("targets.fold", TARGETS, "left", "fold", "Fold, or go up a level"),
    Action("targets.unfold", TARGETS, "right", "unfold", "Unfold"),
    Action("targets.fold_all", TARGETS, "z", "fold_all", "Fold or unfold every host", palette=True),
    Action("list_filter.keep", FILTER, "enter,down", "keep", "Keep the filter, and go to the list", "keep"),
    Action("list_filter.clear", FILTER, "escape", "clear", "Clear the filter", "clear"),
)
