"""Actions of the output panes."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES
from runwatch.tui.actions.runs import RUNS

OUTPUT = Scope("Output", (RUNS, LINES))

ACTIONS = (
    Action("output.follow", OUTPUT, "f", "follow", "Follow the output again", "follow", True),
    Action("output.left", OUTPUT, "left", "pan(-1)", "Scroll left"),
    Action("output.right", OUTPUT, "right", "pan(1)", "Scroll right"),
    Action("output.leave", OUTPUT, "escape", "leave", "Go back to the runs", "back"),
)
