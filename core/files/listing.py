"""What a folder holds."""

import re
from datetime import UTC, datetime

from runwatch.core.files.scripts import TargetPath, run_scripts
from runwatch.core.model.files import FileEntry, FileKind, Folder

MOST_ENTRIES = 50_000
LATEST_TIME = 253_402_300_799  # the last that a datetime holds
_FACTS = re.compile(rb"([0-9a-fA-F]{1,8}) (\d{1,18}) (-?\d{1,18}) \./([^/]+)/\n")


async def list_folder(place: TargetPath) -> Folder:
    entries: list[FileEntry] = []
    links: dict[bytes, tuple[str, str]] = {}
    async with run_scripts(place, ("list", place.path)) as (script,):
        reader = script.reader
        path = await reader.text()
        while (word := await script.expect("link", "facts", "end")) != "end":
            if max(len(entries), len(links)) >= MOST_ENTRIES:
                break
            if word == "link":
                name = await reader.field()
                links[name] = await reader.text(), await reader.text()
            else:
                entries += (_entry(facts, links) for facts in _FACTS.finditer(await reader.field()))
    entries.sort(key=lambda entry: (not entry.is_folder, entry.name.casefold(), entry.name))
    return Folder(
        target=place.target.target, path=place.at(path).path, entries=entries, truncated=word != "end"
    )


def _entry(facts: re.Match[bytes], links: dict[bytes, tuple[str, str]]) -> FileEntry:
    mode, name = int(facts[1], 16), facts[4]
    kind = FileKind.of_mode(mode)
    link, leads_to_folder = links.pop(name, (None, ""))
    return FileEntry(
        name=name.decode(errors="replace"),
        kind=kind,
        size=int(facts[2]),
        mode=mode & 0o7777,
        modified_at=datetime.fromtimestamp(min(max(int(facts[3]), 0), LATEST_TIME), UTC),
        link=link,
        is_folder=kind is FileKind.FOLDER or bool(leads_to_folder),
    )
