"""Replaces a file of runwatch's own, so that a crash leaves the old one or the new one."""

import os
import tempfile
from pathlib import Path

from runwatch.core import disk
from runwatch.core.model.errors import StorageFailed


def write_private(file: Path, content: bytes) -> None:
    """Only its owner can read the result."""
    file = file.resolve()  # a link into someone's dotfiles stays a link
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
        try:
            with os.fdopen(descriptor, "wb") as stream:
                stream.write(content)
                stream.flush()
                disk.sync(descriptor)
            Path(draft).replace(file)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise StorageFailed(
            f"can't write {file} ({error.strerror}); check its folder's permissions and free space"
        ) from None
