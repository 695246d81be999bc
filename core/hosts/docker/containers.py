"""An engine's containers as targets: listing them, following their changes, and a sandbox's labels.

The labels are a stored format. They let any machine that reaches the engine recognise a sandbox.
"""

import asyncio
import math
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from runwatch.core.hosts.base import Inspection
from runwatch.core.hosts.docker.api import BUSY_SECONDS, Api
from runwatch.core.hosts.docker.http import Response, StreamingBody
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.hosts import Target, TargetState
from runwatch.core.model.sandboxes import SANDBOX_ID, SANDBOX_NAME, Sandbox
from runwatch.core.tasks import background_tasks

SANDBOX_LABEL = "runwatch.sandbox"
NAME_LABEL = "runwatch.name"
IMAGE_LABEL = "runwatch.image"
IMAGE_ID_LABEL = "runwatch.image-id"
RECORD_LABEL = "runwatch.record"
# The names of runwatch's own helper containers, which are never targets.
FLATTEN_PREFIX, FIREWALL_PREFIX = "runwatch-flatten.", "runwatch-firewall."
HELPER_NAME = re.compile(r"/?runwatch-(flatten\.snap-|firewall\.(sb-)?)[0-9a-f]{12}")
# For a snapshot, since a commit can overwrite a label but can't drop one.
BLANK_LABELS = dict.fromkeys((SANDBOX_LABEL, NAME_LABEL, IMAGE_LABEL, IMAGE_ID_LABEL, RECORD_LABEL), "")

COMPOSE = "com.docker.compose"
TARGET_STATES = {
    "running": TargetState.RUNNING,
    "paused": TargetState.PAUSED,
    "restarting": TargetState.RESTARTING,
}

# The events that change a listing. Those of execs are left out, as every run causes them. `died` and `remove`
# are Podman's.
ACTIONS = "create start restart pause unpause die died stop rename health_status destroy remove"
GATHER_SECONDS, REST_SECONDS = 0.05, 0.2
# The engine announces some changes just before its list shows them, so a changed container is listed again
# after this long.
SECOND_LOOK_SECONDS = 1
MAX_IDS_IN_FILTER = 50
# How long after the last lookup `RecentTargets` goes on listening.
RECENT_SECONDS = 8
# The part of a status such as "Up 3 minutes" that would go stale.
AGE = re.compile(r" (Less than a|About an?|\d+) (second|minute|hour|day|week|month|year)s?( ago)?")


class ListedContainer(Struct, rename="pascal"):
    """A container as the engine's list describes it."""

    id: str
    names: list[str] | None = None
    state: str = ""
    status: str = ""
    image: str | None = None
    image_id: str = field(default="", name="ImageID")
    labels: dict[str, str] | None = None

    def target(self, host: str) -> Target | None:
        """Return it as a target, or None for a helper container or one that is being removed."""
        # A linked container is also listed as /OTHER/ALIAS.
        own = [name for name in self.names or () if "/" not in name[1:]]
        if not own or HELPER_NAME.fullmatch(own[0]):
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


class InspectedContainer(Struct, rename="pascal"):
    """A container as the engine describes it when asked for that one."""

    id: str
    name: str
    state: _State
    config: _Config
    image: str = ""  # the image's id
    host_config: _HostConfig = _HostConfig()

    def target(self, host: str) -> Target:
        status = self.state.status
        return _target(
            host, self.name, self.id, status, status, self.config.image, self.image, self.config.labels
        )

    def inspection(self) -> Inspection:
        state = TARGET_STATES.get(self.state.status, TargetState.STOPPED)
        return Inspection(
            state=state,
            incarnation=self.state.started_at,
            exit_code=self.state.exit_code if state is TargetState.STOPPED else None,
            out_of_memory=self.state.out_of_memory,
        )


