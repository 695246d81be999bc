"""Actions of the Targets tab and of the side tree."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES
from runwatch.tui.actions.runs import RUNS

TARGETS = Scope("Targets", (RUNS, LINES))

ACTIONS = (Action("targets.choose", TARGETS, "enter", "choose", "Run in a target, or fold a host"),)
