"""Holds this supervisor's live sandboxes, each with the task that leads its life."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from weakref import WeakValueDictionary

from msgspec.structs import replace

from runwatch.core.access import Caller
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.endpoints import same_address
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.hosts.sandboxes import name_in_use
from runwatch.core.model.errors import Conflict
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.core.paths import Paths
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runs.secrets import SecretStore
from runwatch.core.sandboxes.lifecycle import Lifecycle
from runwatch.core.sandboxes.live import LiveSandbox, RunIndex
from runwatch.core.sandboxes.snapshots import SnapshotManager
from runwatch.core.store import sandboxes
from runwatch.core.store.database import Database
from runwatch.core.store.sandboxes import SandboxInternals


class SandboxManager:
    def __init__(self, paths: Paths, database: Database, hosts: HostRegistry, pool: RunnerPool) -> None:
        self.live: dict[str, LiveSandbox] = {}
        self.database, self.hosts, self.pool = database, hosts, pool
        self.snapshots = SnapshotManager(database, hosts, self._made_from)
        self.occupancy = RunIndex(self._on_runs_changed)
        self._vault = SecretStore(paths.sandbox_secrets_dir)
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._watchers: list[Callable[[], None]] = []
        self._keys: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    @property
    def busy(self) -> bool:
        """One that only waits for its host to come back is left to the next supervisor."""
        return any(not kept.obstacle for kept in self.live.values())

    async def load(self) -> None:
        for sandbox, plan in await self.database.read(sandboxes.live):
            host = self.hosts.at(sandbox.host, plan.endpoint)
            values = self._vault.load(sandbox.id) if plan.secret_names else {}
            self.live[sandbox.id] = LiveSandbox(sandbox, plan, host, values, self.database, self.notify)
        self._vault.delete_all_except(self.live)

    def resume(self) -> None:
        """Once the runs are recovered, so that none is overlooked."""
        for kept in self.live.values():
            self.begin(kept, recovered=True)

    def named(self, host: Host, name: str) -> LiveSandbox | None:
        same_name = (
            kept for kept in self.live.values() if kept.sandbox.target_name == name and not kept.state.gone
        )
        return next(
            (kept for kept in same_name if same_address(kept.internals.endpoint, host.endpoint)), None
        )

    def turn_of(self, caller: Caller, key: str | None) -> asyncio.Lock:
        """Requests with one key take turns, so that a repeat finds the first one's record, not its claim."""
        stored = caller.key(key)
        return self._keys.setdefault((caller.principal, stored), asyncio.Lock()) if stored else asyncio.Lock()

    @asynccontextmanager
    async def admitting(
        self, sandbox: Sandbox, plan: SandboxInternals, host: Host, secrets: Mapping[str, str]
    ) -> AsyncIterator[LiveSandbox]:
        """Claims its name. The block records it and calls `begin`, or else the claim is dropped."""
        if self.named(host, sandbox.target_name):
            raise name_in_use(sandbox)
        if sandbox.snapshot:
            self.snapshots.require_staying(sandbox.snapshot)
        kept = self.live[sandbox.id] = LiveSandbox(sandbox, plan, host, secrets, self.database, self.notify)
        try:
            if secrets:
                await asyncio.to_thread(self._vault.save, sandbox.id, secrets)
            yield kept
        finally:
            if sandbox.id not in self._lives and not kept.state.gone:
                self._forget(kept)

    def begin(self, kept: LiveSandbox, *, recovered: bool = False) -> None:
        async def lead() -> None:
            life = Lifecycle(
                kept, self.pool, self.occupancy, self.snapshots, self.database, recovered=recovered
            )
            await life.lead()
            del self._lives[kept.id]
            self._forget(kept)

        self._lives[kept.id] = asyncio.create_task(lead())
        self.notify()

    def variables_and_secrets(self, sandbox_id: str | None) -> tuple[dict[str, str], dict[str, str]]:
        """Its variables and its secrets. Those of another machine's sandbox stay on that machine."""
        if not (kept := self.live.get(sandbox_id or "")):
            return {}, {}
        if kept.secrets is None:
            raise Conflict(
                f"the secrets of {kept.sandbox.target} were deleted from the state folder; create another"
            )
        return kept.internals.env, dict(kept.secrets)

    def proxies_of(self, sandbox_id: str | None) -> dict[str, str]:
        """Return the variables that name its proxies, but for those that are secrets."""
        return kept.internals.proxies if (kept := self.live.get(sandbox_id or "")) else {}

    def secrets_of(self, workspace: str | None) -> set[str]:
        theirs = (kept for kept in self.live.values() if kept.sandbox.workspace == workspace)
        return {value for kept in theirs for value in (kept.secrets or {}).values()}

    def current(self, sandbox: Sandbox) -> Sandbox:
        """With what depends on the moment."""
        now = datetime.now(UTC)
        # Until it has started, none of its time is used.
        since = sandbox.created_at if sandbox.state is SandboxState.CREATING else now
        return replace(
            sandbox,
            age_ms=max(0, round((now - sandbox.created_at).total_seconds() * 1000)),
            time_left_ms=0
            if sandbox.state.gone
            else max(0, round((sandbox.expires_at - since).total_seconds() * 1000)),
            active_runs=self.occupancy.count(sandbox.id),
        )

    @contextmanager
    def watching(self, on_change: Callable[[], None]) -> Iterator[None]:
        self._watchers.append(on_change)
        try:
            yield
        finally:
            self._watchers.remove(on_change)

    def notify(self) -> None:
        for watcher in self._watchers:
            watcher()

    async def close(self) -> None:
        """Lets go of the sandboxes, which keep their own deadlines."""
        lives = list(self._lives.values())
        for life in lives:
            life.cancel()
        await asyncio.gather(*lives, return_exceptions=True)

    def _made_from(self, snapshot_id: str) -> list[Sandbox]:
        live = (kept.sandbox for kept in self.live.values() if not kept.state.gone)
        return [sandbox for sandbox in live if sandbox.snapshot == snapshot_id]

    def _forget(self, kept: LiveSandbox) -> None:
        del self.live[kept.id]
        with suppress(OSError):  # the next supervisor tries again
            self._vault.delete(kept.id)
        self.notify()

    def _on_runs_changed(self, sandbox_id: str) -> None:
        if (kept := self.live.get(sandbox_id)) and self.current(kept.sandbox).time_left_ms <= 5000:
            kept.stirred.set()
        self.notify()
