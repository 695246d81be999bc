"""What pods and their containers are called, as targets and in the cluster."""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from runwatch.core.hosts.base import Inspection, TargetLine
from runwatch.core.hosts.kubernetes.api import Api, Refused, refusal
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.tail import SECOND_NS, TimestampParser
from runwatch.core.model.hosts import Target, TargetState
from runwatch.core.model.output import Stream
from runwatch.core.model.sandboxes import SANDBOX_ID

# Anything else names no pod, and must not become part of a request's path.
SAFE_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_POD_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")


class PodContainer(NamedTuple):
    """A target's id. Requests name a pod, but a later pod can have the same name."""

    uid: str
    pod: str
    container: str

    @classmethod
    def parse(cls, text: str) -> "PodContainer | None":
        parts = text.split(":")
        return cls(*parts) if len(parts) == 3 and all(map(SAFE_NAME.fullmatch, parts)) else None

    def __str__(self) -> str:
        return ":".join(self)


def pod_name(name: str) -> str:
    """The name itself, unless it is a sandbox's that no pod can have, as one with capitals."""
    if _POD_NAME.fullmatch(name):
        return name
    return f"{re.sub('[^a-z0-9]', '-', name.lower())}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
SANDBOX_LABEL, NAME_ANNOTATION, RECORD_ANNOTATION = "runwatch/sandbox", "runwatch/name", "runwatch/record"


class _Part(Struct, frozen=True, rename="camel"):
    pass


class _Annotations(
    _Part,
    frozen=True,
    rename={"default": DEFAULT_CONTAINER, "name": NAME_ANNOTATION, "record": RECORD_ANNOTATION},
):
    default: str = ""
    name: str = ""
    record: str = ""


class _Labels(_Part, frozen=True, rename={"sandbox": SANDBOX_LABEL}):
    sandbox: str = ""


class Metadata(_Part, frozen=True):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    labels: _Labels = _Labels()
    annotations: _Annotations = _Annotations()


class _Container(_Part, frozen=True):
    name: str
    image: str | None = None


