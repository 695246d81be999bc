"""What a request's handler works with: the supervisor's parts, and the session of the client that asks."""

import asyncio
import hashlib
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from runwatch.core.access import Caller
from runwatch.core.access.grants import with_secrets
from runwatch.core.access.registry import AccessRegistry
from runwatch.core.bridge.server import Bridge
from runwatch.core.bridge.tools import BridgeServices
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.environment import Environment
from runwatch.core.hosts.lookup import HostScope
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.log.format import LogFiles
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.errors import InvalidSettings
from runwatch.core.model.hosts import Target
from runwatch.core.model.runs import Launch, Run
from runwatch.core.model.settings import Settings
from runwatch.core.paths import Paths
from runwatch.core.previews.manager import PreviewManager
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runs.live import LiveRun
from runwatch.core.runs.manager import RunManager
from runwatch.core.sandboxes.lookup import find_target, ready_for_use, scope_for
from runwatch.core.sandboxes.manager import SandboxManager
from runwatch.core.sandboxes.snapshot_runs import SnapshotRuns
from runwatch.core.settings.loader import load_settings
from runwatch.core.store import runs
from runwatch.core.store.database import Database
from runwatch.core.supervisor.authorizer import RunAuthorizer
from runwatch.core.supervisor.eraser import Eraser


class Services:
    """The supervisor's long-lived parts. They are all made here, each from the ones before it."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.started_at = datetime.now(UTC)
        self.clients = 0  # how many are connected
        self.spools: dict[tuple[str | None, str], LogWriter] = {}  # temporary logs, by workspace and name
        self.shutdown = asyncio.Event()  # setting this makes the supervisor exit
        self.settings = Settings()  # the last ones that were valid
        self.settings_error: InvalidSettings | None = None
        self._settings_stamp: object = ()
        self.last_good_settings()
        self.database = Database(paths.database)
        self.access = AccessRegistry(self.database)
        self.hosts = HostRegistry(paths)
        # A copy of the state folder must not take the original's runners for its own.
        folder_id = hashlib.sha256(self.database.id.encode() + os.fsencode(paths.state_dir.resolve()))
        self.pool = RunnerPool(
            folder_id.hexdigest()[:10], self.database.runner_secret, self.hosts.allows_runner
        )
        self.previews = PreviewManager(paths, self.database, self.hosts, self.pool)
        self.sandboxes = SandboxManager(paths, self.database, self.hosts, self.pool)
        self.authorizer = RunAuthorizer(self.access, self.sandboxes, self.last_good_settings)
        bridge_services = BridgeServices(
            self.database, self.authorizer.permissions, self.previews, self.current_settings, paths.config_dir
        )
        self.runs = RunManager(
            paths,
            self.database,
            self.hosts,
            self.pool,
            limits=lambda: self.settings.limits,
            sandbox_hooks=SnapshotRuns(self.sandboxes, lambda: self.settings),
            make_bridge=partial(Bridge, bridge_services),
            denial_reason=self.authorizer.denial_reason,
            on_change=self.sandboxes.runs.update,
        )
        self.eraser = Eraser(paths, self.database, self.runs)

    @property
    def busy(self) -> bool:
        """Whether the supervisor is needed even if no client is connected."""
        return bool(self.runs.active or self.sandboxes.busy or self.previews.all() or self.eraser.busy)

    def current_settings(self) -> Settings:
        """Return the settings, or raise InvalidSettings if their file is broken."""
        settings = self.last_good_settings()
        if error := self.settings_error:
            raise type(error)(error.message)
        return settings

    def last_good_settings(self) -> Settings:
        """Return the last valid settings, after reading their file again if it has changed."""
        try:
            status = self.paths.config_file.stat()
            stamp: object = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
        except OSError as error:
            stamp = error.errno
        if stamp != self._settings_stamp:
            self._settings_stamp = stamp
            try:
                self.settings, self.settings_error = load_settings(self.paths.config_file), None
            except InvalidSettings as error:
                self.settings_error = error
        return self.settings

    async def close(self) -> None:
        await self.runs.close()
        await self.eraser.close()
        await self.previews.close()
        await self.sandboxes.close()
        await self.pool.close()
        await self.hosts.close()
        self.database.close()


@dataclass(eq=False)
class Session:
    """One connection's view of the supervisor.

    Handlers find things only through its lookups, which leave out what is not the caller's workspace's. So
    that looks the same as what does not exist.
    """

    services: Services
    caller: Caller
    pid: int = 0  # the client's process
    environment: Environment = field(default_factory=lambda: Environment({}))
    on_close: ExitStack = field(default_factory=ExitStack)  # unwound when the connection closes
    writing_to: set[str] = field(default_factory=set)  # the ids of the runs whose stdin it writes

    @property
    def scope(self) -> HostScope:
        """The hosts and targets that the caller may see."""
        return scope_for(self.services.sandboxes, self.caller)

    def with_secrets(self, launch: Launch, names: Iterable[str]) -> Launch:
        """Return the launch with a value for each named secret, from the caller or from a grant."""
        services = self.services
        return with_secrets(launch, names, self.caller, services.settings, services.paths.config_dir)

    def spool(self, name: str) -> LogWriter | None:
        """Return the temporary log of a target's own output that has this name, if there is one."""
        return self.services.spools.get((self.caller.workspace, name))

    async def find_target(self, text: str, service: str | None = None) -> tuple[Host, Target]:
        """Return a target to work in. If it is a stopped sandbox, start it first."""
        host, target = await self.look_up_target(text, service)
        return host, await ready_for_use(self.services.sandboxes, self.caller, host, target)

    async def look_up_target(self, text: str, service: str | None = None) -> tuple[Host, Target]:
        """Return a target without changing anything about it."""
        return await find_target(self.services.sandboxes, self.caller, text, service)

    def log_of(self, run: Run) -> tuple[LogFiles, int]:
        """Return a run's log files, and how many events they hold."""
        return LogFiles.of(self.services.paths.logs_dir, run.id), 0 if run.pruned else run.last_seq + 1

    async def find_log(self, name: str) -> tuple[LogFiles, int]:
        """Return the files and the event count of a spool or a run."""
        if spool := self.spool(name):
            return spool.files, spool.count
        return self.log_of((await self.find_run(name))[0])

    async def find_batch(self, name: str) -> list[Run]:
        """Return a batch's runs as they are now."""
        members = await self.services.database.read(
            lambda db: runs.find_batch(db, name, self.caller.principal, self.caller.workspace)
        )
        return [self.services.runs.current(run) for run in members]

    async def find_run(self, name: str) -> tuple[Run, LiveRun | None]:
        """Return a run's record as it is now, and its `LiveRun` while it is unfinished."""
        services, caller = self.services, self.caller
        active = services.runs.active.get(name)
        if not active or active.live.status.finished or not caller.sees(active.live.run):
            run = await services.database.read(
                lambda db: runs.find(db, name, caller.principal, caller.workspace)
            )
            if run.status.finished:
                return services.runs.current(run), None
            if not (active := services.runs.active.get(run.id)):  # it has only just ended, or only just begun
                await asyncio.sleep(0.005)
                return await self.find_run(run.id)
        return services.runs.current(active.live.run), None if active.live.status.finished else active.live
