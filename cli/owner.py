"""For the commands that act without the supervisor, which therefore can't refuse them."""

from contextlib import suppress

from runwatch.cli.connection import connect
from runwatch.core.client.credentials import TOKEN_VARIABLE, claim
from runwatch.core.model.access import ReportRefusal
from runwatch.core.model.errors import NotAllowed, StorageFailed, SupervisorUnavailable


def require_owner(*command: str) -> None:
    if claim() is None:
        return
    reason = f"`{' '.join(command)}` is for the owner alone; if that is you, unset {TOKEN_VARIABLE}"
    with suppress(SupervisorUnavailable, StorageFailed), connect(start=False) as client:
        client.call(ReportRefusal(command, reason))
    raise NotAllowed(reason)
