"""A stand-in for the supervisor, so that pictures are the same every time and faults come on cue.

An area's tests add requests of their own, or replace an answer, through `answers`.
"""

import asyncio
import inspect
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

from msgspec.structs import replace

from runwatch.core.model.access import GetIdentity, Identity, ListWorkspaces, Permission, Role, WatchIdentity
from runwatch.core.model.approvals import WatchPending
from runwatch.core.model.audit import AuditEntry, ListAudit
from runwatch.core.model.hosts import (
    Capability,
    HostInfo,
    HostListing,
    HostState,
    ListHosts,
    ListTargets,
    Target,
    TargetState,
    WatchTargets,
)
from runwatch.core.model.logs import ReadLines
from runwatch.core.model.output import Line, LinePage, Stream
from runwatch.core.model.previews import WatchPreviews
from runwatch.core.model.runs import (
    CancelRun,
    DiskUsage,
    GetDiskUsage,
    GetRun,
    GetSpec,
    Guarantee,
    ListRuns,
    Run,
    RunSpec,
    StartRun,
    Status,
    WatchRuns,
)
from runwatch.core.model.sandboxes import ListSnapshots, WatchSandboxes
from runwatch.core.paths import Paths

NOW = datetime(2026, 3, 12, 9, 41, tzinfo=UTC)


def listing(host, kind, *names, stopped=(), problem=None):
    state = HostState.DOWN if problem else HostState.UP
    targets = [
        Target(
            target=f"{host}/{name}",
            host=host,
            name=name,
            id=name,
            state=TargetState.STOPPED if name in stopped else TargetState.RUNNING,
            image=None if host == "local" else "shop:2.4",
            status="" if host == "local" else "Up 2 hours",
            isolated=host != "local",
        )
        for name in names
    ]
    capabilities = (Capability.TERMINAL,)
    if host != "local":
        capabilities += (Capability.USER, Capability.TARGET_OUTPUT)
    info = HostInfo(name=host, kind=kind, url=kind, state=state, problem=problem, capabilities=capabilities)
    return HostListing(info, targets)


def _wanted(run, request):
    """Roughly as the supervisor filters; tests against the real one hold the details."""
    return all(
        (
            not request.before or run.id < request.before,
            not request.statuses or run.status in request.statuses,
            not request.since or run.created_at >= request.since,
            fnmatchcase(run.target, request.target or "*"),
            request.principal in (None, run.principal),
            request.batch in (None, run.batch),
            (request.text or "") in " ".join(run.command),
        )
    )


