"""The table of every action in the dashboard, with its keys.

The bindings, the footer, the palette, the help and docs/keys.md are all made from it. To add an action, add a
row here, name its id in `access.py`, and write its handler in the widget that binds its scope.
"""

from typing import NamedTuple


class Scope(NamedTuple):
    """A place where actions apply: the widget or screen whose `BINDINGS` are `bindings(scope)`."""

    title: str  # its heading in the help and on the keys page
    within: tuple["Scope", ...] = ()  # scopes whose keys work at the same time, so that none may be shared
    typing: bool = False  # it holds a text field, so a key that types a character can't be one of its keys


class Action(NamedTuple):
    """A row of the table."""

    id: str  # users name it in their settings, so it never changes
    scope: Scope
    keys: str  # Textual's names, with commas between
    handler: str  # a call of the widget's `action_` method, without that prefix
    summary: str
    footer: str = ""  # its word in the footer, if it is shown there
    palette: bool = False  # whether the palette offers it


# On every tab, in every list, and in the common dialogs.

MAIN = Scope("Everywhere")
LINES = Scope("Lists and output")
CONFIRM = Scope("Questions", (LINES,))
HELP = Scope("Help", (LINES,))
IDENTITY = Scope("Who I am", (LINES,))
PICKER = Scope("Palette", typing=True)
VALUE = Scope("Typing a port, a time or a reason", typing=True)

_COMMON_ACTIONS = (
    Action("lines.up", LINES, "up,k", "step(-1)", "Up"),
    Action("lines.down", LINES, "down,j", "step(1)", "Down"),
    Action("lines.page_up", LINES, "pageup", "page(-1)", "Up a page"),
    Action("lines.page_down", LINES, "pagedown", "page(1)", "Down a page"),
    Action("lines.first", LINES, "home,g", "first", "To the start"),
    Action("lines.last", LINES, "end,G", "last", "To the end"),
    Action("tab.runs", MAIN, "1", "show_tab('runs')", "Show the runs", palette=True),
    Action("tab.targets", MAIN, "2", "show_tab('targets')", "Show the targets", palette=True),
    Action("tab.sandboxes", MAIN, "3", "show_tab('sandboxes')", "Show the sandboxes", palette=True),
    Action("tab.audit", MAIN, "4", "show_tab('audit')", "Show the audit trail", palette=True),
    Action("tab.hosts", MAIN, "5", "show_tab('hosts')", "Show the hosts", palette=True),
    Action("tab.inbox", MAIN, "6", "show_tab('inbox')", "Show the runs that wait for approval", palette=True),
    Action("focus.next", MAIN, "tab", "focus_pane(1)", "Next pane"),
    Action("focus.previous", MAIN, "shift+tab", "focus_pane(-1)", "Previous pane"),
    Action("app.refresh", MAIN, "ctrl+r,f5", "reload", "Refresh", palette=True),
    Action("app.theme", MAIN, "ctrl+t", "app.next_theme", "Switch the theme", palette=True),
    Action("app.identity", MAIN, "W", "identity", "Show who I am, and what I may do", palette=True),
    Action("app.palette", MAIN, "colon,ctrl+p", "palette", "Find an action by name", "actions"),
    Action("app.help", MAIN, "question_mark", "help", "Show the help", "help", True),
    Action("app.quit", MAIN, "q,ctrl+c", "app.quit", "Quit; runs go on", "quit", True),
    Action("picker.choose", PICKER, "enter", "choose", "Take this one", "choose"),
    Action("picker.up", PICKER, "up,ctrl+p", "step(-1)", "Previous"),
    Action("picker.down", PICKER, "down,ctrl+n", "step(1)", "Next"),
    Action("picker.close", PICKER, "escape", "dismiss", "Close", "close"),
    Action("value.submit", VALUE, "enter", "submit", "Go ahead", "go ahead"),
    Action("value.close", VALUE, "escape", "dismiss", "Close", "close"),
    Action("confirm.yes", CONFIRM, "y,enter", "answer(True)", "Yes", "yes"),
    Action("confirm.no", CONFIRM, "n,escape", "answer(False)", "No", "no"),
    Action("help.close", HELP, "escape,question_mark,q", "dismiss", "Close the help", "close"),
    Action("identity.close", IDENTITY, "escape,W,q", "dismiss", "Close", "close"),
)


