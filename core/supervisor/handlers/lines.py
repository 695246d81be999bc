"""Reads, searches and saves a log as lines."""

import asyncio
import os
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from runwatch.core.access import record_if_possible
from runwatch.core.log.lines import Lines
from runwatch.core.log.reader import LogReader
from runwatch.core.log.saving import save
from runwatch.core.log.search.process import SearchProcess, search_ended, search_process
from runwatch.core.log.search.protocol import Advance, Begin
from runwatch.core.model.errors import InvalidInput, TooLarge, TooMany
from runwatch.core.model.logs import (
    LONGEST_QUERY,
    FindMatch,
    MarkMatches,
    Match,
    ReadLines,
    ReadMatches,
    SaveLog,
    SaveProgress,
    SearchLog,
    SearchState,
    Span,
)
from runwatch.core.model.output import LinePage
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session

LONGEST_PAGE = 10_000
MOST_SEARCHES = 32
STALLED_SECONDS = 2
GROWTH_SECONDS = 0.05
SPOOL_SECONDS = 0.25

_searches: dict[tuple[str | None, str], SearchProcess | None] = {}  # by workspace and name


@handles(ReadLines, needs_settings=False)
async def read_lines(session: Session, request: ReadLines) -> LinePage:
    _check_page(request.count)
    files, count = await session.find_log(request.run)

    def read() -> LinePage:
        with LogReader(files, count) as log:
            return Lines(log, request.stream).page(request.start, request.count)

    return await asyncio.to_thread(read)


@handles(SearchLog, needs_settings=False)
async def search_log(session: Session, request: SearchLog) -> AsyncGenerator[SearchState, None]:
    if len(request.query.text) > LONGEST_QUERY:
        raise TooLarge(f"a search is for at most {LONGEST_QUERY:,} characters; use a part of the text")
    if not request.query.text or "\n" in request.query.text:
        raise InvalidInput("a search is for some text within one line; type it")
    log = request.run
    if not session.spool(log):
        log = (await session.find_run(log))[0].id  # `last` may come to mean another
    files, count = await session.find_log(log)
    workspace = session.caller.workspace
    if sum(key[0] == workspace for key in _searches) >= MOST_SEARCHES:
        raise TooMany(f"{MOST_SEARCHES} searches are open, which is the limit; close one")
    state = SearchState(os.urandom(16).hex())
    _searches[workspace, state.search] = None
    try:
        async with search_process() as process:
            _searches[workspace, state.search] = process
            await process.ask(Begin(bytes(files.data), bytes(files.index), request.query, request.stream))
            while True:
                advancing = asyncio.create_task(process.ask(Advance(count)))
                try:
                    if not (await asyncio.wait([advancing], timeout=STALLED_SECONDS))[0]:
                        yield replace(state, stalled=True)
                    state = replace(await advancing, search=state.search)
                finally:
                    advancing.cancel()
                yield state
                if state.share == 1:
                    count = await _growth(session, log, count)
    finally:
        del _searches[workspace, state.search]


@handles(ReadMatches, needs_settings=False)
async def read_matches(session: Session, request: ReadMatches) -> LinePage:
    _check_page(request.count)
    return await _search(session, request.search).ask(request)


@handles(FindMatch, needs_settings=False)
async def find_match(session: Session, request: FindMatch) -> Match | None:
    return await _search(session, request.search).ask(request)


@handles(MarkMatches, needs_settings=False)
async def mark_matches(session: Session, request: MarkMatches) -> list[list[Span]]:
    return await _search(session, request.search).ask(request)


@handles(SaveLog, needs_settings=False)
async def save_log(session: Session, request: SaveLog) -> AsyncGenerator[SaveProgress, None]:
    """The only request by which a log is written to a place of the caller's choosing."""
    found = await session.find_log(request.run)
    act = session.caller.act("log.save", "accepted", detail=f"{request.run[:40]} to {request.path[:4096]}")
    await record_if_possible(session.services.database, act, urgent=False)
    log = LogReader(*found)
    saving = save(log, request.stream, request.path, overwrite=request.overwrite)
    # One thread takes every step, so that clearing up comes after a step that is still under way.
    thread = ThreadPoolExecutor(1)
    try:
        while saved := await asyncio.wrap_future(thread.submit(next, saving, None)):
            yield saved
    finally:
        clearing_up = [asyncio.wrap_future(thread.submit(close)) for close in (saving.close, log.close)]
        thread.shutdown(wait=False)
        await asyncio.shield(asyncio.gather(*clearing_up))


def _check_page(count: int) -> None:
    if not 0 <= count <= LONGEST_PAGE:
        raise InvalidInput(f"a page holds at most {LONGEST_PAGE:,} lines; ask for fewer")


def _search(session: Session, name: str) -> SearchProcess:
    if process := _searches.get((session.caller.workspace, name)):
        return process
    raise search_ended()


async def _growth(session: Session, log: str, count: int) -> int:
    """Waits until the log holds more than `count` events, which may be never."""
    await asyncio.sleep(GROWTH_SECONDS)
    while (now := (await session.find_log(log))[1]) <= count:
        if session.spool(log):
            await asyncio.sleep(SPOOL_SECONDS)
            continue
        run, live = await session.find_run(log)
        if live:
            await live.until(lambda: live.recorder.log.count > count or live.status.finished)  # noqa: B023
        elif session.log_of(run)[1] <= count:
            await asyncio.Event().wait()
    return now
