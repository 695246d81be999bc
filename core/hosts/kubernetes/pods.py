"""A namespace's pods as targets: their names, their states, their changes and their output."""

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

# Anything else can't name a pod, and must not become part of a request's path.
SAFE_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_POD_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
SANDBOX_LABEL, NAME_ANNOTATION, RECORD_ANNOTATION = "runwatch/sandbox", "runwatch/name", "runwatch/record"

PAGE_SIZE = 500
WATCH_SECONDS = 300
REST_SECONDS = 0.25
MAX_END_REASONS = 2000
EXPIRED = 410

MAX_LINE_BYTES = 64 << 10


class PodContainer(NamedTuple):
    """One container of one pod. Its text is a target's id.

    It includes the uid because requests go by name, and a later pod can have the same name.
    """

    uid: str
    pod: str
    container: str

    @classmethod
    def parse(cls, text: str) -> "PodContainer | None":
        """Split a target's id, or return None if the text is not one."""
        parts = text.split(":")
        return cls(*parts) if len(parts) == 3 and all(map(SAFE_NAME.fullmatch, parts)) else None

    def __str__(self) -> str:
        return ":".join(self)


def pod_name(name: str) -> str:
    """Return the pod's name for a target's: the same, unless no pod may have it, as with capitals."""
    if _POD_NAME.fullmatch(name):
        return name
    return f"{re.sub('[^a-z0-9]', '-', name.lower())}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class _Object(Struct, frozen=True, rename="camel"):
    """The base of the structs that decode a pod. They have only the fields that runwatch uses."""


class _Annotations(
    _Object,
    frozen=True,
    rename={"default": DEFAULT_CONTAINER, "name": NAME_ANNOTATION, "record": RECORD_ANNOTATION},
):
    default: str = ""
    name: str = ""
    record: str = ""


class _Labels(_Object, frozen=True, rename={"sandbox": SANDBOX_LABEL}):
    sandbox: str = ""


class Metadata(_Object, frozen=True):
    """A pod's names, labels and annotations."""

    name: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    labels: _Labels = _Labels()
    annotations: _Annotations = _Annotations()


class _Container(_Object, frozen=True):
    name: str
    image: str | None = None