# The Runs tab and its dialogs.

# The side tree and the output panes are within RUNS, so its keys are taken there too.
RUNS = Scope("Runs", (MAIN,))
RUN_LIST = Scope("Run list", (RUNS, LINES))
RUN_FILTER = Scope("Run filter", typing=True)
DETAILS = Scope("Details of a run", (LINES,))
BATCH = Scope("Batch summary", (LINES,))
LAUNCH_FORM = Scope("Launch form", typing=True)
RECALL = Scope("Saved commands and history", (PICKER,), typing=True)
NAMING = Scope("Saving a command", typing=True)

_RUN_ACTIONS = (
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
    Action("runs.principal", RUN_LIST, "u", "same_principal", "Only runs by the same user", palette=True),
    Action("runs.sort", RUN_LIST, "o", "next_order", "Sort the runs another way", palette=True),
    Action("runs.reverse", RUN_LIST, "O", "reverse", "Reverse the order", palette=True),
    Action("runs.zoom", RUN_LIST, "z", "zoom", "Zoom the run's output", palette=True),
    Action("runs.pin_all", RUN_LIST, "P", "pin_all", "Pin every run that has not ended", palette=True),
    Action("runs.unpin_all", RUN_LIST, "U", "unpin_all", "Unpin every run", palette=True),
    Action("filter.keep", RUN_FILTER, "enter,down", "finish(True)", "Keep the filter", "keep"),
    Action("filter.clear", RUN_FILTER, "escape", "finish(False)", "Clear the filter", "clear"),
    Action("details.copy", DETAILS, "y", "copy", "Copy the run's id", "copy id"),
    Action("details.close", DETAILS, "escape,i,q", "dismiss", "Close the details", "close"),
    Action("batch.open", BATCH, "enter", "open", "Go to the run's output", "output"),
    Action("batch.rerun", BATCH, "r", "rerun", "Rerun those that did not succeed", "rerun failures"),
    Action("batch.cancel", BATCH, "c", "cancel", "Cancel those that have not ended", "cancel"),
    Action("batch.pin_all", BATCH, "p", "pin(True)", "Pin its runs, failures first", "pin all"),
    Action("batch.pin_group", BATCH, "P", "pin(False)", "Pin the runs of this group", "pin group"),
    Action("batch.close", BATCH, "escape,b,q", "dismiss", "Close the summary; runs go on", "close"),
    Action("form.submit", LAUNCH_FORM, "enter", "submit", "Take the target, or start the run", "run"),
    Action("form.previous_choice", LAUNCH_FORM, "up", "step(-1)", "Previous target, or an older command"),
    Action("form.next_choice", LAUNCH_FORM, "down", "step(1)", "Next target, or a newer command"),
    Action("form.recall", LAUNCH_FORM, "ctrl+r", "recall", "Saved commands and history", "recall"),
    Action("form.save", LAUNCH_FORM, "ctrl+s", "save", "Save this command", "save"),
    Action("form.more", LAUNCH_FORM, "ctrl+o", "more", "Show or fold the other options", "options"),
    Action("form.newline", LAUNCH_FORM, "ctrl+j", "newline", "Add a line", "new line"),
    Action("form.clear", LAUNCH_FORM, "ctrl+l", "clear", "Empty all but the target", "empty"),
    Action("form.toggle", LAUNCH_FORM, "space", "flip", "Turn a switch on or off", "switch"),
    Action("form.next", LAUNCH_FORM, "tab", "move(1)", "Next field", "next"),
    Action("form.previous", LAUNCH_FORM, "shift+tab", "move(-1)", "Previous field"),
    Action("form.close", LAUNCH_FORM, "escape", "close", "Close, keeping what is typed", "close"),
    Action("recall.remove", RECALL, "ctrl+x", "remove", "Remove the saved command", "remove"),
    Action("naming.save", NAMING, "enter", "save", "Save under this name", "save"),
    Action("naming.close", NAMING, "escape", "dismiss", "Go back", "back"),
)


# The output panes.

GRID = Scope("Panes", (RUNS, LINES))
TARGET_OUTPUT = Scope("A target's own output", (LINES,))
OUTPUT = Scope("Output", (GRID, RUNS, LINES))
PROMPT = Scope("Typing in a pane", typing=True)

