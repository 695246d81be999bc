"""Writes files so that they survive a crash or a loss of power."""

import fcntl
import os
import sys
import tempfile
from pathlib import Path

from runwatch.core.model.errors import StorageFailed


def sync(descriptor: int, *, data_only: bool = False) -> None:
    """Wait until a file is on the disk. With `data_only`, its times may lag behind."""
    if sys.platform == "darwin":  # there, fsync leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError:  # a network share lacks this; a real fault will fail fsync too
            os.fsync(descriptor)
    elif data_only:
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)


def write_private(file: Path, content: bytes) -> None:
    """Replace a file with one that only its owner can read. A crash leaves the old one or the new one."""
    file = file.resolve()  # a link into someone's dotfiles stays a link
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
        try:
            with os.fdopen(descriptor, "wb") as stream:
                stream.write(content)
                stream.flush()
                sync(descriptor)
            Path(draft).replace(file)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise StorageFailed(
            f"can't write {file} ({error.strerror}); check its folder's permissions and free space"
        ) from None
