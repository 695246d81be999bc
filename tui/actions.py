"""The one table of actions. It feeds the keys, the footer, the palette and the help."""

from enum import StrEnum
from typing import NamedTuple

from textual.binding import ActiveBinding, Binding, BindingType
from textual.screen import Screen


class Scope(StrEnum):
    """Where an action applies. The value is its heading in the help."""

    RUNS = "Runs"
    TARGETS = "Targets"
    RUN_LIST = "Run list"
    OUTPUT = "Output"
    LINES = "Lists and output"
    MAIN = "Everywhere"
    FORM = "Launch form"
    CONFIRM = "Questions"
    HELP = "Help"


class Action(NamedTuple):
    id: str
    scope: Scope
    keys: str  # Textual's names, with commas between
    handler: str  # an action of the widget that holds the scope
    summary: str
    footer: str = ""  # its word in the footer, if it is shown there
    palette: bool = False


ACTIONS = (
    Action("run.launch", Scope.RUNS, "x", "launch", "Run a command", "run", True),
    Action("run.rerun", Scope.RUNS, "r", "rerun", "Rerun the selected run", "rerun", True),
    Action("run.cancel", Scope.RUNS, "c", "cancel", "Cancel the selected run", "cancel", True),
    Action("targets.choose", Scope.TARGETS, "enter", "choose", "Run in a target, or fold a host"),
    Action("runs.open", Scope.RUN_LIST, "enter", "choose", "Go to the run's output", "output"),
    Action("output.follow", Scope.OUTPUT, "f", "follow", "Follow the output again", "follow", True),
    Action("output.left", Scope.OUTPUT, "left", "pan(-1)", "Scroll left"),
    Action("output.right", Scope.OUTPUT, "right", "pan(1)", "Scroll right"),
    Action("output.leave", Scope.OUTPUT, "escape", "leave", "Go back to the runs", "back"),
    Action("lines.up", Scope.LINES, "up,k", "step(-1)", "Up"),
    Action("lines.down", Scope.LINES, "down,j", "step(1)", "Down"),
    Action("lines.page_up", Scope.LINES, "pageup", "page(-1)", "Up a page"),
    Action("lines.page_down", Scope.LINES, "pagedown", "page(1)", "Down a page"),
    Action("lines.first", Scope.LINES, "home,g", "first", "To the start"),
    Action("lines.last", Scope.LINES, "end,G", "last", "To the end"),
    Action("tab.runs", Scope.MAIN, "1", "show_tab('runs')", "Show the runs", palette=True),
    Action("tab.audit", Scope.MAIN, "2", "show_tab('audit')", "Show the audit trail", palette=True),
    Action("focus.next", Scope.MAIN, "tab", "focus_pane(1)", "Next pane", "pane"),
    Action("focus.previous", Scope.MAIN, "shift+tab", "focus_pane(-1)", "Previous pane"),
    Action("app.refresh", Scope.MAIN, "ctrl+r,f5", "reload", "Refresh", palette=True),
    Action("app.theme", Scope.MAIN, "t", "app.next_theme", "Switch the theme", palette=True),
    Action("app.palette", Scope.MAIN, "colon,ctrl+p", "palette", "Find an action by name", "actions"),
    Action("app.help", Scope.MAIN, "question_mark", "help", "Show the help", "help", True),
    Action("app.quit", Scope.MAIN, "q,ctrl+c", "app.quit", "Quit; runs go on", "quit", True),
    Action("form.submit", Scope.FORM, "enter", "submit", "Start the run", "run"),
    Action("form.next", Scope.FORM, "tab", "app.focus_next", "Next field", "next field"),
    Action("form.previous", Scope.FORM, "shift+tab", "app.focus_previous", "Previous field"),
    Action("form.newline", Scope.FORM, "ctrl+j", "newline", "Add a line", "new line"),
    Action("form.close", Scope.FORM, "escape", "close", "Close, keeping what is typed", "close"),
    Action("confirm.yes", Scope.CONFIRM, "y,enter", "answer(True)", "Yes", "yes"),
    Action("confirm.no", Scope.CONFIRM, "n,escape", "answer(False)", "No", "no"),
    Action("help.close", Scope.HELP, "escape,question_mark,q", "dismiss", "Close the help", "close"),
)

_KEY_LABELS = {
    "question_mark": "?",
    "colon": ":",
    "escape": "esc",
    "pageup": "pgup",
    "pagedown": "pgdn",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
}


def bindings(scope: Scope) -> list[BindingType]:
    # Textual handles priority keys in the order typed, so what follows `x` at once reaches the form.
    return [
        Binding(action.keys, action.handler, action.summary, id=action.id, priority=True)
        for action in ACTIONS
        if action.scope is scope
    ]


def available(screen: Screen[object]) -> list[tuple[Action, ActiveBinding]]:
    """The actions that would do something now, in the table's order, each with its first key."""
    active = {found.binding.id: found for found in reversed(screen.active_bindings.values())}
    return [(action, active[action.id]) for action in ACTIONS if action.id in active]


def key_label(key: str) -> str:
    return _KEY_LABELS.get(key, key)


def key_labels(action: Action) -> list[str]:
    return [key_label(key) for key in action.keys.split(",")]


def first_key(action_id: str) -> str:
    return next(key_labels(action)[0] for action in ACTIONS if action.id == action_id)
