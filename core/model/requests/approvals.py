"""Requests about runs that wait for approval."""

from datetime import datetime

from msgspec import Struct

from runwatch.core.model.requests.base import Call, Feed
from runwatch.core.model.runs import Run
from runwatch.core.model.sandboxes import Volume

LARGEST_INPUT = 1 << 20  # all of it is shown to whoever approves


class Pending(Struct, frozen=True, kw_only=True):
    """Exactly what will run. The run has the command, the target, the user and the directory."""

    run: Run
    target_id: str | None  # that very container; None for a sandbox that is still to be made
    image: str | None = None  # its sandbox's; None if it is whichever the latest snapshot has
    snapshot: str | None = None  # that its sandbox is made from: an id, or `latest`
    volumes: tuple[Volume, ...] = ()  # its sandbox's
    env: dict[str, str] = {}  # its sandbox's too
    secret_names: tuple[str, ...] = ()
    tty: bool = False
    bridge: bool = False
    prefers_bash: bool = False  # bash takes the place of sh, where the target has it
    stdin_bytes: int | None = None  # None: it has no stdin
    stdin: bytes | None = None  # only from GetPending
    expires_at: datetime


class ListPending(Call[list[Pending]], frozen=True):
    """Oldest first, the caller's own included. One with stdin is listed once all of that has come."""


class WatchPending(Feed[list[Pending]], frozen=True):
    """As ListPending, and again at each change."""


class GetPending(Call[Pending], frozen=True):
    run: str


class ApproveRun(Call[Run], frozen=True):
    repeatable = False
    run: str
    reason: str | None = None


class DenyRun(Call[Run], frozen=True):
    repeatable = False
    run: str
    reason: str | None = None