class _Spec(_Object, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    ephemeral_containers: tuple[_Container, ...] = ()
    restart_policy: str = "Always"


class Detail(_Object, frozen=True):
    """The details of a container's state, or of a pod's condition."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    exit_code: int | None = None


class _State(_Object, frozen=True):
    running: Detail | None = None
    waiting: Detail | None = None
    terminated: Detail | None = None


class ContainerStatus(_Object, frozen=True, rename={"id": "containerID", "last": "lastState"}):
    """The current and the previous state of one container."""

    name: str = ""
    id: str = ""
    ready: bool = False
    state: _State = _State()
    last: _State = _State()


class _Status(_Object, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Detail, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(_Object, frozen=True):
    """A pod as the cluster describes it."""

    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def images(self) -> dict[str, str | None]:
        """Return the image of each container, by the container's name."""
        spec = self.spec
        return {
            one.name: one.image for one in spec.containers + spec.init_containers + spec.ephemeral_containers
        }

    @property
    def default_container(self) -> str:
        """Return the container that kubectl would choose."""
        chosen = self.metadata.annotations.default
        return chosen if chosen in self.images else next(iter(self.images), "")

    @property
    def sandbox(self) -> str | None:
        """Return the id of the sandbox that this pod is, or None.

        A copy of a sandbox's pod has its labels, but not the name that goes with them, and is no sandbox.
        """
        id, name = self.metadata.labels.sandbox, self.metadata.annotations.name
        return id if SANDBOX_ID.fullmatch(id) and pod_name(name) == self.metadata.name else None

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def condition(self, type: str, status: str) -> Detail | None:
        """Return the pod's condition of this type, if it has this status."""
        return next((one for one in self.status.conditions if (one.type, one.status) == (type, status)), None)

    def container(self, name: str) -> ContainerStatus:
        """Return a container's status, which is blank if the pod has not reported one."""
        status = self.status
        known = (
            status.container_statuses + status.init_container_statuses + status.ephemeral_container_statuses
        )
        return next((one for one in known if one.name == name), ContainerStatus())

    def target(self, host: str, container: str | None = None) -> Target:
        """Return a container as a target. The default one has the pod's name, and others POD/CONTAINER."""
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
        """Return a container's state. One that has exited is restarting if its node will start it again."""
        status, policy = self.container(container), self.spec.restart_policy
        if self.finished:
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
        """Return a container's status, much as `kubectl get pods` shows it."""
        status = self.container(container)
        if self.metadata.deletion_timestamp:
            return "Terminating"
        if status.state.running and not self.finished:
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
        """Return what has ended the pod or is ending it, or None."""
        status = self.status
        if status.reason == "DeadlineExceeded":
            return "its pod reached its deadline"
        if disruption := self.condition("DisruptionTarget", "True"):
            if self.finished or self.metadata.deletion_timestamp:
                return f"its pod was evicted ({one_line(disruption.message or disruption.reason)})"
        elif self.metadata.deletion_timestamp:
            return "its pod was deleted"
        if not self.finished:
            return None
        if status.reason:
            verb = "was evicted" if status.reason == "Evicted" else "failed"
            return f"its pod {verb} ({one_line(status.message or status.reason)})"
        out_of_memory = any(self.inspection(name).out_of_memory for name in self.images)
        return "its pod ran out of memory and ended" if out_of_memory else "its pod ended"


class PodWatcher:
    """Reads a namespace's pods: one, all, or as they change. It remembers what ended each."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._end_reasons: dict[str, str] = {}

    def end_reason(self, uid: str) -> str | None:
        """Return what ended the pod with this uid, if that has been seen."""
        return self._end_reasons.get(uid)

    async def by_name(self, name: str) -> Pod | None:
        """Return the pod that has this name now, or None."""
        pod = await self._api.get(f"{self._api.pods}/{name}", Pod)
        return self._note_end(pod) if pod else None

    async def by_id(self, pod_container: PodContainer) -> Pod | None:
        """Return the very pod that a target's id names, or None if it is gone or lacks that container."""
        pod = await self.by_name(pod_container.pod)
        if pod and pod.metadata.uid == pod_container.uid:
            return pod if pod_container.container in pod.images else None
        self._remember(pod_container.uid, self.end_reason(pod_container.uid) or "its pod was deleted")
        return None

    async def all(self) -> tuple[dict[str, Pod], str]:
        """Return every pod by name, and the resource version from which to watch for changes."""
        pods, rest = dict[str, Pod](), ""
        while True:
            page = await self._api.request(
                "GET", self._api.pods, _Page, [("limit", PAGE_SIZE), ("continue", rest)]
            )
            pods |= {pod.metadata.name: self._note_end(pod) for pod in page.items or ()}
            if not (rest := page.metadata.rest):
                return pods, page.metadata.version

    async def changes(self) -> AsyncGenerator[list[Pod]]:
        """Yield all pods, and again after each batch of changes."""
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
                                    pods.pop(self._note_end(pod).metadata.name, None)
                                elif kind != "BOOKMARK":
                                    pods[pod.metadata.name] = self._note_end(pod)
                            yield list(pods.values())
                            await asyncio.sleep(REST_SECONDS)
                    await asyncio.sleep(REST_SECONDS)
            except Refused as refused:  # if the server has forgotten that version, start from a new list
                if refused.status != EXPIRED:
                    raise
                await asyncio.sleep(REST_SECONDS)

    async def _watch(self, version: str) -> AsyncGenerator[list[tuple[str, Pod]]]:
        """Yield batches of events after a resource version, until the server ends the watch."""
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

    def _note_end(self, pod: Pod) -> Pod:
        if end_reason := pod.end_reason():
            self._remember(pod.metadata.uid, end_reason)
        return pod

    def _remember(self, uid: str, end_reason: str) -> None:
        self._end_reasons[uid] = end_reason
        if len(self._end_reasons) > MAX_END_REASONS:
            del self._end_reasons[next(iter(self._end_reasons))]


async def read_logs(
    api: Api, pod_container: PodContainer, lines: int | None, since_ns: int | None, follow: bool
) -> AsyncGenerator[list[TargetLine]]:
    """Yield a container's output in batches, as `Host.output` does. A node keeps both streams as one."""
    query: list[tuple[str, object]] = [
        ("container", pod_container.container),
        ("timestamps", 1),
        ("follow", int(follow)),
    ]
    if lines is not None:
        query.append(("tailLines", lines))
    if since_ns:
        query.append(("sinceTime", time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(since_ns // SECOND_NS))))
    stamps, rest = TimestampParser(), b""
    try:
        async with api.stream(f"{api.pods}/{pod_container.pod}/log", query) as read:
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


def _split_lines(data: bytes) -> tuple[list[bytes], bytes]:
    """Return the complete lines in `data`, with long ones cut up, and the rest.

    The pieces are the same however the data arrived, since a reader that resumes counts them.
    """
    pieces, start = list[bytes](), 0
    while True:
        end = data.find(b"\n", start, start + MAX_LINE_BYTES) + 1 or start + MAX_LINE_BYTES
        if end > len(data):
            return pieces, data[start:]
        pieces.append(data[start:end])
        start = end
