"""Sandboxes as containers of a Docker or Podman engine."""

import asyncio
import re
import tarfile
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.hosts.base import StartFailed
from runwatch.core.hosts.docker import containers, images
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.containers import filters, inspect_container, list_targets
from runwatch.core.hosts.docker.execs import PauseLock, start_exec
from runwatch.core.hosts.docker.filesystem import put_entry
from runwatch.core.hosts.docker.firewall import Firewalls
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.docker.images import Image, inspect_image, pull
from runwatch.core.hosts.docker.networks import Networks
from runwatch.core.hosts.docker.stats import NO_CGROUPS, Cgroups
from runwatch.core.hosts.environment import names_with_credentials
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.sandboxes import (
    CAPABILITIES,
    ENVIRONMENT,
    PRIVATE_FOLDER,
    SandboxProvider,
    keeper_command,
    name_in_use,
    snapshot_gone,
)
from runwatch.core.hosts.scripts import prelude
from runwatch.core.model.errors import InvalidInput, NotFound, RunwatchError, Unsupported
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import WORKDIR, PullProgress, Sandbox, Volume

POLL_SECONDS, POLLS = 0.05, 600
# Starts the name of an empty volume that records a sandbox's extended deadline.
DEADLINE_VOLUME_PREFIX = "runwatch-deadline."
# How an engine's error message names an option, and that option's field.
OPTIONS = (("memory", "memory_bytes"), ("cpu", "cpus"), ("pids", "processes"), ("mount|volume", "volumes"))

IDS_UNLESS_OWNER = f'[ -O {WORKDIR} ] || while read -r line; do echo "$line"; done </proc/self/status'


