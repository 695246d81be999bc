"""Saves a command's output from its log to a file."""

import os
import stat
from collections.abc import Generator
from pathlib import Path

from runwatch.core import disk
from runwatch.core.log.reader import Chunk, LogReader, iter_chunks
from runwatch.core.model.errors import Conflict, InvalidInput, LogDamaged
from runwatch.core.model.logs import SaveProgress
from runwatch.core.model.output import Stream

REPORT_BYTES = 8 << 20  # between two reports of progress


def save(
    log: LogReader, stream: Stream | None, name: str, *, overwrite: bool
) -> Generator[SaveProgress, None, None]:
    """Write the output to the file `name`, yielding progress on the way.

    It goes to a hidden file that is then renamed, so a save that fails or is closed early changes nothing.
    """
    if "\0" in name or not Path(name).is_absolute():
        raise InvalidInput(f"{name!r} is not the full path of a file; name one")
    if name.endswith("/"):
        raise InvalidInput(f"{name} is a folder; name a file")
    try:
        path = Path(os.path.realpath(name))
        mode = _check_destination(path, overwrite)
        draft = path.with_name(f".runwatch-{os.urandom(6).hex()}")
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with os.fdopen(descriptor, "wb") as file:
                size, reported = log.record(log.count - 1).end, 0
                for chunk in iter_chunks(log):
                    file.write(_command_output(log, chunk, stream))
                    if log.met_damage:
                        raise LogDamaged(
                            "the log is damaged, so nothing was saved; `runwatch logs` prints the rest"
                        )
                    if reported + REPORT_BYTES <= chunk.last.end < size:
                        reported = chunk.last.end
                        yield SaveProgress(file.tell(), reported / size)
                written = file.tell()
                file.flush()
                disk.sync(descriptor)
            if mode is not None:
                draft.chmod(mode)
            _check_destination(path, overwrite)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except FileNotFoundError:
        raise InvalidInput(f"there is no folder {Path(name).parent}; make it, or name another") from None
    except OSError as error:
        raise InvalidInput(f"can't write {name} ({error.strerror}); name another place") from None
    yield SaveProgress(written, 1)


def _check_destination(path: Path, overwrite: bool) -> int | None:
    """Raise unless the path may be written. Return the mode of the file that is there, if there is one."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "not a plain file"
        raise InvalidInput(f"{path} is {kind}; name a file")
    if not overwrite:
        raise Conflict(f"{path} exists; overwrite it, or name another file")
    if not os.access(path, os.W_OK):
        raise InvalidInput(f"{path} is read-only; name another file")
    return stat.S_IMODE(mode)


def _command_output(log: LogReader, chunk: Chunk, stream: Stream | None) -> bytes:
    """Return the bytes of a chunk without runwatch's own remarks."""
    if stream or chunk.before.system_lines == chunk.last.system_lines:
        return log.read_bytes(chunk.start, chunk.stop, stream)
    events = map(log.raw_event, range(chunk.start, chunk.stop))
    return b"".join(event.data for event in events if event.stream is not Stream.SYSTEM)
