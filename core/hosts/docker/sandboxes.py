"""Sandboxes as containers."""

import asyncio
import re
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.hosts.docker import labels, snapshots
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.blueprint import blueprint
from runwatch.core.hosts.docker.containers import Inspected
from runwatch.core.hosts.docker.events import filters, list_targets
from runwatch.core.hosts.docker.firewall import Firewalls
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.docker.images import Image, inspect_image, pull
from runwatch.core.hosts.docker.networks import Networks
from runwatch.core.hosts.docker.pauses import Pauses
from runwatch.core.hosts.docker.stats import NO_CGROUPS, Cgroups
from runwatch.core.hosts.docker.workdir import hand_over
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.proxy_variables import with_credentials
from runwatch.core.hosts.sandboxes import SandboxProvider, name_in_use, snapshot_gone
from runwatch.core.model.errors import InvalidInput, NotFound, RunwatchError, Unsupported
from runwatch.core.model.hosts import Ambient, TargetState
from runwatch.core.model.sandboxes import WORKDIR, PullProgress, Sandbox

POLL_SECONDS, POLLS = 0.05, 600
EXTENSION = "runwatch-deadline."  # begins the name of a volume that records one
# The words by which an engine names an option, and the option.
OPTIONS = (("memory", "memory_bytes"), ("cpu", "cpus"), ("pids", "processes"), ("mount|volume", "volumes"))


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