class DockerSandboxes(SandboxProvider):
    """The sandboxes of one engine, with their networks, firewalls and snapshots."""

    takes_proxies = True

    def __init__(
        self, api: Api, host: str, cgroups: Cgroups, pauses: PauseLock, firewalls: Firewalls
    ) -> None:
        self._api, self._host, self._cgroups, self._pauses = api, host, cgroups, pauses
        self._networks, self._firewalls = Networks(api), firewalls

    async def prepare(
        self, sandbox: Sandbox, caller_env: CallerEnvironment, on_pull: Callable[[PullProgress], None]
    ) -> str | None:
        if image := await inspect_image(self._api, _image_of(sandbox)):
            return image.id
        if sandbox.snapshot:
            raise snapshot_gone(sandbox)
        await pull(self._api, self._host, _image_of(sandbox), caller_env, on_pull)
        return None

    async def create(self, sandbox: Sandbox) -> str:
        if (sandbox.cpus or sandbox.memory_bytes or sandbox.processes) and await self._cgroups.are_lacking():
            raise Unsupported(f"'{self._host}' can't honour the sandbox's limits: {NO_CGROUPS}")
        if not (image := await inspect_image(self._api, _image_of(sandbox))):
            raise NotFound(
                f"the image '{_image_of(sandbox)}' was removed meanwhile; try again", field="image"
            )
        if self._api.podman:
            await self._prepare_volumes(sandbox)
        async with self._networks.held(sandbox.network_name):
            firewall = await self._firewalls.create(sandbox) if sandbox.public_only else None
            container = await self._make_without_credentials(sandbox, image, firewall)
            await self.start(sandbox, container)
        if image.setting("User") and all(volume.path != WORKDIR for volume in sandbox.volumes):
            await _give_workdir_to_user(self._api, container)
        return container

    async def start(self, sandbox: Sandbox, target_id: str) -> None:
        if sandbox.public_only:
            await self._firewalls.start(sandbox, await self._networks.subnets(sandbox.network_name))
        response = await self._api.slow("POST", f"/containers/{target_id}/start")
        if response.status not in (204, 304):
            raise self._refusal(response)

    async def update_firewall(self, sandbox: Sandbox) -> None:
        await self._firewalls.update(sandbox, lambda: self._networks.subnets(sandbox.network_name))

    async def check_public_network(self) -> None:
        await self._firewalls.check_support()

    async def read_record(self, target_id: str) -> Sandbox | None:
        container = await inspect_container(self._api, target_id)
        if not container or not container.target(self._host).sandbox:
            return None
        if not (sandbox := containers.sandbox_in_labels(container.config.labels or {})):
            return None
        extended = (int(name.rpartition(".")[2]) for name in await self._deadline_volumes(sandbox))
        times = (datetime.fromtimestamp(milliseconds / 1000, UTC) for milliseconds in extended)
        return replace(sandbox, expires_at=max([sandbox.expires_at, *times]))

    async def store_deadline(self, sandbox: Sandbox, target_id: str) -> None:
        """Record the deadline in the name of an empty volume, since a container's labels can't change."""
        name = f"{DEADLINE_VOLUME_PREFIX}{sandbox.id}.{round(sandbox.expires_at.timestamp() * 1000)}"
        earlier = await self._deadline_volumes(sandbox)
        if (response := await self._api.request("POST", "/volumes/create", {"Name": name})).status >= 300:
            raise self._api.refusal(response)
        for other in set(earlier) - {name}:
            await self._api.request("DELETE", f"/volumes/{other}")

    async def remove(self, sandbox: Sandbox, *, unused: bool = False) -> None:
        # By label, as it may have been renamed, and its name may be another's by now.
        for target in await list_targets(self._api, self._host, filters(label=[_label_filter(sandbox)])):
            if target.sandbox == sandbox.id:
                await self._delete(target.id)
        if sandbox.public_only:
            await self._delete(containers.FIREWALL_PREFIX + sandbox.id)
            self._firewalls.forget(sandbox)
        await self._networks.release(sandbox.network_name)
        for name in await self._deadline_volumes(sandbox):
            await self._api.request("DELETE", f"/volumes/{name}")
        for volume in sandbox.volumes if unused else ():
            path = f"/volumes/{quote(volume.source)}"
            if not volume.is_host_path and (found := await self._api.request("GET", path)).status == 200:
                made_for = (self._api.decode(found, _Volume).labels or {}).get(containers.SANDBOX_LABEL)
                if made_for == sandbox.id:
                    await self._api.request("DELETE", path)

    async def take_snapshot(self, target_id: str, snapshot_id: str) -> int:
        if not (container := await inspect_container(self._api, target_id)):
            raise NotFound("the sandbox is gone; see `runwatch sandbox ls`")
        # A Podman with no cgroups can't pause.
        pause = container.inspection().state is TargetState.RUNNING and not await self._cgroups.are_lacking()
        async with self._pauses.pausing(container.id):
            return await images.take_snapshot(self._api, container, snapshot_id, pause=pause)

    async def remove_snapshot(self, snapshot_id: str) -> bool:
        return await images.remove_snapshot(self._api, snapshot_id)

    async def _deadline_volumes(self, sandbox: Sandbox) -> list[str]:
        """Return the names of the volumes that `store_deadline` has made for a sandbox."""
        start = f"{DEADLINE_VOLUME_PREFIX}{sandbox.id}."
        response = await self._api.request("GET", f"/volumes?{filters(name=[start])}")
        names = (volume.name for volume in self._api.decode(response, _Volumes).volumes or ())
        return [name for name in names if re.fullmatch(rf"{re.escape(start)}\d{{13}}", name)]

    async def _prepare_volumes(self, sandbox: Sandbox) -> None:
        """Check and create a sandbox's volumes on Podman.

        Podman joins a mount's fields with commas and parses that again, and it drops a new volume's label.
        """
        for volume in sandbox.volumes:
            if re.search(r'[,"\r\n]', volume.source + volume.path):
                raise InvalidInput(
                    f"Podman can't mount '{one_line(str(volume))}', as it has a comma, a double quote"
                    " or a line break; choose another path",
                    field="volumes",
                )
        for volume in sandbox.volumes:
            path = f"/volumes/{quote(volume.source)}"
            if not volume.is_host_path and (await self._api.request("GET", path)).status == 404:
                wanted = {"Name": volume.source, "Labels": {containers.SANDBOX_LABEL: sandbox.id}}
                await self._api.request("POST", "/volumes/create", wanted)  # or else the mount makes it

    async def _make_without_credentials(self, sandbox: Sandbox, image: Image, firewall: str | None) -> str:
        """Create the container. A workspace's must not inherit a proxy's credentials.

        An image has those if it was committed from a container of `docker run`, and Podman hands on its own.
        """
        blanked = names_with_credentials(image.setting("Env") or ()) if sandbox.workspace else []
        container = await self._make(sandbox, image.id, firewall, blanked)
        if sandbox.workspace and self._api.podman:
            response = await self._api.request("GET", f"/containers/{container}/json")
            if added := names_with_credentials(self._api.decode(response, _Container).config.env or ()):
                await self._delete(container)
                container = await self._make(sandbox, image.id, firewall, [*blanked, *added])
        return container

    async def _make(self, sandbox: Sandbox, image_id: str, firewall: str | None, blanked: list[str]) -> str:
        """Create the container, or find the one that an earlier attempt created, and return its id."""
        name = containers.container_name(sandbox.target_name)
        for _ in range(POLLS):
            response = await self._api.slow(
                "POST",
                f"/containers/create?name={name}",
                _container_config(sandbox, image_id, firewall, blanked),
            )
            if response.status != 409 and "name is already in use" not in response.message:  # Podman: 500
                break
            # The name acts as a lock. The container that has it can't be inspected until it is complete.
            existing = await inspect_container(self._api, name)
            if existing and existing.name.removeprefix("/") == name:
                if existing.target(self._host).sandbox != sandbox.id:
                    raise name_in_use(sandbox)
                return existing.id
            await asyncio.sleep(POLL_SECONDS)
        if response.status >= 300:
            raise self._refusal(response)
        created = self._api.decode(response, _Created)
        for warning in created.warnings or ():
            if "discarded" in warning.lower():
                raise Unsupported(
                    f"'{self._host}' can't honour a limit ({one_line(warning)}); use another host",
                    **_option_in(warning),
                )
        return created.id

    async def _delete(self, container: str) -> None:
        """Remove a container with its anonymous volumes, and wait until it is gone."""
        for _ in range(POLLS):
            response = await self._api.slow("DELETE", f"/containers/{container}?force=1&v=1")
            if response.status in (204, 404):
                return
            if response.status != 409:  # 409 means that the engine is removing it already
                break
            await asyncio.sleep(POLL_SECONDS)
        raise self._api.refusal(response)

    def _refusal(self, response: Response) -> RunwatchError:
        """Return the error for an error response, naming the option at fault if the engine does."""
        if response.status == 400 and (option := _option_in(response.message)):
            return InvalidInput(f"'{self._host}' refused: {response.message}; change that option", **option)
        return self._api.refusal(response)


