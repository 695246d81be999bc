"""Copies under way, and their entries in the audit trail: paths and sizes, never contents."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from runwatch.core.access import record, record_if_possible
from runwatch.core.files.place import Place
from runwatch.core.model.errors import InvalidInput, RunwatchError
from runwatch.core.model.files import CopyValidator, FileKind, Location
from runwatch.core.supervisor.services import Session

LONGEST_PATH = 4096


async def find_place(session: Session, location: Location) -> Place:
    for what, text in (("the path", location.path), ("--user", location.user or "")):
        if "\0" in text or len(text) > LONGEST_PATH:
            raise InvalidInput(f"{what} has a NUL or over {LONGEST_PATH:,} characters; correct it")
    return Place(*await session.find_target(location.target, location.service), location.path, location.user)


class Audited:
    """A copy is refused, or it is accepted before a byte moves and later done, failed or cancelled."""

    def __init__(self, session: Session, action: str, location: Location) -> None:
        self._session, self._location = session, location
        self._event = session.caller.event(action, "accepted", target=location.target[:LONGEST_PATH])
        self._path = location.path[:LONGEST_PATH]
        self._tree: CopyValidator | None = None
        self.done = False

    async def find_place(self) -> Place:
        place = await find_place(self._session, self._location)
        self._event = replace(self._event, target=place.target.target)
        return place

    async def accept(self, path: str, tree: CopyValidator) -> None:
        self._path = path[:LONGEST_PATH]
        await record(self._session.services.database, replace(self._event, detail=self._subject()))
        self._tree = tree

    async def end(self, error: BaseException | None) -> None:
        reason = f": {error.message}" if isinstance(error, RunwatchError) else ""
        if not (tree := self._tree):
            if not reason:
                return
            outcome, amount = "refused", ""
            if isinstance(error, RunwatchError):
                error.audited = True
        else:
            outcome = "done" if self.done else "failed" if isinstance(error, Exception) else "cancelled"
            amount = f", {'' if self.done else 'after '}{tree.size} bytes"
            if tree.kind is FileKind.FOLDER:
                amount += f" in {tree.files} file{'s' * (tree.files != 1)}"
        event = replace(self._event, outcome=outcome, detail=self._subject() + amount + reason)
        await record_if_possible(self._session.services.database, event, urgent=bool(tree))

    def _subject(self) -> str:
        return (self._path or ".") + (f" as {self._location.user[:256]}" if self._location.user else "")


@asynccontextmanager
async def audited(session: Session, action: str, location: Location) -> AsyncIterator[Audited]:
    copy = Audited(session, action, location)
    try:
        yield copy
    except BaseException as error:
        await copy.end(error)
        raise
    await copy.end(None)
