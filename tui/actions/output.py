"""Actions of the output panes."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES
from runwatch.tui.actions.runs import RUNS

GRID = Scope("Panes", (RUNS, LINES))
TARGET_OUTPUT = Scope("A target's own output", (LINES,))
OUTPUT = Scope("Output", (GRID, RUNS, LINES))
PROMPT = Scope("Typing in a pane", typing=True)

ACTIONS = (
    Action("output.follow", OUTPUT, "f", "follow", "Follow the output again", "follow", True),
    Action("output.next", OUTPUT, "n", "match(1)", "Next match", "next"),
    Action("output.previous", OUTPUT, "N", "match(-1)", "Previous match"),
    Action("output.search", OUTPUT, "slash", "search", "Search the output", "search", True),
    Action("output.copy", OUTPUT, "y", "copy", "Copy the selection, match or screen", "copy", True),
    Action("output.leave", OUTPUT, "escape", "leave", "End a selection or search; go back", "back"),
    Action("output.filter", OUTPUT, "ampersand", "filter", "Show only the lines that match", palette=True),
    Action("output.select", OUTPUT, "v", "select", "Select lines", palette=True),
    Action("output.save", OUTPUT, "S", "save", "Save the output to a file", palette=True),
    Action("output.go_to", OUTPUT, "ctrl+g", "go_to", "Go to a line", palette=True),
    Action("output.wrap", OUTPUT, "w", "wrap", "Wrap long lines", palette=True),
    Action("output.numbers", OUTPUT, "number_sign", "numbers", "Show line numbers", palette=True),
    Action("output.times", OUTPUT, "t", "times", "Show timestamps", palette=True),
    Action("output.stream", OUTPUT, "o", "stream", "Only stderr, only stdout, or both", palette=True),
    Action("output.frames", OUTPUT, "F", "frames", "Show every frame that was redrawn", palette=True),
    Action("output.left", OUTPUT, "left,h", "pan(-1)", "Scroll left"),
    Action("output.right", OUTPUT, "right,l", "pan(1)", "Scroll right"),
    Action("panes.zoom", GRID, "z", "zoom", "Zoom this pane, or show them all", "zoom", True),
    Action("panes.unpin", GRID, "p", "unpin", "Pin or unpin this pane", palette=True),
    Action("panes.next", GRID, "right_square_bracket", "turn(1)", "Next output pane"),
    Action("panes.previous", GRID, "left_square_bracket", "turn(-1)", "Previous output pane"),
    Action("panes.left", GRID, "shift+left,H", "move(-1, 0)", "Pane to the left"),
    Action("panes.right", GRID, "shift+right,L", "move(1, 0)", "Pane to the right"),
    Action("panes.up", GRID, "shift+up,K", "move(0, -1)", "Pane above"),
    Action("panes.down", GRID, "shift+down,J", "move(0, 1)", "Pane below"),
    Action("panes.failed", GRID, "exclamation_mark", "failed", "Next pane that failed", palette=True),
    Action("prompt.accept", PROMPT, "enter", "answer(True)", "Accept what is typed", "accept"),
    Action("prompt.regex", PROMPT, "tab", "switch", "Text or regular expression", "text or regex"),
    Action("prompt.cancel", PROMPT, "escape", "answer(False)", "Back out", "cancel"),
    Action("target_output.all", TARGET_OUTPUT, "a", "load_all", "Load the earlier output too", "load all"),
    Action("target_output.refresh", TARGET_OUTPUT, "ctrl+r,f5", "reload", "Read it again"),
    Action("target_output.help", TARGET_OUTPUT, "question_mark", "help", "Show the help", "help"),
    Action("target_output.close", TARGET_OUTPUT, "q,ctrl+c", "dismiss", "Close", "close"),
)
