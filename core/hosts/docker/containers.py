"""What an engine says about its containers, and the targets that they are."""

from msgspec import Struct, field

from runwatch.core.hosts.base import Inspection
from runwatch.core.hosts.docker.labels import HELPER, container_name, marks_of
from runwatch.core.model.hosts import Target, TargetState

COMPOSE = "com.docker.compose"
STATES = {"running": TargetState.RUNNING, "paused": TargetState.PAUSED, "restarting": TargetState.RESTARTING}


class Listed(Struct, rename="pascal"):
    id: str
    names: list[str] | None = None
    state: str = ""
    status: str = ""
    image: str | None = None
    image_id: str = field(default="", name="ImageID")
    labels: dict[str, str] | None = None

    def target(self, host: str) -> Target | None:
        """None for one that has lost its name, as while it is being removed, and for our own tools."""
        # A linked container is also listed as /OTHER/ALIAS.
        own = [name for name in self.names or () if "/" not in name[1:]]
        if not own or HELPER.fullmatch(own[0]):
            return None
        return _target(host, own[0], self.id, self.state, self.status, self.image, self.image_id, self.labels)


class _State(Struct, rename="pascal"):
    status: str = ""
    started_at: str = ""
    exit_code: int | None = None
    out_of_memory: bool = field(default=False, name="OOMKilled")


class _Config(Struct, rename="pascal"):
    image: str | None = None
    labels: dict[str, str] | None = None
    tty: bool = False


class _LogConfig(Struct, frozen=True, rename="pascal"):
    type: str = ""


class _HostConfig(Struct, frozen=True, rename="pascal"):
    log_config: _LogConfig = _LogConfig()


class Inspected(Struct, rename="pascal"):
    id: str
    name: str
    state: _State
    config: _Config
    image: str = ""  # its id
    host_config: _HostConfig = _HostConfig()

    def target(self, host: str) -> Target:
        status = self.state.status
        return _target(
            host, self.name, self.id, status, status, self.config.image, self.image, self.config.labels
        )

    def inspection(self) -> Inspection:
        state = STATES.get(self.state.status, TargetState.STOPPED)
        return Inspection(
            state=state,
            incarnation=self.state.started_at,
            exit_code=self.state.exit_code if state is TargetState.STOPPED else None,
            out_of_memory=self.state.out_of_memory,
        )


def _target(
    host: str,
    name: str,
    id: str,
    state: str,
    status: str,
    image: str | None,
    image_id: str,
    labels: dict[str, str] | None,
) -> Target:
    name, labels = name.removeprefix("/"), labels or {}
    if marks := marks_of(labels, image_id):
        name, image = marks.name if name == container_name(marks.name) else name, marks.image
    # What `docker compose run` starts belongs to the project, but does not stand for its service.
    one_off = labels.get(f"{COMPOSE}.oneoff", "").lower() == "true"
    return Target(
        target=f"{host}/{name}",
        host=host,
        name=name,
        id=id,
        state=STATES.get(state, TargetState.STOPPED),
        status=status,
        image=image,
        project=labels.get(f"{COMPOSE}.project"),
        service=None if one_off else labels.get(f"{COMPOSE}.service"),
        sandbox=marks.id if marks else None,
    )