async def inspect_container(api: Api, name: str) -> InspectedContainer | None:
    """Return the details of the container with this name or id, or None if there is none."""
    response = await api.request("GET", f"/containers/{name}/json")
    return None if response.status == 404 else api.decode(response, InspectedContainer)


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
    if own_labels := _read_sandbox_labels(labels, image_id):
        name, image = own_labels.name if name == container_name(own_labels.name) else name, own_labels.image
    # What `docker compose run` starts belongs to the project, but does not stand for its service.
    one_off = labels.get(f"{COMPOSE}.oneoff", "").lower() == "true"
    return Target(
        target=f"{host}/{name}",
        host=host,
        name=name,
        id=id,
        state=TARGET_STATES.get(state, TargetState.STOPPED),
        status=status,
        image=image,
        project=labels.get(f"{COMPOSE}.project"),
        service=None if one_off else labels.get(f"{COMPOSE}.service"),
        sandbox=own_labels.id if own_labels else None,
    )


async def list_targets(api: Api, host: str, only: str = "") -> list[Target]:
    """Return the engine's containers as targets. `only` is a query from `filters`."""
    # One request and no inspections, so a container that vanishes meanwhile breaks nothing.
    listed = api.decode(await api.request("GET", f"/containers/json?all=1&{only}"), list[ListedContainer])
    return [target for container in listed if (target := container.target(host))]


async def watch_targets(api: Api, host: str) -> AsyncGenerator[list[Target]]:
    """Yield all targets, and again after each batch of events, listing only the containers that changed."""
    with closing(body := await _subscribe(api)):
        events, known = _EventReader(api, host, body), dict[str, Target]()
        changed: set[str] = set()
        stale: set[str] | None = None  # None means all of them
        while True:
            fresh = await list_targets(api, host, filters(id=sorted(stale)) if stale else "")
            known = {id: target for id, target in known.items() if stale and id not in stale}
            known |= {target.id: replace(target, status=AGE.sub("", target.status)) for target in fresh}
            yield sorted(known.values(), key=lambda target: target.name)
            await asyncio.sleep(REST_SECONDS)
            earlier, changed = changed, await events.changed(SECOND_LOOK_SECONDS if changed else None)
            await asyncio.sleep(GATHER_SECONDS)
            changed |= await events.changed(0)
            stale = earlier | changed if len(earlier | changed) <= MAX_IDS_IN_FILTER else None


class RecentTargets:
    """Caches running targets that were looked up recently, while the engine reports no change to them.

    That saves the next command on a distant host a round trip.
    """

    def __init__(self, api: Api, host: str, look_up: Callable[[str], Awaitable[Target | None]]) -> None:
        self._api, self._host, self._look_up = api, host, look_up
        self._cache: dict[str, Target] = {}
        self._changed_at: dict[str, float] = {}
        self._used_at = 0.0
        self._listening_since: float | None = None
        self._listener: asyncio.Task[None] | None = None

    async def find(self, name: str) -> Target | None:
        """Return the target with this name, from the cache if possible."""
        self._used_at = time.monotonic()
        if name in self._cache:
            return self._cache[name]
        target = await self._look_up_and_cache(name)
        # Podman's events come late, so their absence does not show that nothing has changed.
        if target and not self._api.podman and (not self._listener or self._listener.done()):
            self._listener = asyncio.create_task(self._listen(name))
        return target

    async def close(self) -> None:
        if self._listener and self._listener.cancel():
            await asyncio.wait([self._listener])

    async def _look_up_and_cache(self, name: str) -> Target | None:
        """Look a target up, and cache it if events were being watched and it has not just changed."""
        since, asked_at = self._listening_since, time.monotonic()
        target = await self._look_up(name)
        if target and target.state is TargetState.RUNNING and since and since == self._listening_since:
            settled = self._changed_at.get(target.id, -math.inf) < asked_at - SECOND_LOOK_SECONDS
            self._cache |= {name: target} if settled else {}
        return target

    async def _listen(self, name: str) -> None:
        """Drop cached targets as they change, until lookups stop or the events do. Then drop them all."""
        try:
            with suppress(HostFailed), closing(body := await _subscribe(self._api)):
                events, self._listening_since = _EventReader(self._api, self._host, body), time.monotonic()
                async with background_tasks(self._look_up_and_cache(name)):
                    while (left := self._used_at + RECENT_SECONDS - time.monotonic()) > 0:
                        changed, now = await events.changed(left), time.monotonic()
                        self._cache = {key: one for key, one in self._cache.items() if one.id not in changed}
                        recent = {
                            id: at for id, at in self._changed_at.items() if now - at < BUSY_SECONDS * 2
                        }
                        self._changed_at = recent | dict.fromkeys(changed, now)
        finally:
            self._cache, self._changed_at, self._listening_since = {}, {}, None


