"""Actions of the Runs tab and its dialogs."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES, MAIN

# The side tree and the output panes are within RUNS, so these keys are taken there: x r e c b i.
RUNS = Scope("Runs", (MAIN,))
RUN_LIST = Scope("Run list", (RUNS, LINES))
FORM = Scope("Launch form", typing=True)

ACTIONS = (
    Action("run.launch", RUNS, "x", "launch", "Run a command", "run", True),
    Action("run.rerun", RUNS, "r", "rerun", "Rerun the selected run", "rerun", True),
    Action("run.cancel", RUNS, "c", "cancel", "Cancel the selected run", "cancel", True),
    Action("runs.open", RUN_LIST, "enter", "choose", "Go to the run's output", "output"),
    Action("form.submit", FORM, "enter", "submit", "Start the run", "run"),
    Action("form.next", FORM, "tab", "app.focus_next", "Next field", "next field"),
    Action("form.previous", FORM, "shift+tab", "app.focus_previous", "Previous field"),
    Action("form.newline", FORM, "ctrl+j", "newline", "Add a line", "new line"),
    Action("form.close", FORM, "escape", "close", "Close, keeping what is typed", "close"),
)
