"""Actions of the file browser."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES

FILES = Scope("Files", (LINES,))
VIEWER = Scope("Viewing a file", (LINES,))
PATH = Scope("Typing a path", typing=True)

ACTIONS = (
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
