"""The host `local`, whose targets are `scratch` and its sandboxes."""

import asyncio
import errno
import os
import pwd
import subprocess
import sys
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from msgspec.structs import replace

from runwatch.core.hosts.base import (
    Duplex,
    Host,
    Inspection,
    Process,
    ProgramNotFound,
    SocketDuplex,
    StartFailed,
)
from runwatch.core.hosts.endpoints import LOCAL
from runwatch.core.hosts.local.bubblewrap import SYSTEM_PATH, WORK_FOLDER, WRITABLE, Bubblewrap, CannotIsolate
from runwatch.core.hosts.local.process import Child, LocalProcess
from runwatch.core.hosts.local.sandboxes import MARK_VARIABLE, LocalSandbox, LocalSandboxes
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.sandboxes import ENVIRONMENT
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.hosts import Capability, HostInfo, HostState, Target, TargetState
from runwatch.core.paths import Paths

SCRATCH = "scratch"
ON_MACOS = sys.platform == "darwin"


class LocalHost(Host):
    """This machine."""

    name = "local"
    endpoint = LOCAL

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._folder = paths.state_dir / "local" / SCRATCH
        self._warnings: tuple[str, ...] = ()
        self._changed = asyncio.Event()
        self.sandboxes = self._sandboxes = LocalSandboxes(
            paths, lambda: self._bubblewrap, self._notify_watchers
        )

    @cached_property
    def _bubblewrap(self) -> Bubblewrap | None:
        """Return bubblewrap, or None if it does not work here.

        That is decided at the first use and never again, as a run's processes must stay where they can be
        found.
        """
        try:
            self._make_folders()
            return Bubblewrap(self._paths, self._folder)
        except (CannotIsolate, HostFailed) as error:
            self._warnings = (f"not isolated: {error}",)
            return None

    @cached_property
    def capabilities(self) -> frozenset[Capability]:  # type: ignore[override]
        bubblewrap = self._bubblewrap
        has = {
            Capability.SNAPSHOTS: True,
            Capability.TERMINAL: not bubblewrap or bubblewrap.setsid,
            Capability.ISOLATION: bubblewrap,
            Capability.VOLUMES: bubblewrap,
            Capability.NETWORK_OFF: bubblewrap and bubblewrap.nsenter,
        }
        return frozenset(capability for capability, present in has.items() if present)

    async def machine(self) -> str:
        if ON_MACOS:
            raise Unsupported("there is none for macOS; use a Docker host for runs that must outlast a break")
        return os.uname().machine

    def scratch_folders(self, target_id: str) -> tuple[str, ...]:
        if not self.shares_processes(target_id):
            return super().scratch_folders(target_id)
        local = self._sandboxes.running(target_id)
        return (str((local.folder if local else self._folder) / WRITABLE["/tmp"]),)

    def shares_processes(self, target_id: str) -> bool:
        local = self._sandboxes.running(target_id)
        return not (local.sandbox.isolated if local else self._bubblewrap)

    def describe(self) -> HostInfo:
        capabilities = tuple(sorted(self.capabilities))
        return HostInfo(
            name=self.name,
            kind="local",
            url=self.endpoint.url,
            builtin=True,
            endpoint=self.endpoint,
            capabilities=capabilities,
            warnings=self._warnings,
        )

    async def check(self) -> HostInfo:
        process = await self.spawn(SCRATCH, ["/bin/sh", "-c", ":"])
        try:
            await process.confirm_started()
        finally:
            process.close()
        system = os.uname()
        return replace(self.describe(), state=HostState.UP, version=f"{system.sysname} {system.release}")

    async def targets(self) -> list[Target]:
        return [
            _target(SCRATCH, None, isolated=self._bubblewrap is not None),
            *map(_sandbox_target, self._sandboxes.all()),
        ]

    async def watch(self) -> AsyncGenerator[list[Target]]:
        while True:
            changed = self._changed
            yield await self.targets()
            await changed.wait()

    async def inspect(self, target_id: str) -> Inspection | None:
        if target_id == SCRATCH:
            return Inspection(state=TargetState.RUNNING, incarnation=_boot_id())
        local = self._sandboxes.stored(target_id)
        return Inspection(state=local.state, incarnation=_boot_id()) if local else None

    async def spawn(
        self,
        target_id: str,
        argv: Sequence[str],
        *,
        user: str | None = None,
        workdir: str | None = None,
        env: Mapping[str, str] | None = None,
        terminal: tuple[int, int] | None = None,
        stdin: bool = True,
    ) -> Process:
        local = self._sandboxes.running(target_id)
        if target_id != SCRATCH and not local:
            raise StartFailed(f"there is no target local/{one_line(target_id)}; use local/{SCRATCH}")
        if user is not None:
            raise StartFailed("'local' can't run a command as another user; leave out --user")
        if local:
            home, own = local.workdir, ENVIRONMENT | {MARK_VARIABLE: target_id}
        else:
            self._make_folders()
            home, own = WORK_FOLDER if self._bubblewrap else str(self._folder / WRITABLE[WORK_FOLDER]), {}
        directory = str(Path(home, workdir or ""))
        environment = _environment(home) | own | ({"TERM": "xterm"} if terminal else {}) | dict(env or {})
        try:
            if local and local.sandbox.isolated:
                return local.enter(argv, directory, environment, terminal)
            if self._bubblewrap and not local:
                return await self._bubblewrap.spawn(argv, directory, environment, terminal)
            return LocalProcess(
                lambda stdio: Child(
                    argv, stdio, env=environment, cwd=directory, takes_terminal=bool(terminal)
                ),
                terminal,
            )
        except (OSError, ValueError) as error:
            raise _start_failure(error, argv[0], directory) from None

    async def dial(self, target_id: str, port: int) -> Duplex:
        local = self._sandboxes.running(target_id)
        if target_id != SCRATCH and not (local and local.sandbox.network):
            return await super().dial(target_id, port)
        try:
            return SocketDuplex(*await asyncio.open_connection("127.0.0.1", port))
        except ConnectionRefusedError as refused:
            try:
                return SocketDuplex(*await asyncio.open_connection("::1", port))
            except OSError:  # this machine may have no IPv6
                raise refused from None

    async def close(self) -> None:
        if bubblewrap := vars(self).get("_bubblewrap"):
            await bubblewrap.close()

    def _notify_watchers(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    def _make_folders(self) -> None:
        try:
            self._paths.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in WRITABLE.values():
                (self._folder / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise HostFailed(
                f"{self._folder} can't be made: {cause(error)}; check its permissions and free space"
            ) from None


def _target(name: str, sandbox: str | None, *, isolated: bool) -> Target:
    return Target(
        target=f"local/{name}",
        host="local",
        name=name,
        id=sandbox or name,
        state=TargetState.RUNNING,
        status="isolated" if isolated else "not isolated",
        isolated=isolated,
        sandbox=sandbox,
    )


def _sandbox_target(local: LocalSandbox) -> Target:
    sandbox = local.sandbox
    return replace(_target(sandbox.name, sandbox.id, isolated=sandbox.isolated), state=local.state)


def _start_failure(error: OSError | ValueError, program: str, directory: str) -> StartFailed:
    """Return the error for a process that could not be started."""
    if isinstance(error, OSError) and error.filename == directory:
        return StartFailed.in_directory(directory, cause(error))
    if isinstance(error, OSError) and error.filename == program and error.errno == errno.ENOENT:
        return ProgramNotFound.named(program)
    return StartFailed(f"the program could not be started: {one_line(program)}: {cause(error)}")


def _environment(home: str) -> dict[str, str]:
    """Return the variables that every command starts with. None comes from the supervisor or the caller."""
    return {
        "PATH": f"/opt/homebrew/bin:{SYSTEM_PATH}" if ON_MACOS else SYSTEM_PATH,
        "HOME": home,
        "LANG": "en_US.UTF-8" if ON_MACOS else "C.UTF-8",
        "USER": _user_name(),
    }


@cache
def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


@cache
def _boot_id() -> str:
    """Return a text that changes when this machine restarts."""
    if ON_MACOS:
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True).strip()
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
