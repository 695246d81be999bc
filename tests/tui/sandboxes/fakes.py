"""Sandboxes, snapshots and previews for the stage."""

import asyncio
from datetime import timedelta

from msgspec.structs import replace

from runwatch.core.model.errors import Conflict, RunwatchError
from runwatch.core.model.hosts import Capability, HostListing, WatchUsage
from runwatch.core.model.previews import ClosePreview, OpenPreview, Preview, WatchPreviews
from runwatch.core.model.sandboxes import (
    CreateSandbox,
    CreationProgress,
    ExtendSandbox,
    GetSandbox,
    Health,
    ListSnapshots,
    RemoveSandbox,
    RemoveSnapshot,
    Sandbox,
    SandboxState,
    Snapshot,
    TakeSnapshot,
    WatchSandboxes,
)
from runwatch.core.model.settings import Flavor, Settings
from runwatch.core.model.supervisor import GetSettings
from tests.tui.stage import NOW
from tests.tui.targets.fleet import container, host


async def no_usage(request):
    yield {}
    await asyncio.Future()


class Watched(dict):
    """Records by id, with the feed of their list."""

    def __init__(self):
        super().__init__()
        self._watchers = []

    def put(self, record):
        self[record.id] = record
        self._tell()
        return record

    def remove(self, key):
        record = self.pop(key)
        self._tell()
        return record

    async def watch(self, request):
        self._watchers.append(changed := asyncio.Event())
        while True:
            changed.clear()
            yield list(self.values())
            await changed.wait()

    def _tell(self):
        for changed in self._watchers:
            changed.set()


class FakeSandboxes:
    def __init__(self, stage):
        self.stage = stage
        self.sandboxes, self.previews, self.snapshots = Watched(), Watched(), Watched()
        self.settings = Settings(flavors={"small": Flavor(1, 512 << 20), "large": Flavor(4, 8 << 30)})
        self.cues = None  # a queue, for a creation that waits: progress, an error, or None to finish
        self._made = 0
        scratch = container("local", "scratch", image=None, status="", isolated=False, id="scratch")
        stage.listings = [
            host("local", scratch, url="local", kind="local", capabilities=(Capability.TERMINAL,)),
            host("docker", "api", url="unix:///run/docker.sock", kind="docker"),
            host("prod", "shop-web-1", color="orange"),
            host("vault", "ledger", read_only=True),
        ]
        stage.answers |= {
            GetSettings: lambda request: self.settings,
            WatchUsage: no_usage,
            WatchSandboxes: self.sandboxes.watch,
            CreateSandbox: self._create,
            GetSandbox: lambda request: replace(self.sandboxes[request.sandbox], health=Health.HEALTHY),
            ExtendSandbox: self._extend,
            RemoveSandbox: self._remove,
            TakeSnapshot: lambda request: self.snapshot(self.sandboxes[request.sandbox]),
            ListSnapshots: lambda request: list(reversed(self.snapshots.values())),
            RemoveSnapshot: lambda request: self.snapshots.remove(request.snapshot),
            WatchPreviews: self.previews.watch,
            OpenPreview: lambda request: self.expose(request.target, request.port, request.all_accounts),
            ClosePreview: lambda request: self.previews.remove(request.preview),
        }

    def add(self, target, *, left=3600, **fields):
        host, _, name = target.partition("/")
        created = NOW + timedelta(seconds=left - 3600)
        usual = {
            "state": SandboxState.RUNNING,
            "principal": "owner",
            "image": "python:3.12",
            "processes": 1024,
        }
        if host == "local":
            usual |= {"image": None, "processes": None, "isolated": False}
        sandbox = Sandbox(
            id=self._id("sb"),
            name=name,
            host=host,
            target=target,
            created_at=created,
            expires_at=NOW + timedelta(seconds=left),
            max_expires_at=created + timedelta(days=1),
            **(usual | fields),
        )
        about = {"image": sandbox.image, "isolated": sandbox.isolated, "status": "Up 19 minutes"}
        self._relist(sandbox, container(host, name, sandbox=sandbox.id, **about))
        return self.sandboxes.put(sandbox)

    def snapshot(self, sandbox, **fields):
        of = {"host": sandbox.host, "sandbox": sandbox.name, "sandbox_id": sandbox.id, "image": sandbox.image}
        usual = {"principal": sandbox.principal, "created_at": NOW, "size_bytes": 1_040_000_000}
        return self.snapshots.put(Snapshot(id=self._id("snap"), **(of | usual | fields)))

    def expose(self, target, port, all_accounts=False):
        url = f"http://127.0.0.1:{41000 + len(self.previews)}"
        about = {"relay": "runner", "all_accounts": all_accounts, "principal": "owner", "created_at": NOW}
        return self.previews.put(Preview(id=self._id("pv"), url=url, target=target, port=port, **about))

    async def _create(self, request):
        spec = request.spec
        given = {
            name: getattr(spec, name) for name in ("image", "snapshot", "flavor", "cpus", "memory_bytes")
        }
        sandbox = self.add(
            f"{spec.host}/{spec.name or 'brisk-comet'}",
            left=(spec.ttl_ms or 3_600_000) // 1000,
            state=SandboxState.CREATING,
            **{name: value for name, value in given.items() if value},
        )
        yield CreationProgress(sandbox)
        while self.cues and (cue := await self.cues.get()):
            if isinstance(cue, RunwatchError):
                self._forget(sandbox)
                raise cue
            yield CreationProgress(sandbox, cue)
        yield CreationProgress(self.sandboxes.put(replace(sandbox, state=SandboxState.RUNNING)))

    def _extend(self, request):
        sandbox = self.sandboxes[request.sandbox]
        by = timedelta(milliseconds=request.by_ms or self.settings.sandboxes.ttl)
        return self.sandboxes.put(replace(sandbox, expires_at=sandbox.expires_at + by))

    def _remove(self, request):
        sandbox = self.sandboxes[request.sandbox]
        if sandbox.state is SandboxState.CREATING:
            self.cues.put_nowait(Conflict(f"{sandbox.name} was removed while it was being created"))
        else:
            self._forget(sandbox)
        return replace(sandbox, state=SandboxState.REMOVED)

    def _forget(self, sandbox):
        self.sandboxes.remove(sandbox.id)
        self._relist(sandbox)

    def _relist(self, sandbox, *targets):
        listing = next(each for each in self.stage.listings if each.host.name == sandbox.host)
        others = [target for target in listing.targets if target.sandbox != sandbox.id]
        self.stage.relist(HostListing(listing.host, [*others, *targets]))

    def _id(self, kind):
        self._made += 1
        return f"{kind}-{self._made * 0x9E3779B97F4A % 16**12:012x}"
