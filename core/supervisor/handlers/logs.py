"""Requests about a log: follow it as events, and read, search or save it as lines."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from msgspec.structs import replace

from runwatch.core.access import record_if_possible
from runwatch.core.log.export import save
from runwatch.core.log.lines import Lines
from runwatch.core.log.masks import read_masks
from runwatch.core.log.reader import LogReader
from runwatch.core.log.search.process import SearchProcess, search_ended, search_process
from runwatch.core.log.search.requests import AdvanceScan, BeginScan
from runwatch.core.model.display import status_label
from runwatch.core.model.errors import InvalidInput, LogDamaged, StorageFailed, TooLarge, TooMany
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
from runwatch.core.model.output import Event, LinePage, Stream
from runwatch.core.model.runs import FollowRun, Masks, Run, RunProgress
from runwatch.core.runs.live import LiveRun, process_identity
from runwatch.core.runs.secrets import printed_forms
from runwatch.core.store import runs
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session

TOTAL_BATCH_BYTES = 16 << 20  # shared among the clients, as each slow reader holds a batch in our memory
MAX_PAGE_LINES = 10_000
MAX_SEARCHES = 32
STALLED_SECONDS = 2
GROWTH_INTERVAL_SECONDS = 0.05
SPOOL_POLL_SECONDS = 0.25

_searches: dict[tuple[str | None, str], SearchProcess | None] = {}  # by workspace and name


@handles(FollowRun, needs_settings=False)
async def follow_run(
    session: Session, request: FollowRun, max_bytes: int = 1 << 20
) -> AsyncGenerator[RunProgress, None]:
    """Stream a run's events from a cursor, and its record whenever that changes.

    The record is also in the first reply and the last. A reader that attaches gets the output that the log
    does not keep, too.
    """
    if request.after < -1 or (request.tail or 0) < 0:
        raise InvalidInput("a cursor is -1 or an event's number, and a tail is 0 lines or more; check them")
    run, live = await session.find_run(request.run)
    unmasker = _Unmasker(session, run, live)
    if request.unmask is not None:
        await unmasker.load_values(request.unmask)
        run = live.run if live else run  # it may have ended meanwhile
    with LogReader(*session.log_of(run)) as log, ExitStack() as stack:
        attached = bool(
            live
            and request.attach
            and run.principal == session.caller.principal
            and not live.passthrough.reader_present
        )
        if live and attached:
            stack.enter_context(live.passthrough.reading())
        revision = live.revision if live else 0
        after, events = request.after, []
        if request.tail is not None:
            lines = Lines(log)
            first = lines.first_event(max(0, lines.total - request.tail))
            log.met_damage = False  # only what is sent counts
            if first and first.damaged:
                after = max(after, first.seq - 1)
            else:
                events = [first] if first and first.seq > after else []
                after = max(after, first.seq if first else log.count - 1)
        if live or not run.status.finished or after < log.count - 1:
            yield RunProgress(events, run)
            events = []
        while True:
            while after < log.count - 1:
                batch = log.events(
                    after, min(max_bytes, TOTAL_BATCH_BYTES // max(1, session.services.clients))
                )
                after = batch[-1].seq
                yield RunProgress(batch, masks=unmasker.masks_in(batch))
                await asyncio.sleep(0)  # a reader that keeps up must not starve the others
            if not live or not request.follow or run.status.finished:
                break
            await _wait_for_change(live, log.count, revision, attached)
            log.count = live.recorder.log.count
            if after < log.count - 1:
                continue
            if attached and (offered := live.passthrough.offered):
                yield RunProgress(offered, masks=unmasker.masks_in(offered))
                live.passthrough.delivered(offered)
            elif revision != live.revision:
                revision, run = live.revision, live.run
                if not run.status.finished:
                    yield RunProgress([], run)
        yield RunProgress(events, run)
        if log.met_damage:
            raise LogDamaged(
                f"the log of run {run.id} ({status_label(run)}) is damaged, so some output is left out;"
                " the owner can restore its files from a backup"
            )


async def _wait_for_change(live: LiveRun, count: int, revision: int, attached: bool) -> None:
    """Wait for more events, a change to the record, or output for the attached reader."""
    await live.until(
        lambda: (
            live.recorder.log.count > count
            or live.revision != revision
            or (attached and live.passthrough.offered)
        )
    )


class _Unmasker:
    """Tells a reader which masks in a run's stdout stand for their own secrets, so they can restore those."""

    def __init__(self, session: Session, run: Run, live: LiveRun | None) -> None:
        self._session, self._run, self._live = session, run, live
        self._values: dict[int, bytes] = {}  # by the numbers that the masks have

    async def load_values(self, launched_with: Mapping[str, str]) -> None:
        """Find the values of the caller's own secrets. Any that a grant or another user gave is left out."""
        session, run, live = self._session, self._run, self._live
        known = dict(live.secrets) if live else {}
        if not (known or run.stdout_masks) or not session.caller.made(run):
            return
        spec, state = await session.services.database.read(lambda db: runs.load_spec_and_state(db, run.id))
        variables = state.variables
        if not known:  # the run has ended, so its secrets are no longer kept
            if sandbox := session.services.sandboxes.live.get(run.sandbox or ""):
                known = {n: v for n, v in (sandbox.secrets or {}).items() if n in variables.secret_names}
            # Another process, which has found the run by its key, may have other values under those names.
            if state.client.identity == process_identity(session.pid):
                known = {**launched_with, **known}
        names = (*spec.secret_names, *variables.secret_names, *variables.masked_env)
        own = {name: known.get(name, "") if name in variables.own_secrets else "" for name in names}
        forms = printed_forms(own, tty=spec.tty)
        self._values = {number: form.encode() for number, form in enumerate(forms) if form}

    def masks_in(self, events: Sequence[Event]) -> Masks | None:
        """Return the masks in these events that the reader may restore, with their values."""
        if not self._values or not (stdout := [event for event in events if event.stream is Stream.STDOUT]):
            return None
        start, end = stdout[0].offset, stdout[-1].offset + len(stdout[-1].data)
        path = self._session.log_of(self._run)[0].masks
        try:
            masks = read_masks(path, start, end)
        except OSError as error:
            raise StorageFailed(f"can't read {path} ({error.strerror}); check the file") from None
        if self._live:  # output past the log's cap has its masks only in memory
            masks += self._live.recorder.state.streams[Stream.STDOUT].masks
        positions = {(one.offset, one.secret) for one in masks if start <= one.offset < end}
        ours = sorted(position for position in positions if position[1] in self._values)
        return Masks(ours, {number: self._values[number] for _, number in ours}) if ours else None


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
    """Keep a search open, and stream its progress as it works through the log and as the log grows."""
    if len(request.query.text) > LONGEST_QUERY:
        raise TooLarge(f"a search is for at most {LONGEST_QUERY:,} characters; use a part of the text")
    if not request.query.text or "\n" in request.query.text:
        raise InvalidInput("a search is for some text within one line; type it")
    log = request.run
    if not session.spool(log):
        log = (await session.find_run(log))[0].id  # `last` may come to mean another
    files, count = await session.find_log(log)
    workspace = session.caller.workspace
    if sum(key[0] == workspace for key in _searches) >= MAX_SEARCHES:
        raise TooMany(f"{MAX_SEARCHES} searches are open, which is the limit; close one")
    state = SearchState(os.urandom(16).hex())
    _searches[workspace, state.search] = None
    try:
        async with search_process() as process:
            _searches[workspace, state.search] = process
            await process.ask(BeginScan(bytes(files.data), bytes(files.index), request.query, request.stream))
            while True:
                advancing = asyncio.create_task(process.ask(AdvanceScan(count)))
                try:
                    if not (await asyncio.wait([advancing], timeout=STALLED_SECONDS))[0]:
                        yield replace(state, stalled=True)
                    state = replace(await advancing, search=state.search)
                finally:
                    advancing.cancel()
                yield state
                if state.share == 1:
                    count = await _wait_for_growth(session, log, count)
    finally:
        del _searches[workspace, state.search]


