"""Looks for what should no longer be in a state folder."""

from contextlib import suppress


def files_with(folder, *texts):
    """Returns the names of the files, at any depth, whose bytes hold any of the texts."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file() and any(text.encode() in path.read_bytes() for text in texts):
                found.append(path.name)
    return found