class _Created(Struct, rename="pascal"):
    id: str
    warnings: list[str] | None = None


class _Config(Struct, rename="pascal"):
    env: list[str] | None = None


class _Container(Struct, rename="pascal"):
    config: _Config


class _Volume(Struct, rename="pascal"):
    name: str = ""
    labels: dict[str, str] | None = None


class _Volumes(Struct, rename="pascal"):
    volumes: list[_Volume] | None = None


def _image_of(sandbox: Sandbox) -> str:
    """Return the name of the image that a sandbox is made from."""
    return images.snapshot_tag(sandbox.snapshot) if sandbox.snapshot else sandbox.image or ""


def _label_filter(sandbox: Sandbox) -> str:
    return f"{containers.SANDBOX_LABEL}={sandbox.id}"


def _option_in(message: str) -> dict[str, str]:
    """Return the error details that name the option which an engine's message is about, if any."""
    return next(({"field": field} for pattern, field in OPTIONS if re.search(pattern, message.lower())), {})


def _container_config(
    sandbox: Sandbox, image_id: str, firewall: str | None, blanked: Iterable[str]
) -> dict[str, object]:
    """Return the request that creates a sandbox's container. It has none of the user's variables.

    `firewall` is the container whose network it joins. `blanked` names variables of the image or the engine
    that it must not inherit.
    """
    program, *arguments = keeper_command(sandbox)
    network = f"container:{firewall}" if firewall else sandbox.network_name or "default"
    return {
        "Image": image_id,
        "Entrypoint": [program],
        "Cmd": arguments,
        "WorkingDir": WORKDIR,
        "Env": [f"{name}={value}" for name, value in (ENVIRONMENT | dict.fromkeys(blanked, "")).items()],
        "Labels": containers.sandbox_labels(sandbox, image_id),
        "StopSignal": "SIGUSR1",
        "Healthcheck": {"Test": ["NONE"]},  # the image's own program does not run
        "HostConfig": {
            "Init": True,
            "CapDrop": ["ALL"],
            "CapAdd": CAPABILITIES,
            "SecurityOpt": ["no-new-privileges"],
            "PidsLimit": sandbox.processes,
            "NanoCpus": round((sandbox.cpus or 0) * 1e9),
            "Memory": sandbox.memory_bytes or 0,
            "MemorySwap": sandbox.memory_bytes or 0,
            "NetworkMode": network if sandbox.network else "none",
            "Tmpfs": {PRIVATE_FOLDER: "mode=1777"},
            "Mounts": [_mount(volume, sandbox) for volume in sandbox.volumes],
        },
    }


def _mount(volume: Volume, sandbox: Sandbox) -> dict[str, object]:
    mount = {"Source": volume.source, "Target": volume.path, "ReadOnly": volume.read_only}
    if volume.is_host_path:
        return {**mount, "Type": "bind"}
    # The label goes only on a volume that this mount creates.
    return {**mount, "Type": "volume", "VolumeOptions": {"Labels": {containers.SANDBOX_LABEL: sandbox.id}}}


async def _give_workdir_to_user(api: Api, container: str) -> None:
    """Make the image's own user the owner of /sandbox, which the engine creates for root.

    This unpacks an archive, because under no-new-privileges some engines leave root unable to run `chown` in
    such a container.
    """
    status = b""
    try:
        argv = ("/bin/sh", "-c", f"{prelude()}\n{IDS_UNLESS_OWNER}")
        with closing(await start_exec(api, container, argv, None, None, {}, None, stdin=False)) as process:
            while piece := await process.read():
                status += piece[1]
    except StartFailed:
        return  # the first command finds that out, and says why
    if len(ids := re.findall(rb"^[UG]id:\s+(\d+)", status, re.MULTILINE)) != 2:
        return
    folder = tarfile.TarInfo(WORKDIR.lstrip("/"))
    folder.type, folder.mode, (folder.uid, folder.gid) = tarfile.DIRTYPE, 0o755, map(int, ids)
    if refusal := await put_entry(api, container, folder):
        raise api.refusal(refusal)
