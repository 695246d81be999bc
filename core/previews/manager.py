"""Opens and closes previews, audits that, and saves them so that the next supervisor keeps their URLs."""

from __future__ import annotations

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.access import Caller, record, record_if_possible
from runwatch.core.disk import write_private
from runwatch.core.hosts.base import Host, Inspection
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.errors import Conflict, HostFailed, NotFound, RunwatchError, StorageFailed, TooMany
from runwatch.core.model.hosts import Endpoint, Target, TargetState
from runwatch.core.model.previews import Preview
from runwatch.core.paths import Paths
from runwatch.core.previews.listener import LOOPBACK, listen, serve
from runwatch.core.previews.route import BY_ADDRESS, BY_RUNNER, Route
from runwatch.core.runner.link import ExecTarget
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.store.database import Database
from runwatch.core.tasks import background_tasks

FILE_NAME = "previews.json"
POLL_SECONDS, LONGEST_PAUSE = 1, 15  # between checks of a target; the pause grows while its host is down
MOST_PREVIEWS = 100

logger = logging.getLogger(__name__)


class PreviewManager:
    """Holds the open previews."""

    def __init__(self, paths: Paths, database: Database, hosts: HostRegistry, pool: RunnerPool) -> None:
        self._paths, self._pool = paths, pool
        self._file, self._database, self._hosts = paths.state_dir / FILE_NAME, database, hosts
        self._open: dict[str, LivePreview] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changing = asyncio.Lock()  # never held while a host is asked
        self._changed = asyncio.Event()

    def all(self) -> list[Preview]:
        return [live.preview for live in self._open.values()]

    async def watch(self) -> AsyncGenerator[list[Preview]]:
        """Yield the open previews, now and after each change."""
        while True:
            changed = self._changed
            yield self.all()
            await changed.wait()

    async def open(
        self,
        caller: Caller,
        host: Host,
        target: Target,
        port: int,
        local: int | None,
        *,
        all_accounts: bool = False,
    ) -> Preview:
        """Open a preview of a target's port, on the port `local` if given.

        Reuse an equal one that is open.
        """
        await self._hosts.require_writable(host)
        now = await self._require_running(host, target)
        async with AsyncExitStack() as undo:
            if not (live := self._find_existing(caller, host, target, port, local, all_accounts)):
                listener = undo.enter_context(listen(local))
                local_port = listener.getsockname()[1]
                route = self._route(ExecTarget(host, target.id), target.target, port, BY_RUNNER)
                undo.push_async_callback(route.close)
            else:
                listener, route = live.listener, live.route
            listening = await route.probe(listener)
            async with self._changing:
                if not (live := live or self._find_existing(caller, host, target, port, local, all_accounts)):
                    preview = Preview(
                        id=f"pv-{secrets.token_hex(4)}",
                        url=f"http://{LOOPBACK}:{local_port}",
                        target=target.target,
                        port=port,
                        relay=route.method,
                        all_accounts=all_accounts,
                        principal=caller.principal,
                        workspace=caller.workspace,
                        created_at=datetime.now(UTC),
                    )
                    saved = SavedPreview(
                        preview=preview,
                        local_port=local_port,
                        host=host.name,
                        endpoint=host.endpoint,
                        target_id=target.id,
                        incarnation=now.incarnation,
                    )
                    live = await self._add(caller, LivePreview(saved, listener, route))
                    undo.pop_all()
        return replace(live.preview, listening=listening)

    async def close_one(self, caller: Caller, name: str) -> Preview:
        """Close a preview that is named by its id or its URL."""
        for live in self._open.values():
            preview = live.preview
            if name.rstrip("/") in (preview.id, preview.url) and caller.sees(preview):
                caller.require_own(preview, f"the preview {preview.id}")
                await self._remove(live, caller)
                return preview
        raise NotFound(f"there is no preview '{one_line(name)}'; see `runwatch expose --list`")

    async def recover(self, *, restored: bool) -> None:
        """Reopen the last supervisor's previews.

        This contacts no host. A preview whose target has gone meanwhile closes at its first poll.
        """
        closed = []
        for saved in _load_previews(self._file):
            preview = saved.preview
            if restored:  # someone may have closed it since the backup
                closed.append((preview, "the state folder was restored from a copy"))
                continue
            host = self._hosts.at(saved.host, saved.endpoint).for_target(saved.target_id)
            place = ExecTarget(host, saved.target_id)
            method = BY_ADDRESS if preview.relay == BY_ADDRESS else BY_RUNNER  # older files name a program
            route = self._route(place, preview.target, preview.port, method)
            try:
                self._serve(LivePreview(saved, listen(saved.local_port), route))
            except RunwatchError:
                closed.append((preview, "its port was taken while no supervisor ran"))
        async with self._changing:
            for preview, why in closed:
                await self._note_closed(preview, None, why)

    async def close(self) -> None:
        """Stop serving every preview. They stay in the file, for the next supervisor."""
        await asyncio.gather(*(live.end() for live in self._open.values()), *self._tasks)

    def _route(self, place: ExecTarget, target: str, port: int, method: str) -> Route:
        return Route(self._pool, self._hosts, place, target, port, self._notify, method)

    async def _require_running(self, host: Host, target: Target) -> Inspection:
        now = await host.inspect(target.id)
        # A preview from before the target's restart is about to close, and may hold the port that is wanted.
        for live in list(self._open.values()):
            saved = live.saved
            if saved.endpoint == host.endpoint and saved.preview.target == target.target:
                then = now if saved.target_id == target.id else await host.inspect(saved.target_id)
                if reason := live.reason_to_close(then):
                    await self._remove(live, None, reason)
        if now is None or now.state is not TargetState.RUNNING:
            raise Conflict(f"{target.target} is {now.state if now else 'gone'}; expose it once it runs")
        return now

    def _find_existing(
        self, caller: Caller, host: Host, target: Target, port: int, local: int | None, all_accounts: bool
    ) -> LivePreview | None:
        for live in self._open.values():
            saved = live.saved
            place = saved.endpoint, saved.target_id, saved.preview.port, saved.preview.workspace
            wanted = host.endpoint, target.id, port, caller.workspace
            if place == wanted and local in (None, saved.local_port):
                if saved.preview.all_accounts == all_accounts:
                    return live
                if local:
                    whom = "only this account" if all_accounts else "all accounts"
                    raise Conflict(
                        f"{saved.preview.url} is open for {whom};"
                        f" close it first, with `runwatch expose --close {saved.preview.id}`",
                        field="local_port",
                    )
        return None

    async def _add(self, caller: Caller, live: LivePreview) -> LivePreview:
        """Save, audit and start serving a new preview."""
        if len(self._open) >= MOST_PREVIEWS:
            raise TooMany(f"{MOST_PREVIEWS} previews are open; close one with `runwatch expose --close`")
        preview = live.saved.preview
        await self._save(live.saved)
        try:
            detail = f"{_describe(preview)}, through {preview.relay}"
            await record(self._database, caller.event("preview.open", target=preview.target, detail=detail))
        except StorageFailed:
            await self._save()
            raise
        self._serve(live)
        return live

    def _serve(self, live: LivePreview) -> None:
        async def serve() -> None:
            try:
                reason = await live.serve(self._hosts)
            except Exception as error:
                logger.exception("the preview %s failed", live.saved.preview.id)
                reason = f"it failed ({error!r})"
            if reason:
                await self._remove(live, None, reason)

        self._open[live.saved.preview.id] = live
        task = asyncio.create_task(serve())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        self._notify()

    async def _remove(self, live: LivePreview, caller: Caller | None, why: str | None = None) -> None:
        await live.end()
        async with self._changing:
            if live.saved.preview.id in self._open:
                await self._note_closed(live.saved.preview, caller, why)

    async def _note_closed(self, preview: Preview, caller: Caller | None, why: str | None) -> None:
        """Audit the closing of a preview, and drop it from the file."""
        caller = caller or Caller.on_behalf_of(preview)
        detail = _describe(preview) + (f", as {why}" if why else "")
        event = caller.event("preview.close", target=preview.target, detail=detail)
        await record_if_possible(self._database, event)
        self._open.pop(preview.id, None)
        self._notify()
        try:
            await self._save()
        except StorageFailed as error:
            logger.error("no preview will be reopened by the next supervisor: %s", error)
            self._file.unlink(missing_ok=True)  # or else the closed one would be reopened too

    async def _save(self, *more: SavedPreview) -> None:
        if not self._paths.is_replaced():
            await asyncio.to_thread(
                _save_previews, self._file, [*(live.saved for live in self._open.values()), *more]
            )

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class LivePreview:
    """An open preview, which serves its port for as long as its target runs."""

    def __init__(self, saved: SavedPreview, listener: socket.socket, route: Route) -> None:
        self.saved, self.listener, self.route = saved, listener, route
        self._end_requested: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._closed = asyncio.Event()

    @property
    def preview(self) -> Preview:
        return replace(self.saved.preview, relay=self.route.method)

    async def serve(self, hosts: HostRegistry) -> str | None:
        """Serve until the target stops, and return what became of it. Return None if `end` was called."""
        try:
            check_allowed = partial(hosts.require_writable, self.route.host)
            async with background_tasks(
                serve(self.listener, self.route, check_allowed, self.saved.preview.all_accounts)
            ):
                watching = asyncio.create_task(self._watch_target())
                try:
                    await asyncio.wait([watching, self._end_requested], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    watching.cancel()
                    await asyncio.wait([watching])
            return None if watching.cancelled() else watching.result()
        finally:
            self.listener.close()
            await self.route.close()
            self._closed.set()

    async def end(self) -> None:
        """Stop serving, and wait until the port is free."""
        if not self._end_requested.done():
            self._end_requested.set_result(None)
        await self._closed.wait()

    def reason_to_close(self, now: Inspection | None) -> str | None:
        """Return what became of the target, or None if it still runs and has not been restarted."""
        if now is None:
            return "its target was removed"
        if now.state not in (TargetState.RUNNING, TargetState.PAUSED):
            return "its target stopped"
        return "its target was restarted" if now.incarnation != self.saved.incarnation else None

    async def _watch_target(self) -> str | None:
        pause = POLL_SECONDS
        while True:
            try:
                if reason := self.reason_to_close(await self.route.host.inspect(self.saved.target_id)):
                    return reason
                pause = POLL_SECONDS
            except HostFailed:  # a broken link says nothing of the target
                pause = min(pause * 2, LONGEST_PAUSE)
            await asyncio.sleep(pause)


class SavedPreview(Struct, frozen=True, kw_only=True):
    """An entry of previews.json. This is a stored format."""

    preview: Preview
    local_port: int
    host: str
    endpoint: Endpoint
    target_id: str
    incarnation: str


def _load_previews(file: Path) -> list[SavedPreview]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=list[SavedPreview])
    except FileNotFoundError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        logger.warning("the previews in %s are not reopened: %s", file, error)
        return []


def _save_previews(file: Path, previews: list[SavedPreview]) -> None:
    if previews:
        write_private(file, msgspec.json.encode(previews))
    else:
        file.unlink(missing_ok=True)


def _describe(preview: Preview) -> str:
    return f"port {preview.port} at {preview.url}" + (", for all accounts" if preview.all_accounts else "")
