"""Holds this supervisor's sandboxes, each with the task that runs its lifecycle."""

import asyncio
from collections import deque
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
from runwatch.core.model.access import Workspace
from runwatch.core.model.errors import Conflict, TooMany
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.core.paths import Paths
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runs.secrets import SecretStore
from runwatch.core.sandboxes.lifecycle import NEAR_SECONDS, Lifecycle
from runwatch.core.sandboxes.live import LiveSandbox, RunIndex
from runwatch.core.sandboxes.snapshots import SnapshotManager
from runwatch.core.store import sandboxes
from runwatch.core.store.database import Database
from runwatch.core.store.sandboxes import SandboxInternals


class SandboxManager:
    """The sandboxes that this supervisor created and that are not gone yet, by id in `live`."""

    def __init__(self, paths: Paths, database: Database, hosts: HostRegistry, pool: RunnerPool) -> None:
        self.live: dict[str, LiveSandbox] = {}
        self.database, self.hosts, self.pool = database, hosts, pool
        self.snapshots = SnapshotManager(database, hosts, self._sandboxes_from)
        self.runs = RunIndex(self._on_runs_changed)
        self._secrets = SecretStore(paths.sandbox_secrets_dir)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._proven: deque[object] = deque(maxlen=64)  # the kinds of sandbox that have started well
        self._watchers: list[Callable[[], None]] = []
        self._key_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    @property
    def busy(self) -> bool:
        """Whether the supervisor must stay. A removal that waits for its host is left to the next one."""
        return any(not live.removal_error for live in self.live.values())

    async def load(self) -> None:
        """Read the sandboxes that the last supervisor left."""
        for sandbox, internals in await self.database.read(sandboxes.live):
            host = self.hosts.at(sandbox.host, internals.endpoint)
            values = self._secrets.load(sandbox.id) if internals.secret_names else {}
            self._add(sandbox, internals, host, values)
        self._secrets.delete_all_except(self.live)

    def resume(self) -> None:
        """Start the loaded sandboxes' lifecycles. Recover the runs first, so that none is overlooked."""
        for live in self.live.values():
            self.start(live, {}, recovered=True)

    def find_by_name(self, host: Host, name: str) -> LiveSandbox | None:
        """Return the sandbox that has this name as a target on a host."""
        for live in self._present():
            if live.sandbox.target_name == name and same_address(live.internals.endpoint, host.endpoint):
                return live
        return None

    def lock_for_key(self, caller: Caller, key: str | None) -> asyncio.Lock:
        """Return the lock for requests that share an idempotency key.

        They take turns, so that a repeat finds the first one's record, and not a claim on its name.
        """
        stored = caller.key(key)
        return (
            self._key_locks.setdefault((caller.principal, stored), asyncio.Lock())
            if stored
            else asyncio.Lock()
        )

    @asynccontextmanager
    async def reserve(
        self,
        caller: Caller,
        sandbox: Sandbox,
        internals: SandboxInternals,
        host: Host,
        secrets: Mapping[str, str],
    ) -> AsyncIterator[LiveSandbox]:
        """Claim a new sandbox's name. The block stores it and calls `start`, or else the claim is dropped."""
        if self.find_by_name(host, sandbox.target_name):
            raise name_in_use(sandbox)
        if sandbox.snapshot:
            self.snapshots.require_not_removing(sandbox.snapshot)
        live = self._add(sandbox, internals, host, secrets)
        try:
            if secrets:
                await asyncio.to_thread(self._secrets.save, sandbox.id, secrets)
            if caller.membership:
                self._check_count(caller.membership.resolved.workspace)
            yield live
        finally:
            if sandbox.id not in self._tasks and not live.state.gone:
                self._forget(live)

    def start(self, live: LiveSandbox, creator_env: Mapping[str, str], *, recovered: bool = False) -> None:
        """Give a stored sandbox the task that runs its lifecycle."""
        lifecycle = Lifecycle(
            live,
            self.runs,
            self.snapshots,
            self.database,
            self.pool,
            self._proven,
            creator_env=creator_env,
            recovered=recovered,
        )

        async def run() -> None:
            await lifecycle.run()
            del self._tasks[live.id]
            self._forget(live)

        self._tasks[live.id] = asyncio.create_task(run())
        self.notify()

    def variables_and_secrets(self, sandbox_id: str | None) -> tuple[dict[str, str], dict[str, str]]:
        """Return what a sandbox gives its runs. Those of another machine's sandbox stay on that machine."""
        if not (live := self.live.get(sandbox_id or "")):
            return {}, {}
        if live.secrets is None:
            raise Conflict(
                f"the secrets of {live.sandbox.target} were deleted from the state folder; create another"
            )
        return live.internals.env, dict(live.secrets)

    def proxies_of(self, sandbox_id: str | None) -> dict[str, str]:
        """Return a sandbox's proxy variables, except those that are secrets."""
        return live.internals.proxies if (live := self.live.get(sandbox_id or "")) else {}

    def secrets_of(self, workspace: str | None) -> set[str]:
        """Return the values of the secrets of all of a workspace's sandboxes."""
        theirs = (live for live in self.live.values() if live.sandbox.workspace == workspace)
        return {value for live in theirs for value in (live.secrets or {}).values()}

    def current(self, sandbox: Sandbox) -> Sandbox:
        """Return a record with its age, its time left and its number of runs filled in."""
        now = datetime.now(UTC)
        # Until it has started, none of its time is used.
        since = sandbox.created_at if sandbox.state is SandboxState.CREATING else now
        return replace(
            sandbox,
            age_ms=max(0, round((now - sandbox.created_at).total_seconds() * 1000)),
            time_left_ms=0
            if sandbox.state.gone
            else max(0, round((sandbox.expires_at - since).total_seconds() * 1000)),
            active_runs=len(self.runs.unfinished(sandbox.id)),
        )

    @contextmanager
    def watching(self, on_change: Callable[[], None]) -> Iterator[None]:
        """Call `on_change` whenever a sandbox changes, for as long as the block lasts."""
        self._watchers.append(on_change)
        try:
            yield
        finally:
            self._watchers.remove(on_change)

    def notify(self) -> None:
        """Tell everyone who is `watching` that a sandbox has changed."""
        for watcher in self._watchers:
            watcher()

    async def close(self) -> None:
        """Stop the lifecycles. The sandboxes stay, and keep their own deadlines."""
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _add(
        self, sandbox: Sandbox, internals: SandboxInternals, host: Host, secrets: Mapping[str, str] | None
    ) -> LiveSandbox:
        live = LiveSandbox(sandbox, internals, host, secrets, self.database, self.pool, self.notify)
        self.live[sandbox.id] = live
        return live

    def _present(self) -> list[LiveSandbox]:
        return [live for live in self.live.values() if not live.state.gone]

    def _check_count(self, workspace: Workspace) -> None:
        """Enforce a workspace's limit. The new sandbox is already counted, so two at once can't both fit."""
        if (
            sum(live.sandbox.workspace == workspace.name for live in self._present())
            > workspace.max_sandboxes
        ):
            raise TooMany(
                f"'{workspace.name}' has its limit of {workspace.max_sandboxes} sandboxes;"
                " remove one, or wait"
            )

    def _sandboxes_from(self, snapshot_id: str) -> list[Sandbox]:
        return [live.sandbox for live in self._present() if live.sandbox.snapshot == snapshot_id]

    def _forget(self, live: LiveSandbox) -> None:
        del self.live[live.id]
        with suppress(OSError):  # the next supervisor tries again
            self._secrets.delete(live.id)
        self.notify()

    def _on_runs_changed(self, sandbox_id: str) -> None:
        if (live := self.live.get(sandbox_id)) and self.current(
            live.sandbox
        ).time_left_ms <= NEAR_SECONDS * 1000:
            live.wake()
        self.notify()
