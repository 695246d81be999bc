"""Looks a user up in the files of a target that can run nothing."""

from contextlib import aclosing
from pathlib import PurePosixPath
from typing import NamedTuple

from runwatch.core.files.place import Place
from runwatch.core.files.reader import Reader
from runwatch.core.files.survey import Survey
from runwatch.core.files.untar import untar
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.files import FileKind

LARGEST_TABLE = 8 << 20
LARGEST_ID = (1 << 31) - 1


class Account(NamedTuple):
    owner: tuple[int, int]  # the ids of the user and the group
    home: str


async def account_of(place: Place, survey: Survey) -> Account:
    """Return the account that a command would run as, by the rules of `docker exec --user`."""
    user, _, group = (place.user or survey.files.user).partition(":")
    user = user or "0"
    row = await _row(survey, "/etc/passwd", user, fields=6) or [
        user,
        "",
        "0" if user == "root" else user,
        "0",
        "",
        "/",
    ]
    group_id = group or row[3]
    if not group_id.isdecimal() and (found := await _row(survey, "/etc/group", group, fields=3)):
        group_id = found[2]
    for what, name, number in (("user", user, row[2]), ("group", group, group_id)):
        if not (number.isdecimal() and len(number) <= 10 and int(number) <= LARGEST_ID):
            raise HostFailed(
                f"{place.target.target} has no {what} '{one_line(name)}'; name another, or its number"
            )
    return Account((int(row[2]), int(group_id)), survey.files.home or row[5])


async def _row(survey: Survey, table: str, name: str, *, fields: int) -> list[str] | None:
    path, entry = await survey.resolve(PurePosixPath(table))
    if not entry or entry.kind is not FileKind.FILE:
        return None
    text = bytearray()
    async with aclosing(survey.files.read(path)) as archive, aclosing(untar(Reader(archive))) as pieces:
        async for piece in pieces:
            if isinstance(piece, memoryview) and len(text := text + piece) > LARGEST_TABLE:
                break
    rows = (line.strip().split(":") for line in text.decode(errors="replace").splitlines())
    return next((row for row in rows if len(row) >= fields and name in (row[0], row[2])), None)