_OUTPUT_ACTIONS = (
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


# The Targets tab, and the tree of targets on the Runs tab.

TARGETS_TAB = Scope("Targets tab", (MAIN,))
TARGETS = Scope("Targets", (RUNS, TARGETS_TAB, LINES))
LIST_FILTER = Scope("Filter of targets, sandboxes or the audit trail", typing=True)

_TARGET_ACTIONS = (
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
    Action(
        "list_filter.keep", LIST_FILTER, "enter,down", "keep", "Keep the filter, and go to the list", "keep"
    ),
    Action("list_filter.clear", LIST_FILTER, "escape", "clear", "Clear the filter", "clear"),
)


# The Sandboxes tab and its form, and the list of previews.

SANDBOXES_TAB = Scope("Sandboxes tab", (MAIN,))
SANDBOXES = Scope("Sandbox list", (SANDBOXES_TAB, LINES))
SNAPSHOTS = Scope("Snapshot list", (SANDBOXES_TAB, LINES))
PREVIEWS = Scope("Preview list", (SANDBOXES_TAB, TARGETS_TAB, LINES))
SANDBOX_FORM = Scope("Sandbox form", typing=True)

_SANDBOX_ACTIONS = (
    Action("previews.copy", PREVIEWS, "y,enter", "copy", "Copy the preview's URL", "copy URL", True),
    Action("previews.share", PREVIEWS, "a", "share", "Open its port for all accounts", "for all", True),
    Action("previews.remove", PREVIEWS, "d,delete", "close", "Close the preview", "close", True),
    Action("snapshots.use", SNAPSHOTS, "enter", "use", "Create a sandbox from the snapshot", "use", True),
    Action("snapshots.remove", SNAPSHOTS, "d,delete", "remove", "Remove the snapshot", "remove", True),
    Action("snapshots.copy", SNAPSHOTS, "y", "copy", "Copy the snapshot's id", "copy id", True),
    Action("sandboxes.create", SANDBOXES_TAB, "n", "create", "Create a sandbox", "new", True),
    Action("sandboxes.call_off", SANDBOXES, "c", "cancel", "Cancel its creation", "cancel", True),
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
    Action("sandbox_form.submit", SANDBOX_FORM, "enter", "submit", "Create the sandbox", "create"),
    Action("sandbox_form.next_choice", SANDBOX_FORM, "right,space", "turn(1)", "Next choice", "change"),
    Action("sandbox_form.previous_choice", SANDBOX_FORM, "left", "turn(-1)", "Previous choice"),
    Action("sandbox_form.next", SANDBOX_FORM, "tab,down", "move(1)", "Next field", "next field"),
    Action("sandbox_form.previous", SANDBOX_FORM, "shift+tab,up", "move(-1)", "Previous field"),
    Action("sandbox_form.clear", SANDBOX_FORM, "ctrl+l", "clear", "Empty all but the host", "empty"),
    Action("sandbox_form.close", SANDBOX_FORM, "escape", "close", "Close, keeping what is typed", "close"),
)


# The Audit tab.

AUDIT = Scope("Audit tab", (LINES,))

_AUDIT_ACTIONS = (
    Action("audit.run", AUDIT, "enter", "show_run", "Go to the entry's run", "go to run", True),
    Action("audit.filter", AUDIT, "slash", "filter", "Filter the audit trail", "filter", True),
    Action("audit.clear", AUDIT, "escape", "clear", "Clear the filter", "clear filter"),
    Action("audit.copy", AUDIT, "y", "copy", "Copy the entry's command", "copy", True),
)


# The Hosts tab and its dialogs.

HOSTS = Scope("Hosts tab", (LINES,))
HOST_FORM = Scope("Host form", typing=True)
HOST_KEY = Scope("An unknown host key")
HOST_COLOR = Scope("Host colour", (LINES,))

_HOST_ACTIONS = (
    Action("hosts.add", HOSTS, "a", "add", "Add a host", "add", True),
    Action("hosts.check", HOSTS, "c", "check", "Check the host", "check", True),
    Action("hosts.login", HOSTS, "i", "login", "Sign in to the host", "sign in", True),
    Action("hosts.launch", HOSTS, "x", "launch", "Run a command on the SSH server itself", "run", True),
    Action("hosts.shell", HOSTS, "s", "shell", "Open a shell on the SSH server itself", "shell", True),
    Action("hosts.edit", HOSTS, "e,enter", "edit", "Edit how the host is reached", "edit", True),
    Action("hosts.remove", HOSTS, "d,delete", "remove", "Remove the host", "remove", True),
    Action("hosts.color", HOSTS, "o", "color", "Choose the host's colour", "colour", True),
    Action("hosts.read_only", HOSTS, "r", "read_only", "Switch read-only on or off", "read-only", True),
    Action("host_form.submit", HOST_FORM, "enter", "submit", "Check the host, and save it", "check and save"),
    Action("host_form.next", HOST_FORM, "tab,down", "move(1)", "Next field", "next field"),
    Action("host_form.previous", HOST_FORM, "shift+tab,up", "move(-1)", "Previous field"),
    Action("host_form.close", HOST_FORM, "escape", "close", "Close, keeping what is typed", "close"),
    Action("host_key.trust", HOST_KEY, "y", "answer(True)", "Trust the key", "trust"),
    Action("host_key.refuse", HOST_KEY, "n,escape", "answer(False)", "Don't trust it", "no"),
    Action("host_color.choose", HOST_COLOR, "enter", "choose", "Use this colour", "use"),
    Action("host_color.close", HOST_COLOR, "escape", "dismiss", "Leave the colour as it is", "close"),
)


# The Inbox tab.

INBOX = Scope("Inbox", (MAIN, LINES))
REVIEW = Scope("Reviewing a request", (LINES,))

_INBOX_ACTIONS = (
    Action("inbox.review", INBOX, "enter", "review", "Review the request", "review", True),
    Action("review.approve", REVIEW, "a", "approve", "Approve it, once its end has been shown", "approve"),
    Action("review.deny", REVIEW, "d", "deny", "Deny it", "deny"),
    Action("review.close", REVIEW, "escape,q", "dismiss", "Leave it waiting", "close"),
)


# The file browser.

FILES = Scope("Files", (LINES,))
VIEWER = Scope("Viewing a file", (LINES,))
PATH = Scope("Typing a path", typing=True)

_FILE_ACTIONS = (
    Action("files.cancel", FILES, "c", "cancel", "Cancel the copy", "cancel"),
    Action("files.open", FILES, "enter,right,l", "open", "Open a folder, or view a file", "open"),
    Action("files.parent", FILES, "left,backspace,h", "parent", "Go to the folder above", "up"),
    Action("files.download", FILES, "d", "download", "Download the file or folder", "download"),
    Action("files.upload", FILES, "u", "upload", "Upload into this folder", "upload"),
    Action("files.filter", FILES, "slash", "filter", "Filter the names", "filter"),
    Action("files.go_to", FILES, "p,ctrl+g", "go_to", "Go to a path", "go"),
    Action("files.user", FILES, "U", "user", "Read and write as another user", "user"),
    Action("files.refresh", FILES, "ctrl+r,f5", "reload", "List the folder again"),
    Action("files.back", FILES, "escape", "back", "Clear the filter, or else close"),
    Action("files.help", FILES, "question_mark", "help", "Show the help", "help"),
    Action("files.close", FILES, "q,ctrl+c", "close", "Close", "close"),
    Action("viewer.download", VIEWER, "d", "dismiss(True)", "Download the file", "download"),
    Action("viewer.refresh", VIEWER, "ctrl+r,f5", "reload", "Read it again", "refresh"),
    Action("viewer.close", VIEWER, "escape,q,left,h,ctrl+c", "dismiss(False)", "Back to the folder", "back"),
    Action("path.accept", PATH, "enter", "accept", "Accept what is typed", "accept"),
    Action("path.complete", PATH, "tab", "complete", "Complete a name on this machine", "complete"),
    Action("path.close", PATH, "escape", "dismiss", "Back out", "cancel"),
)

# The footer keeps this order, and drops from the end whatever does not fit.
ACTIONS: tuple[Action, ...] = (
    *_OUTPUT_ACTIONS,
    *_SANDBOX_ACTIONS,
    *_TARGET_ACTIONS,
    *_AUDIT_ACTIONS,
    *_HOST_ACTIONS,
    *_INBOX_ACTIONS,
    *_FILE_ACTIONS,
    *_RUN_ACTIONS,
    *_COMMON_ACTIONS,
)