async def _subscribe(api: Api) -> StreamingBody:
    """Open the stream of container events."""
    body = await api.stream(f"/events?{filters(type=['container'], event=ACTIONS.split())}")
    if isinstance(body, Response):
        raise api.refusal(body)
    return body


class _EventReader:
    """Reads which containers have changed from a stream of events."""

    def __init__(self, api: Api, host: str, body: StreamingBody) -> None:
        self._api, self._host, self._body = api, host, body
        self._rest = b""

    async def changed(self, timeout: float | None) -> set[str]:
        """Return the ids in the events that have arrived, waiting up to `timeout` seconds for the first."""
        ids: set[str] = set()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not ids:
                    if not (chunks := await self._body.read()):
                        raise HostUnreachable(f"the engine of '{self._host}' has stopped; start it again")
                    *lines, self._rest = b"".join([self._rest, *chunks]).split(b"\n")
                    events = (self._api.decode(Response(200, {}, line), _Event) for line in lines if line)
                    ids = {event.Actor.ID for event in events}
        return ids


def filters(**wanted: object) -> str:
    """Return the `filters` parameter of a query."""
    return f"filters={quote(msgspec.json.encode(wanted))}"


class _SandboxLabels(NamedTuple):
    """What a container's labels say about the sandbox that it is."""

    id: str
    name: str
    image: str | None


def sandbox_labels(sandbox: Sandbox, image_id: str) -> dict[str, str]:
    """Return the labels for a sandbox's container."""
    return {
        SANDBOX_LABEL: sandbox.id,
        NAME_LABEL: sandbox.name,
        IMAGE_LABEL: sandbox.image or "",
        IMAGE_ID_LABEL: _without_digest_prefix(image_id),
        RECORD_LABEL: msgspec.json.encode(sandbox).decode(),
    }


def _read_sandbox_labels(labels: dict[str, str], image_id: str) -> _SandboxLabels | None:
    """Return what a container's labels say, or None if it is not a sandbox.

    A container also inherits its image's labels. An image can't contain its own id, so inherited labels are
    recognised by naming another image.
    """
    own_labels = _SandboxLabels(
        labels.get(SANDBOX_LABEL, ""), labels.get(NAME_LABEL, ""), labels.get(IMAGE_LABEL)
    )
    own = labels.get(IMAGE_ID_LABEL) == _without_digest_prefix(image_id)
    return (
        own_labels
        if own and SANDBOX_ID.fullmatch(own_labels.id) and SANDBOX_NAME.fullmatch(own_labels.name)
        else None
    )


def sandbox_in_labels(labels: dict[str, str]) -> Sandbox | None:
    """Return the sandbox's record from its container's labels, or None if it is missing or garbled."""
    try:
        return msgspec.json.decode(labels.get(RECORD_LABEL, ""), type=Sandbox)
    except msgspec.DecodeError:
        return None


def container_name(name: str) -> str:
    """Return the container's name for a target's. An engine requires at least two characters."""
    return name if len(name) > 1 else f"{name}.sandbox"


def _without_digest_prefix(image_id: str) -> str:
    return image_id.removeprefix("sha256:")


class _Actor(Struct):
    ID: str = ""


class _Event(Struct):
    Actor: _Actor
