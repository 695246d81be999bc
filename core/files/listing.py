"""Lists a folder of a target, with list.sh."""

import re
from datetime import UTC, datetime

from runwatch.core.files.scripts import TargetPath, run_scripts
from runwatch.core.model.files import FileEntry, FileKind, Folder

MAX_ENTRIES = 50_000
LATEST_TIME = 253_402_300_799  # the last that a datetime holds
_STAT_LINE = re.compile(rb"([0-9a-fA-F]{1,8}) (\d{1,18}) (-?\d{1,18}) \./([^/]+)/\n")


async def list_folder(location: TargetPath) -> Folder:
    """Return a folder's entries, folders first. A very long list is cut, and marked `truncated`."""
    entries: list[FileEntry] = []
    links: dict[bytes, tuple[str, str]] = {}
    async with run_scripts(location, ("list", location.path)) as (script,):
        reader = script.reader
        path = await reader.text()
        while (word := await script.expect("link", "stat", "end")) != "end":
            if max(len(entries), len(links)) >= MAX_ENTRIES:
                break
            if word == "link":
                name = await reader.field()
                links[name] = await reader.text(), await reader.text()
            else:
                entries += (_entry(stat, links) for stat in _STAT_LINE.finditer(await reader.field()))
    entries.sort(key=lambda entry: (not entry.is_folder, entry.name.casefold(), entry.name))
    return Folder(
        target=location.target.target, path=location.at(path).path, entries=entries, truncated=word != "end"
    )


def _entry(stat: re.Match[bytes], links: dict[bytes, tuple[str, str]]) -> FileEntry:
    """Return the entry for one line of `stat`. `links` has each link's text, and if it is to a folder."""
    mode, name = int(stat[1], 16), stat[4]
    kind = FileKind.of_mode(mode)
    link, leads_to_folder = links.pop(name, (None, ""))
    return FileEntry(
        name=name.decode(errors="replace"),
        kind=kind,
        size=int(stat[2]),
        mode=mode & 0o7777,
        modified_at=datetime.fromtimestamp(min(max(int(stat[3]), 0), LATEST_TIME), UTC),
        link=link,
        is_folder=kind is FileKind.FOLDER or bool(leads_to_folder),
    )