class DockerSandboxes(SandboxProvider):
    takes_proxies = True

    def __init__(self, api: Api, host: str, cgroups: Cgroups, pauses: Pauses, firewalls: Firewalls) -> None:
        self._api, self._host, self._cgroups, self._pauses = api, host, cgroups, pauses
        self._networks, self._firewalls = Networks(api), firewalls

    async def prepare(
        self, sandbox: Sandbox, ambient: Ambient, on_pull: Callable[[PullProgress], None]
    ) -> str | None:
        if image := await inspect_image(self._api, _origin(sandbox)):
            return image.id
        if sandbox.snapshot:
            raise snapshot_gone(sandbox)
        await pull(self._api, self._host, _origin(sandbox), ambient, on_pull)
        return None

    async def create(self, sandbox: Sandbox) -> str:
        if (sandbox.cpus or sandbox.memory_bytes or sandbox.processes) and await self._cgroups.are_lacking():
            raise Unsupported(f"'{self._host}' can't honour the sandbox's limits: {NO_CGROUPS}")
        if not (image := await inspect_image(self._api, _origin(sandbox))):
            raise NotFound(f"the image '{_origin(sandbox)}' was removed meanwhile; try again", field="image")
        if self._api.podman:
            await self._prepare_volumes(sandbox)
        async with self._networks.held(sandbox.network_name):
            firewall = await self._firewalls.create(sandbox) if sandbox.public_only else None
            container = await self._make_without_credentials(sandbox, image, firewall)
            await self.start(sandbox, container)
        if image.setting("User") and all(volume.path != WORKDIR for volume in sandbox.volumes):
            await hand_over(self._api, container)
        return container

    async def start(self, sandbox: Sandbox, target_id: str) -> None:
        if sandbox.public_only:
            await self._firewalls.start(sandbox, await self._networks.subnets(sandbox.network_name))
        response = await self._api.slow("POST", f"/containers/{target_id}/start")
        if response.status not in (204, 304):
            raise self._refusal(response)

    async def update_firewall(self, sandbox: Sandbox) -> None:
        await self._firewalls.update(sandbox, lambda: self._networks.subnets(sandbox.network_name))

    async def try_public_network(self) -> None:
        await self._firewalls.try_out()

    async def recall(self, target_id: str) -> Sandbox | None:
        container = await self._inspect(target_id)
        if not container or not container.target(self._host).sandbox:
            return None
        if not (sandbox := labels.record_in(container.config.labels or {})):
            return None
        extended = (int(name.rpartition(".")[2]) for name in await self._extensions(sandbox))
        times = (datetime.fromtimestamp(milliseconds / 1000, UTC) for milliseconds in extended)
        return replace(sandbox, expires_at=max([sandbox.expires_at, *times]))

    async def note_extension(self, sandbox: Sandbox, target_id: str) -> None:
        """A container's labels can't change, so the deadline is in the name of an empty volume."""
        name = f"{EXTENSION}{sandbox.id}.{round(sandbox.expires_at.timestamp() * 1000)}"
        earlier = await self._extensions(sandbox)
        if (response := await self._api.request("POST", "/volumes/create", {"Name": name})).status >= 300:
            raise self._api.refusal(response)
        for other in set(earlier) - {name}:
            await self._api.request("DELETE", f"/volumes/{other}")

    async def remove(self, sandbox: Sandbox, *, unused: bool = False) -> None:
        # By label, as it may have been renamed, and its name may be another's by now.
        for target in await list_targets(self._api, self._host, filters(label=[_label(sandbox)])):
            if target.sandbox == sandbox.id:
                await self._delete(target.id)
        if sandbox.public_only:
            await self._delete(labels.FIREWALL + sandbox.id)
            self._firewalls.forget(sandbox)
        await self._networks.release(sandbox.network_name)
        for name in await self._extensions(sandbox):
            await self._api.request("DELETE", f"/volumes/{name}")
        for volume in sandbox.volumes if unused else ():
            path = f"/volumes/{quote(volume.source)}"
            if not volume.is_host_path and (found := await self._api.request("GET", path)).status == 200:
                made_for = (self._api.decode(found, _Volume).labels or {}).get(labels.SANDBOX)
                if made_for == sandbox.id:
                    await self._api.request("DELETE", path)

    async def take_snapshot(self, target_id: str, snapshot_id: str) -> int:
        if not (container := await self._inspect(target_id)):
            raise NotFound("the sandbox is gone; see `runwatch sandbox ls`")
        # A Podman with no cgroups can't pause.
        pause = container.inspection().state is TargetState.RUNNING and not await self._cgroups.are_lacking()
        async with self._pauses.pausing(container.id):
            return await snapshots.take(self._api, container, snapshot_id, pause=pause)

    async def remove_snapshot(self, snapshot_id: str) -> bool:
        return await snapshots.remove(self._api, snapshot_id)

    async def _extensions(self, sandbox: Sandbox) -> list[str]:
        start = f"{EXTENSION}{sandbox.id}."
        response = await self._api.request("GET", f"/volumes?{filters(name=[start])}")
        names = (volume.name for volume in self._api.decode(response, _Volumes).volumes or ())
        return [name for name in names if re.fullmatch(rf"{re.escape(start)}\d{{13}}", name)]

    async def _prepare_volumes(self, sandbox: Sandbox) -> None:
        """Podman joins a mount's fields with commas and parses that again. It also drops a volume's label."""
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
                wanted = {"Name": volume.source, "Labels": {labels.SANDBOX: sandbox.id}}
                await self._api.request("POST", "/volumes/create", wanted)  # or else the mount makes it

    async def _make_without_credentials(self, sandbox: Sandbox, image: Image, firewall: str | None) -> str:
        """Make the container. A workspace's gets no proxy's credentials from the image or the engine.

        An image has them if it was committed from a container of `docker run`. Podman hands on its own.
        """
        blanked = with_credentials(image.setting("Env") or ()) if sandbox.workspace else []
        container = await self._make(sandbox, image.id, firewall, blanked)
        if sandbox.workspace and self._api.podman:
            response = await self._api.request("GET", f"/containers/{container}/json")
            if added := with_credentials(self._api.decode(response, _Container).config.env or ()):
                await self._delete(container)
                container = await self._make(sandbox, image.id, firewall, [*blanked, *added])
        return container

    async def _make(self, sandbox: Sandbox, image_id: str, firewall: str | None, blanked: list[str]) -> str:
        name = labels.container_name(sandbox.target_name)
        for _ in range(POLLS):
            response = await self._api.slow(
                "POST", f"/containers/create?name={name}", blueprint(sandbox, image_id, firewall, blanked)
            )
            if response.status != 409 and "name is already in use" not in response.message:  # Podman's 500
                break
            # The name is the lock. Its holder is not shown until the engine has finished making it.
            holder = await self._inspect(name)
            if holder and holder.name.removeprefix("/") == name:
                if holder.target(self._host).sandbox != sandbox.id:
                    raise name_in_use(sandbox)
                return holder.id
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
        for _ in range(POLLS):
            response = await self._api.slow("DELETE", f"/containers/{container}?force=1&v=1")
            if response.status in (204, 404):
                return
            if response.status != 409:  # which means that the engine is removing it already
                break
            await asyncio.sleep(POLL_SECONDS)
        raise self._api.refusal(response)

    async def _inspect(self, name: str) -> Inspected | None:
        response = await self._api.request("GET", f"/containers/{name}/json")
        return None if response.status == 404 else self._api.decode(response, Inspected)

    def _refusal(self, response: Response) -> RunwatchError:
        if response.status == 400 and (option := _option_in(response.message)):
            return InvalidInput(f"'{self._host}' refused: {response.message}; change that option", **option)
        return self._api.refusal(response)


def _origin(sandbox: Sandbox) -> str:
    return snapshots.tag(sandbox.snapshot) if sandbox.snapshot else sandbox.image or ""


def _label(sandbox: Sandbox) -> str:
    return f"{labels.SANDBOX}={sandbox.id}"


def _option_in(message: str) -> dict[str, str]:
    return next(({"field": field} for words, field in OPTIONS if re.search(words, message.lower())), {})