@handles(ReadMatches, needs_settings=False)
async def read_matches(session: Session, request: ReadMatches) -> LinePage:
    _check_page(request.count)
    return await _find_search(session, request.search).ask(request)


@handles(FindMatch, needs_settings=False)
async def find_match(session: Session, request: FindMatch) -> Match | None:
    return await _find_search(session, request.search).ask(request)


@handles(MarkMatches, needs_settings=False)
async def mark_matches(session: Session, request: MarkMatches) -> list[list[Span]]:
    return await _find_search(session, request.search).ask(request)


@handles(SaveLog, needs_settings=False)
async def save_log(session: Session, request: SaveLog) -> AsyncGenerator[SaveProgress, None]:
    """Write a log to a file. This is the only request that writes to a path of the caller's choosing."""
    found = await session.find_log(request.run)
    event = session.caller.event(
        "log.save", "accepted", detail=f"{request.run[:40]} to {request.path[:4096]}"
    )
    await record_if_possible(session.services.database, event, urgent=False)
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
    if not 0 <= count <= MAX_PAGE_LINES:
        raise InvalidInput(f"a page holds at most {MAX_PAGE_LINES:,} lines; ask for fewer")


def _find_search(session: Session, name: str) -> SearchProcess:
    if process := _searches.get((session.caller.workspace, name)):
        return process
    raise search_ended()


async def _wait_for_growth(session: Session, log: str, count: int) -> int:
    """Wait until the log holds more than `count` events, which may be never, and return how many."""
    await asyncio.sleep(GROWTH_INTERVAL_SECONDS)
    while (now := (await session.find_log(log))[1]) <= count:
        if session.spool(log):
            await asyncio.sleep(SPOOL_POLL_SECONDS)
            continue
        run, live = await session.find_run(log)
        if live:
            await live.until(lambda: live.recorder.log.count > count or live.status.finished)  # noqa: B023
        elif session.log_of(run)[1] <= count:
            await asyncio.Event().wait()
    return now
