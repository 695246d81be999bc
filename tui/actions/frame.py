"""Actions that work on every tab, in every list, and in the common dialogs."""

from runwatch.tui.actions.base import Action, Scope

MAIN = Scope("Everywhere")
LINES = Scope("Lists and output")
CONFIRM = Scope("Questions", (LINES,))
HELP = Scope("Help", (LINES,))
IDENTITY = Scope("Who I am", (LINES,))
PICKER = Scope("Palette", typing=True)
VALUE = Scope("Typing a port, a time or a reason", typing=True)

ACTIONS = (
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
