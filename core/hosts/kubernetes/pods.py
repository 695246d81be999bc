"""What a cluster says about its pods, and the targets that they are."""

from msgspec import Struct

from runwatch.core.hosts.base import Inspection
from runwatch.core.hosts.kubernetes.names import Identity, pod_name
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.hosts import Target, TargetState
from runwatch.core.model.sandboxes import SANDBOX_ID

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
SANDBOX, NAME, RECORD = "runwatch/sandbox", "runwatch/name", "runwatch/record"


class _Part(Struct, frozen=True, rename="camel"):
    pass


class _Annotations(_Part, frozen=True, rename={"default": DEFAULT_CONTAINER, "name": NAME, "record": RECORD}):
    default: str = ""
    name: str = ""
    record: str = ""


class _Labels(_Part, frozen=True, rename={"sandbox": SANDBOX}):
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
            id=str(Identity(self.metadata.uid, self.metadata.name, container)),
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

    def fate(self) -> str | None:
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
