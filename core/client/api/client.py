"""The way in."""

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Self, Unpack

from msgspec.structs import replace

from runwatch.core.client.api import runs, sandboxes
from runwatch.core.client.api.connections import Connections
from runwatch.core.client.api.options import RunOptions, SandboxOptions, run_request, sandbox_request
from runwatch.core.client.api.results import Result
from runwatch.core.client.api.runs import RunHandle
from runwatch.core.client.api.sandboxes import SandboxHandle
from runwatch.core.client.api.targets import TargetHandle
from runwatch.core.client.api.values import Command, Duration, moment, statuses
from runwatch.core.client.files import Progress
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.hosts import HostState, ListTargets, Target, name_order
from runwatch.core.model.previews import ClosePreview, ListPreviews, Preview
from runwatch.core.model.runs import GetRun, ListRuns, Run
from runwatch.core.model.sandboxes import (
    GetSandbox,
    ListSandboxes,
    ListSnapshots,
    RemoveSnapshot,
    RunFromSnapshot,
    Sandbox,
    Snapshot,
)


class Client:
    """Runs commands through the supervisor, which its first call starts if need be. Threads can share it.

    `home` is the folder of settings and state, as RUNWATCH_HOME is. With `token`, or else RUNWATCH_TOKEN, it
    acts as that token's principal, and with neither as the owner.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, *, token: str | None = None) -> None:
        self._connections = Connections(home, token)

    def target(self, name: str, *, service: str | None = None) -> TargetHandle:
        """A target, written as on the command line. It is looked up each time that it is used."""
        return TargetHandle(self._connections, name, service)

    def targets(self, host: str | None = None, *, skip_unreachable: bool = False) -> list[Target]:
        """Stopped ones too."""
        listings = sorted(self._connections.stream(ListTargets(host)), key=lambda listing: listing.host.name)
        answering = (HostState.UP, HostState.ABSENT)
        if not skip_unreachable:
            _require_all(
                {one.host.name: one.host.problem for one in listings if one.host.state not in answering}
            )
        return [target for listing in listings for target in sorted(listing.targets, key=name_order)]

    def get_run(self, run: str) -> RunHandle:
        """By its id, a unique prefix of one, or `last`."""
        return RunHandle(self._connections, self._connections.call(GetRun(run)).id)

    def runs(
        self,
        *,
        status: str | Iterable[str] = (),
        target: str | None = None,
        since: datetime | Duration | None = None,
        limit: int = 50,
    ) -> list[Run]:
        """Newest first. `target` may be a glob, and `since` a time or how long ago."""
        return self._connections.call(ListRuns(statuses(status), target, moment("since", since), limit))

    def sandbox(
        self, name: str | None = None, *, progress: Progress | None = None, **options: Unpack[SandboxOptions]
    ) -> SandboxHandle:
        """Creates one, and returns when it runs. `progress` gets the bytes of a pull, and their total."""
        spec, secrets = sandbox_request(name, options, self._connections.narrowed)
        return sandboxes.create(self._connections, spec, secrets, progress)

    def get_sandbox(self, sandbox: str) -> SandboxHandle:
        """By its id, its name or HOST/NAME."""
        return SandboxHandle(self._connections, self._connections.call(GetSandbox(sandbox)))

    def sandboxes(self, host: str | None = None, *, skip_unreachable: bool = False) -> list[Sandbox]:
        """The live ones, oldest first."""
        found = self._connections.call(ListSandboxes(host))
        if not skip_unreachable:
            _require_all(found.unreached)
        return found.sandboxes

    def snapshots(self, host: str | None = None) -> list[Snapshot]:
        """Newest first."""
        return self._connections.call(ListSnapshots(host))

    def remove_snapshot(self, snapshot: str) -> Snapshot:
        """By its id, or a unique prefix of one."""
        return self._connections.call(RemoveSnapshot(snapshot))

    def run_from_snapshot(
        self,
        command: Command,
        *,
        sandbox: SandboxOptions | None = None,
        fresh: bool = False,
        check: bool = False,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Runs in a new sandbox from the latest snapshot, takes the next one, and removes the sandbox.

        With `fresh`, or where there is no snapshot, it starts from the image.
        """
        return runs.attend(self.start_from_snapshot(command, sandbox=sandbox, fresh=fresh, **options), check)

    def start_from_snapshot(
        self,
        command: Command,
        *,
        sandbox: SandboxOptions | None = None,
        fresh: bool = False,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """As `run_from_snapshot`, but returns once the run is recorded."""
        spec, launch = run_request("", None, command, options, self._connections.narrowed)
        place, secrets = sandbox_request(None, sandbox or {}, self._connections.narrowed)
        # The sandbox has this one run, so its secrets are simply the run's.
        launch = replace(launch, secrets=secrets | launch.secrets)
        names = tuple(dict.fromkeys(place.secret_names + spec.secret_names))
        spec, place = replace(spec, secret_names=names), replace(place, secret_names=())
        return runs.start(self._connections, RunFromSnapshot(spec, place, fresh, launch), options)

    def previews(self) -> list[Preview]:
        """Those that are open."""
        return self._connections.call(ListPreviews())

    def close_preview(self, preview: str) -> Preview:
        """By its id or its URL."""
        return self._connections.call(ClosePreview(preview))

    def close(self) -> None:
        """Waits for any stdin that is still being sent, and disconnects. Runs and sandboxes go on."""
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._connections.close(patient=error is None)  # or a stdin that never ends would hide the error


def _require_all(unreached: Mapping[str, str | None]) -> None:
    for host, problem in unreached.items():
        raise HostUnreachable(
            f"the list would lack '{host}' ({problem}); name another host, or pass skip_unreachable=True"
        )
