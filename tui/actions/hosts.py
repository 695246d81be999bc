"""Actions of the Hosts tab and its dialogs."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES

HOSTS = Scope("Hosts tab", (LINES,))
HOST_FORM = Scope("Host form", typing=True)
HOST_KEY = Scope("An unknown host key")
HOST_COLOR = Scope("Host colour", (LINES,))

ACTIONS = (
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