class Stage:
    paths = Paths.find("/home/user/runwatch")
    token = None

    def __init__(self):
        self.listings = [
            listing("local", "local", "scratch"),
            listing("docker", "docker", "api", "worker", stopped=["worker"]),
            listing("prod", "ssh", "shop-web-1", "shop-db-1"),
        ]
        self.identity = Identity(principal="owner", role=Role.OWNER, permissions=tuple(Permission))
        self.workspaces, self.pending = [], {}
        self._changes = []
        self.runs, self.specs, self.logs = {}, {}, {}
        self.audit, self.requests = [], []
        self.faults = {}  # by kind of request
        self.answers = {}  # by kind of request: a function for a call, an async generator for a feed
        self._watchers, self._target_watchers = [], []

    def start(self, target, command, *, ago=0, principal="owner", **spec):
        return self._start(RunSpec(target=target, command=("sh", "-c", command), **spec), ago, principal)

    def start_batch(self, targets, spec):
        batch = f"b{len(self.runs) + 1:07}"
        return [self._start(replace(spec, target=target), 0, "owner", batch=batch) for target in targets]

    def write(self, run, *texts, stream=Stream.STDOUT, omitted=0):
        log = self.logs[run]
        log.extend([Line(number, NOW, stream, text, omitted) for number, text in enumerate(texts, len(log))])
        self.change(run, last_seq=self.runs[run].last_seq + 1, last_output_at=NOW)

    def end(self, run, status, exit_code=None, took=1200, reason=None):
        finished = self.runs[run].started_at + timedelta(milliseconds=took)
        self.change(
            run, status=status, exit_code=exit_code, duration_ms=took, reason=reason, finished_at=finished
        )
        self._record(self.runs[run], "run.end", status.value, finished, "supervisor", reason)

    def change(self, run, **changes):
        self.runs[run] = replace(self.runs[run], **changes)
        for watcher in self._watchers:
            watcher.put_nowait([self.runs[run]])

    def relist(self, item):
        """A host, or its targets, have changed."""
        others = {known.host.name: known for known in self.listings}
        self.listings = list((others | {item.host.name: item}).values())
        for watcher in self._target_watchers:
            watcher.put_nowait(item)

    def announce(self):
        """The identity, or the runs that wait for approval, have changed."""
        for changed in self._changes:
            changed.set()

    def sent(self, kind):
        return [request for request in self.requests if isinstance(request, kind)]

    async def call(self, request):
        self._receive(request)
        if answer := self.answers.get(type(request)):
            reply = answer(request)
            return await reply if inspect.isawaitable(reply) else reply
        match request:
            case GetIdentity():
                return self.identity
            case ListWorkspaces():
                return self.workspaces
            case ListHosts():
                return [replace(item.host, state=HostState.UNKNOWN) for item in self.listings]
            case ReadLines(run, start, count):
                return LinePage(len(self.logs[run]), self.logs[run][start:][:count])
            case StartRun(spec):
                return self.runs[self._start(spec, 0, self.identity.principal)]
            case GetSpec(run):
                return self.specs[run]
            case GetDiskUsage():
                return DiskUsage(logs=0, log_bytes=0, free_bytes=1 << 30)
            case GetRun(run):
                return self.runs[run]
            case CancelRun(run, abandon=True):
                self.end(run, Status.LOST, reason="it was abandoned by owner, and may still be running")
                return self.runs[run]
            case CancelRun(run):
                self.change(run, stopping=True)
                self._record(self.runs[run], "run.cancel", "accepted", NOW, "dashboard")
                return self.runs[run]
            case ListRuns():
                return [run for run in reversed(self.runs.values()) if _wanted(run, request)][: request.limit]
            case ListSnapshots():
                return []
            case ListAudit(limit=limit, before=before):
                return [entry for entry in reversed(self.audit) if not before or entry.seq < before][:limit]
        raise AssertionError(request)

    async def stream(self, request):
        self._receive(request)
        if answer := self.answers.get(type(request)):
            async for item in answer(request):
                yield item
            return
        if isinstance(request, ListTargets | WatchTargets):
            changes = asyncio.Queue()
            self._target_watchers.append(changes)
            for item in list(self.listings):
                yield item
            while isinstance(request, WatchTargets):
                yield await changes.get()
            return
        if isinstance(request, WatchIdentity | WatchPending):
            self._changes.append(changed := asyncio.Event())
            while True:
                changed.clear()
                yield self.identity if isinstance(request, WatchIdentity) else list(self.pending.values())
                await changed.wait()
        if isinstance(request, WatchSandboxes | WatchPreviews):
            yield []
            await asyncio.Future()
        assert isinstance(request, WatchRuns), request
        self._watchers.append(batches := asyncio.Queue())
        newest = list(reversed(self.runs.values()))
        yield newest[: request.limit] + [run for run in newest[request.limit :] if not run.status.finished]
        while True:
            yield await batches.get()

    def blocking(self):
        return nullcontext()

    def close(self):
        pass

    def _receive(self, request):
        self.requests.append(request)
        if fault := self.faults.get(type(request)):
            raise fault

    def _start(self, spec, ago, principal, **record):
        started = NOW - timedelta(seconds=ago)
        run = Run(
            id=f"r{len(self.runs) + 1:07}",
            target=spec.target,
            command=spec.command,
            status=Status.RUNNING,
            principal=principal,
            created_at=started,
            started_at=started,
            timeout_ms=spec.timeout_ms,
            missing_guarantees=(Guarantee.ISOLATION,) if spec.target.startswith("local/") else (),
        )
        run = replace(run, **record)
        self.runs[run.id], self.specs[run.id], self.logs[run.id] = run, spec, []
        self._record(run, "run.start", "accepted", started, "cli" if ago else "dashboard")
        self.change(run.id)
        return run.id

    def _record(self, run, action, outcome, time, via, detail=None):
        self.audit.append(
            AuditEntry(
                seq=len(self.audit) + 1,
                time=time,
                principal=run.principal,
                via=via,
                action=action,
                target=run.target,
                command=run.command,
                run_id=run.id,
                outcome=outcome,
                detail=detail,
                hash="0" * 64,
            )
        )
