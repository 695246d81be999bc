"""Verifies the trail in a process of its own: hashing holds the GIL, for seconds on a long trail."""

import asyncio
import os
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from runwatch.core.model.audit import Verdict
from runwatch.core.model.errors import RunwatchError
from runwatch.core.store import audit_chain
from runwatch.core.store.audit_rows import SELECT, any_bytes


async def verify(database: Path, noted: str | None) -> Verdict:
    command = (sys.executable, "-P", "-m", __name__, database, noted or "")
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    assert process.stdin
    assert process.stdout
    with closing(process.stdin):
        answer = await process.stdout.read()
    if status := await process.wait():
        raise RunwatchError(
            f"the check ended early (status {status}); see supervisor.log in the state folder, and try again"
        )
    return msgspec.json.decode(answer, type=Verdict)


def _rows(database: Path) -> Iterator[tuple[Any, ...]]:
    """One query, so the trail as it was at one moment."""
    connection = sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)
    with closing(connection), any_bytes(connection):
        yield from connection.execute(f"{SELECT} ORDER BY seq")


def _leave_with_stdin() -> None:
    """It ends when the check is called off, or the supervisor is gone."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    os.nice(5)
    threading.Thread(target=_leave_with_stdin, daemon=True).start()
    verdict = audit_chain.verify(_rows(Path(sys.argv[1])), sys.argv[2] or None)
    sys.stdout.buffer.write(msgspec.json.encode(verdict))
