"""Moves a finished download into its place on this machine."""

import errno
import os
import shutil
from collections.abc import Iterator

from runwatch.core.client.local_errors import explained, shown
from runwatch.core.model.errors import Conflict
from runwatch.core.model.files import STAGING_PREFIX, FileKind


def hidden_in(folder: bytes) -> bytes:
    return os.path.join(folder, (STAGING_PREFIX + os.urandom(6).hex()).encode())


def check_fits(kind: FileKind, path: bytes) -> None:
    """A folder merges into a real folder. Anything else replaces a file or a link."""
    there = _kind(path)
    if there is FileKind.OTHER:
        raise Conflict(f"{shown(path)} is a device, a FIFO or a socket; choose another destination")
    if there and (there is FileKind.FOLDER) != (kind is FileKind.FOLDER):
        raise Conflict(
            f"{shown(path)} is a {there}, which a {kind} can't replace; move it, or choose another place"
        )


def move_in(item: bytes, path: bytes) -> None:
    for source, place in list(_moves(item, path)):  # so a conflict is found before anything is moved
        with explained("write", place):
            try:
                os.replace(source, place)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                _move_across(source, place)


def _moves(item: bytes, path: bytes) -> Iterator[tuple[bytes, bytes]]:
    waiting = [(item, path)]
    while waiting:
        source, place = waiting.pop()
        check_fits(_kind(source) or FileKind.FILE, place)
        if _kind(place) is FileKind.FOLDER:
            waiting += (
                (os.path.join(source, name), os.path.join(place, name)) for name in os.listdir(source)
            )
        else:
            yield source, place


def _move_across(source: bytes, place: bytes) -> None:
    """To another file system, mounted inside the destination."""
    os.mkdir(near := hidden_in(os.path.dirname(place)), 0o700)
    try:
        os.replace(shutil.move(os.fsdecode(source), os.fsdecode(near + b"/item")), place)
    finally:
        shutil.rmtree(near, ignore_errors=True)


def _kind(path: bytes) -> FileKind | None:
    with explained("write", path):
        try:
            return FileKind.of_mode(os.lstat(path).st_mode)
        except FileNotFoundError:
            return None
