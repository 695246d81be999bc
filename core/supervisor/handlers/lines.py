"""Reads a log as lines."""

import asyncio

from runwatch.core.log.lines import Lines
from runwatch.core.log.reader import LogReader
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.output import LinePage
from runwatch.core.model.requests.lines import ReadLines
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session

LONGEST_PAGE = 10_000


@handles(ReadLines, needs_settings=False)
async def read_lines(session: Session, request: ReadLines) -> LinePage:
    if not 0 <= request.count <= LONGEST_PAGE:
        raise InvalidInput(f"a page holds at most {LONGEST_PAGE:,} lines; ask for fewer")
    files, count = await session.find_log(request.run)

    def read() -> LinePage:
        with LogReader(files, count) as log:
            return Lines(log, request.stream).page(request.start, request.count)

    return await asyncio.to_thread(read)
