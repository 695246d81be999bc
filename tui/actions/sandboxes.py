"""Actions of the Sandboxes tab and its form, and of the list of previews."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES, MAIN
from runwatch.tui.actions.targets import TARGETS_TAB

SANDBOXES_TAB = Scope("Sandboxes tab", (MAIN,))
SANDBOXES = Scope("Sandbox list", (SANDBOXES_TAB, LINES))
SNAPSHOTS = Scope("Snapshot list", (SANDBOXES_TAB, LINES))
PREVIEWS = Scope("Preview list", (SANDBOXES_TAB, TARGETS_TAB, LINES))
FORM = Scope("Sandbox form", typing=True)

ACTIONS = (
    Action("previews.copy", PREVIEWS, "y,enter", "copy", "Copy the preview's URL", "copy URL", True),
    Action("previews.share", PREVIEWS, "a", "share", "Open its port for all accounts", "for all", True),
    Action("previews.remove", PREVIEWS, "d,delete", "close", "Close the preview", "close", True),
    Action("snapshots.use", SNAPSHOTS, "enter", "use", "Create a sandbox from the snapshot", "use", True),
    Action("snapshots.remove", SNAPSHOTS, "d,delete", "remove", "Remove the snapshot", "remove", True),
    Action("snapshots.copy", SNAPSHOTS, "y", "copy", "Copy the snapshot's id", "copy id", True),
    Action("sandboxes.create", SANDBOXES_TAB, "n", "create", "Create a sandbox", "new", True),
    Action("sandboxes.call_off", SANDBOXES, "c", "call_off", "Call off its creation", "call off", True),
    Action("sandboxes.launch", SANDBOXES, "x,enter", "launch", "Run a command in the sandbox", "run", True),
    Action("sandboxes.shell", SANDBOXES, "s", "shell", "Open a shell in the sandbox", "shell", True),
    Action("sandboxes.files", SANDBOXES, "f", "files", "Browse the sandbox's files", "files", True),
    Action("sandboxes.expose", SANDBOXES, "p", "expose", "Expose a port of the sandbox", "port", True),
    Action("sandboxes.extend", SANDBOXES, "e", "extend", "Extend the sandbox's life", "extend", True),
    Action("sandboxes.snapshot", SANDBOXES, "S", "snapshot", "Take a snapshot", "snapshot", True),
    Action("sandboxes.remove", SANDBOXES, "d,delete", "remove", "Remove the sandbox", "remove", True),
    Action("sandboxes.copy", SANDBOXES, "y", "copy", "Copy the sandbox's id", palette=True),
    Action("sandboxes.filter", SANDBOXES_TAB, "slash", "filter", "Filter the sandboxes", "filter", True),
    Action("sandboxes.clear", SANDBOXES_TAB, "escape", "clear", "Back to the sandboxes; clear the filter"),
    Action("sandbox_form.submit", FORM, "enter", "submit", "Create the sandbox", "create"),
    Action("sandbox_form.next_choice", FORM, "right,space", "turn(1)", "Next choice", "change"),
    Action("sandbox_form.previous_choice", FORM, "left", "turn(-1)", "Previous choice"),
    Action("sandbox_form.next", FORM, "tab,down", "move(1)", "Next field", "next field"),
    Action("sandbox_form.previous", FORM, "shift+tab,up", "move(-1)", "Previous field"),
    Action("sandbox_form.clear", FORM, "ctrl+l", "clear", "Empty all but the host", "empty"),
    Action("sandbox_form.close", FORM, "escape", "close", "Close, keeping what is typed", "close"),
)
