"""Actions of the Runs tab and its dialogs."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES, MAIN, PICKER

# The side tree and the output panes are within RUNS, so its keys are taken there too.
RUNS = Scope("Runs", (MAIN,))
RUN_LIST = Scope("Run list", (RUNS, LINES))
FILTER = Scope("Run filter", typing=True)
DETAILS = Scope("Details of a run", (LINES,))
BATCH = Scope("Batch summary", (LINES,))
FORM = Scope("Launch form", typing=True)
RECALL = Scope("Saved commands and history", (PICKER,), typing=True)
NAMING = Scope("Saving a command", typing=True)

ACTIONS = (
    Action("run.launch", RUNS, "x", "launch", "Run a command", "run", True),
    Action("run.batch", RUNS, "b", "batch", "Show the summary of the run's batch", "batch", True),
    Action("run.rerun", RUNS, "r", "rerun", "Rerun the selected run", "rerun", True),
    Action("run.cancel", RUNS, "c", "cancel", "Cancel the selected run", "cancel", True),
    Action("run.abandon", RUNS, "A", "abandon", "Abandon a run that can't be stopped", "abandon", True),
    Action("runs.clear", RUN_LIST, "escape", "clear", "Clear the filter and the order", "all runs", True),
    Action("runs.pin", RUN_LIST, "p", "pin", "Pin or unpin the run's output", "pin", True),
    Action("runs.filter", RUN_LIST, "slash", "filter", "Filter the runs", "filter", True),
    Action("runs.open", RUN_LIST, "enter", "open", "Go to the run's output", "output"),
    Action("runs.status", RUN_LIST, "f", "next_status", "Only failed runs, or running ones", "failed", True),
    Action("run.edit", RUNS, "e", "edit", "Edit the run's command, then run it", "edit", True),
    Action("run.details", RUNS, "i", "details", "Show the run's details", "details", True),
    Action("run.forget", RUNS, "D", "forget", "Forget the run's output and variables", palette=True),
    Action("runs.shell", RUN_LIST, "s", "shell", "Open a shell in the run's target", "shell", True),
    Action("runs.logs", RUN_LIST, "l", "logs", "Show the target's own output", "logs", True),
    Action("runs.since", RUN_LIST, "t", "next_since", "Only the last 16 hours, hour or week", palette=True),
    Action("runs.host", RUN_LIST, "h", "same_host", "Only runs on this run's host", palette=True),
    Action("runs.principal", RUN_LIST, "u", "same_principal", "Only runs by this principal", palette=True),
    Action("runs.sort", RUN_LIST, "o", "next_order", "Sort the runs another way", palette=True),
    Action("runs.reverse", RUN_LIST, "O", "reverse", "Reverse the order", palette=True),
    Action("runs.zoom", RUN_LIST, "z", "zoom", "Zoom the run's output", palette=True),
    Action("runs.pin_all", RUN_LIST, "P", "pin_all", "Pin every run that has not ended", palette=True),
    Action("runs.unpin_all", RUN_LIST, "U", "unpin_all", "Unpin every run", palette=True),
    Action("filter.keep", FILTER, "enter,down", "finish(True)", "Keep the filter", "keep"),
    Action("filter.clear", FILTER, "escape", "finish(False)", "Clear the filter", "clear"),
    Action("details.copy", DETAILS, "y", "copy", "Copy the run's id", "copy id"),
    Action("details.close", DETAILS, "escape,i,q", "dismiss", "Close the details", "close"),
    Action("batch.open", BATCH, "enter", "open", "Go to the run's output", "output"),
    Action("batch.rerun", BATCH, "r", "rerun", "Rerun those that did not succeed", "rerun failures"),
    Action("batch.cancel", BATCH, "c", "cancel", "Cancel those that have not ended", "cancel"),
    Action("batch.pin_all", BATCH, "p", "pin(True)", "Pin its runs, failures first", "pin all"),
    Action("batch.pin_group", BATCH, "P", "pin(False)", "Pin the runs of this group", "pin group"),
    Action("batch.close", BATCH, "escape,b,q", "dismiss", "Close the summary; runs go on", "close"),
    Action("form.submit", FORM, "enter", "submit", "Take the target, or start the run", "run"),
    Action("form.previous_choice", FORM, "up", "step(-1)", "Previous target, or an older command"),
    Action("form.next_choice", FORM, "down", "step(1)", "Next target, or a newer command"),
    Action("form.recall", FORM, "ctrl+r", "recall", "Saved commands and history", "recall"),
    Action("form.save", FORM, "ctrl+s", "save", "Save this command", "save"),
    Action("form.more", FORM, "ctrl+o", "more", "Show or fold the other options", "options"),
    Action("form.newline", FORM, "ctrl+j", "newline", "Add a line", "new line"),
    Action("form.clear", FORM, "ctrl+l", "clear", "Empty all but the target", "empty"),
    Action("form.toggle", FORM, "space", "flip", "Turn a switch on or off", "switch"),
    Action("form.next", FORM, "tab", "move(1)", "Next field", "next"),
    Action("form.previous", FORM, "shift+tab", "move(-1)", "Previous field"),
    Action("form.close", FORM, "escape", "close", "Close, keeping what is typed", "close"),
    Action("recall.remove", RECALL, "ctrl+x", "remove", "Remove the saved command", "remove"),
    Action("naming.save", NAMING, "enter", "save", "Save under this name", "save"),
    Action("naming.close", NAMING, "escape", "dismiss", "Go back", "back"),
)