class _Spec(_Part, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    ephemeral_containers: tuple[_Container, ...] = ()
    restart_policy: str = "Always"


class Detail(_Part, frozen=True):
    """Of a container's state, or of a pod's condition."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    exit_code: int | None = None


class _State(_Part, frozen=True):
    running: Detail | None = None
    waiting: Detail | None = None
    terminated: Detail | None = None


class ContainerStatus(_Part, frozen=True, rename={"id": "containerID", "last": "lastState"}):
    name: str = ""
    id: str = ""
    ready: bool = False
    state: _State = _State()
    last: _State = _State()


class _Status(_Part, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Detail, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(_Part, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def images(self) -> dict[str, str | None]:
        """By container."""
        spec = self.spec
        return {
            one.name: one.image for one in spec.containers + spec.init_containers + spec.ephemeral_containers
        }

    @property
    def default_container(self) -> str:
        named = self.metadata.annotations.default
        return named if named in self.images else next(iter(self.images), "")

    @property
    def sandbox(self) -> str | None:
        """A copy of a sandbox's pod has its marks, but not the name that goes with them."""
        id, name = self.metadata.labels.sandbox, self.metadata.annotations.name
        return id if SANDBOX_ID.fullmatch(id) and pod_name(name) == self.metadata.name else None

    @property
    def over(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def condition(self, type: str, status: str) -> Detail | None:
        return next((one for one in self.status.conditions if (one.type, one.status) == (type, status)), None)

    def container(self, name: str) -> ContainerStatus:
        status = self.status
        known = (
            status.container_statuses + status.init_container_statuses + status.ephemeral_container_statuses
        )
        return next((one for one in known if one.name == name), ContainerStatus())

    def target(self, host: str, container: str | None = None) -> Target:
        """The default container goes by the pod's name, and any other by POD/CONTAINER."""
        pod = self.metadata.annotations.name if self.sandbox else self.metadata.name
        container = container or self.default_container
        other = container != self.default_container
        name = f"{pod}/{container}" if other else pod
        return Target(
            target=f"{host}/{name}",
            host=host,
            name=name,
            id=str(PodContainer(self.metadata.uid, self.metadata.name, container)),
            state=self.state(container),
            status=self.status_text(container),
            image=self.images[container],
            project=pod if other else None,
            service=container,
            containers=tuple(self.images) if len(self.images) > 1 and not other else (),
            sandbox=self.sandbox,
        )

    def state(self, container: str) -> TargetState:
        status, policy = self.container(container), self.spec.restart_policy
        if self.over:
            return TargetState.STOPPED
        if status.state.running:
            return TargetState.RUNNING
        if ended := status.state.terminated:
            main = any(one.name == container for one in self.spec.containers)
            returns = main and (policy == "Always" or (policy == "OnFailure" and bool(ended.exit_code)))
        elif not (returns := status.last.terminated is not None):
            return TargetState.PENDING
        return (
            TargetState.RESTARTING
            if returns and not self.metadata.deletion_timestamp
            else TargetState.STOPPED
        )

    def status_text(self, container: str) -> str:
        """Much as `kubectl get pods` has it."""
        status = self.container(container)
        if self.metadata.deletion_timestamp:
            return "Terminating"
        if status.state.running and not self.over:
            return "Running" if status.ready or self.condition("Ready", "True") else "Running (not ready)"
        detail = status.state.waiting or status.state.terminated or self.condition("PodScheduled", "False")
        return one_line(self.status.reason or (detail.reason if detail else "") or self.status.phase)

    def inspection(self, container: str) -> Inspection:
        status, state = self.container(container), self.state(container)
        ended = status.state.terminated if state is TargetState.STOPPED else None
        return Inspection(
            state=state,
            incarnation=status.id,
            exit_code=ended.exit_code if ended else None,
            out_of_memory=ended is not None and ended.reason == "OOMKilled",
        )

    def end_reason(self) -> str | None:
        """What has ended it, or is ending it."""
        status = self.status
        if status.reason == "DeadlineExceeded":
            return "its pod reached its deadline"
        if disruption := self.condition("DisruptionTarget", "True"):
            if self.over or self.metadata.deletion_timestamp:
                return f"its pod was evicted ({one_line(disruption.message or disruption.reason)})"
        elif self.metadata.deletion_timestamp:
            return "its pod was deleted"
        if not self.over:
            return None
        if status.reason:
            verb = "was evicted" if status.reason == "Evicted" else "failed"
            return f"its pod {verb} ({one_line(status.message or status.reason)})"
        starved = any(self.inspection(name).out_of_memory for name in self.images)
        return "its pod ran out of memory and ended" if starved else "its pod ended"


PAGE_SIZE = 500
WATCH_SECONDS = 300
REST_SECONDS = 0.25
MAX_END_REASONS = 2000
EXPIRED = 410


class _Position(Struct):
    version: str = field(default="", name="resourceVersion")
    rest: str = field(default="", name="continue")


class _Page(Struct):
    metadata: _Position
    items: list[Pod] | None = None


class _Event(Struct):
    type: str
    object: msgspec.Raw


class _Failure(Struct):
    code: int = 500


class PodWatcher:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._fates: dict[str, str] = {}

    def end_reason(self, uid: str) -> str | None:
        return self._fates.get(uid)

    async def named(self, name: str) -> Pod | None:
        pod = await self._api.get(f"{self._api.pods}/{name}", Pod)
        return self._noted(pod) if pod else None

    async def identified(self, identity: PodContainer) -> Pod | None:
        pod = await self.named(identity.pod)
        if pod and pod.metadata.uid == identity.uid:
            return pod if identity.container in pod.images else None
        self._remember(identity.uid, self.end_reason(identity.uid) or "its pod was deleted")
        return None

    async def all(self) -> tuple[dict[str, Pod], str]:
        """By name, with the version from which to watch."""
        pods, rest = dict[str, Pod](), ""
        while True:
            page = await self._api.request(
                "GET", self._api.pods, _Page, [("limit", PAGE_SIZE), ("continue", rest)]
            )
            pods |= {pod.metadata.name: self._noted(pod) for pod in page.items or ()}
            if not (rest := page.metadata.rest):
                return pods, page.metadata.version

    async def changes(self) -> AsyncGenerator[list[Pod]]:
        while True:
            try:
                pods, version = await self.all()
                yield list(pods.values())
                while True:
                    async with aclosing(self._watch(version)) as batches:
                        async for batch in batches:
                            for kind, pod in batch:
                                version = pod.metadata.resource_version
                                if kind == "DELETED":
                                    pods.pop(self._noted(pod).metadata.name, None)
                                elif kind != "BOOKMARK":
                                    pods[pod.metadata.name] = self._noted(pod)
                            yield list(pods.values())
                            await asyncio.sleep(REST_SECONDS)
                    await asyncio.sleep(REST_SECONDS)
            except Refused as refused:  # the server has forgotten that version, so it starts from a new list
                if refused.status != EXPIRED:
                    raise
                await asyncio.sleep(REST_SECONDS)

    async def _watch(self, version: str) -> AsyncGenerator[list[tuple[str, Pod]]]:
        api, rest = self._api, b""
        query = {
            "watch": 1,
            "allowWatchBookmarks": 1,
            "resourceVersion": version,
            "timeoutSeconds": WATCH_SECONDS,
        }
        async with api.stream(api.pods, list(query.items())) as read:
            while data := await read():
                *lines, rest = (rest + data).split(b"\n")
                events = [api.decode(line, _Event) for line in lines if line]
                if failure := next((event.object for event in events if event.type == "ERROR"), None):
                    raise refusal(api.host, api.decode(failure, _Failure).code, bytes(failure))
                if events:
                    yield [(event.type, api.decode(event.object, Pod)) for event in events]

    def _noted(self, pod: Pod) -> Pod:
        if fate := pod.end_reason():
            self._remember(pod.metadata.uid, fate)
        return pod

    def _remember(self, uid: str, fate: str) -> None:
        self._fates[uid] = fate
        if len(self._fates) > MAX_END_REASONS:
            del self._fates[next(iter(self._fates))]


MAX_LINE_BYTES = 64 << 10


async def read_logs(
    api: Api, identity: PodContainer, lines: int | None, since_ns: int | None, follow: bool
) -> AsyncGenerator[list[TargetLine]]:
    query: list[tuple[str, object]] = [
        ("container", identity.container),
        ("timestamps", 1),
        ("follow", int(follow)),
    ]
    if lines is not None:
        query.append(("tailLines", lines))
    if since_ns:
        query.append(("sinceTime", time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(since_ns // SECOND_NS))))
    stamps, rest = TimestampParser(), b""
    try:
        async with api.stream(f"{api.pods}/{identity.pod}/log", query) as read:
            yield []
            while (data := await read()) or rest:
                pieces, rest = _split_lines(rest + data) if data else ([rest], b"")
                printed = (stamps.read(Stream.STDOUT, piece) for piece in pieces)
                if batch := [one for one in printed if one.time_ns >= (since_ns or 0)]:
                    yield batch
    except Refused as refused:
        if refused.status not in (400, 404):  # it has not started yet, or is gone
            raise
        yield []


def _split_lines(data: bytes) -> tuple[list[bytes], bytes]:
    """The same pieces however the data arrived, since a reader that resumes counts them."""
    pieces, start = list[bytes](), 0
    while True:
        end = data.find(b"\n", start, start + MAX_LINE_BYTES) + 1 or start + MAX_LINE_BYTES
        if end > len(data):
            return pieces, data[start:]
        pieces.append(data[start:end])
        start = end
