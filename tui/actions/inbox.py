"""Actions of the inbox of runs that wait for approval."""

from runwatch.tui.actions.base import Action, Scope
from runwatch.tui.actions.frame import LINES, MAIN

INBOX = Scope("Inbox", (MAIN, LINES))
REVIEW = Scope("Reviewing a request", (LINES,))

ACTIONS = (
    Action("inbox.review", INBOX, "enter", "review", "Review the request", "review", True),
    Action("review.approve", REVIEW, "a", "approve", "Approve it, once its end has been shown", "approve"),
    Action("review.deny", REVIEW, "d", "deny", "Deny it", "deny"),
    Action("review.close", REVIEW, "escape,q", "dismiss", "Leave it waiting", "close"),
)
