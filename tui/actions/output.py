"""Actions of the output panes."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES
from runwatch.tui.actions.runs import RUNS

GRID = Scope("Panes", (RUNS, LINES))
OUTPUT = Scope("Output", (GRID, RUNS, LINES))

ACTIONS = (
    Action("output.follow", OUTPUT, "f", "follow", "Follow the output again", "follow", True),
    Action("output.left", OUTPUT, "left", "pan(-1)", "Scroll left"),
    Action("output.right", OUTPUT, "right", "pan(1)", "Scroll right"),
    Action("output.leave", OUTPUT, "escape", "leave", "Go back to the runs", "back"),
    Action("panes.zoom", GRID, "z", "zoom", "Zoom this pane, or show them all", "zoom", True),
    Action("panes.unpin", GRID, "p", "unpin", "Pin or unpin this pane", palette=True),
    Action("panes.next", GRID, "right_square_bracket", "turn(1)", "Next output pane"),
    Action("panes.previous", GRID, "left_square_bracket", "turn(-1)", "Previous output pane"),
    Action("panes.left", GRID, "shift+left,H", "move(-1, 0)", "Pane to the left"),
    Action("panes.right", GRID, "shift+right,L", "move(1, 0)", "Pane to the right"),
    Action("panes.up", GRID, "shift+up,K", "move(0, -1)", "Pane above"),
    Action("panes.down", GRID, "shift+down,J", "move(0, 1)", "Pane below"),
    Action("panes.failed", GRID, "exclamation_mark", "failed", "Next pane that failed", palette=True),
)
