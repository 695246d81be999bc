"""What goes wrong with this machine's files, in the words of runwatch."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput, NotAllowed, NotFound, RunwatchError


class LocalFileFailed(RunwatchError):
    code = "local_file_failed"


def shown(path: str | bytes) -> str:
    return f"'{printable(os.fsdecode(path))}'"


@contextmanager
def explained(verb: str, path: str | bytes) -> Iterator[None]:
    if "\0" in os.fsdecode(path) or not path:
        raise InvalidInput(f"{shown(path)} is not a path; write one, such as . for this folder")
    try:
        yield
    except OSError as error:
        cannot = f"can't {verb} {shown(path)}: {(error.strerror or str(error)).lower()}"
        if error.errno == errno.ENOENT and verb == "read":
            raise NotFound(f"there is no {shown(path)} on this machine; check the path") from None
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise NotAllowed(f"{cannot}; check its permissions") from None
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise LocalFileFailed(f"{cannot}; {'free some space' if full else 'check the path'}") from None
