"""An engine's images: pulling them, and keeping sandboxes' snapshots as images.

A snapshot is recognised by its comment, which an image that is built on it does not inherit.
"""

import base64
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct, field

from runwatch.core.hosts.docker import containers
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.config import LoginFailed, login_for
from runwatch.core.hosts.docker.containers import InspectedContainer
from runwatch.core.hosts.docker.http import Response, StreamingBody
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import Conflict, HostFailed, NotFound
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import PullProgress

REPOSITORY = "runwatch-snapshot"
COMMENT = "A snapshot of a runwatch sandbox"
MAX_LAYERS = 100  # an engine refuses an image of about 125 layers
DEEP, FLAT = "-deep", "-flat"  # these end the tags of the temporary images of a flattening
IN_USE = 2  # the exit status of `podman rmi` for an image that is in use


class _Layers(Struct, frozen=True):
    Layers: list[str] | None = None


class Image(Struct, rename="pascal"):
    """An image as the engine describes it."""

    id: str
    repo_tags: list[str] | None = None
    parent: str = ""
    comment: str = ""
    size: int = 0
    config: dict[str, Any] | None = None
    root: _Layers = field(default=_Layers(), name="RootFS")

    @property
    def depth(self) -> int:
        """Return the number of its layers."""
        return len(self.root.Layers or ())

    def setting(self, name: str) -> Any:
        """Return a value of its configuration, such as "User", or None."""
        return (self.config or {}).get(name)


class _Progress(Struct, frozen=True):
    current: int = 0
    total: int = 0


class _Failure(Struct, frozen=True):
    message: str = ""


class ProgressReport(Struct, rename="camel"):
    """One line of an engine's progress during a pull or an import."""

    id: str = ""
    status: str = ""
    progress_detail: _Progress | None = None
    error_detail: _Failure | None = None
    error: str = ""  # deprecated since API 1.48

    @property
    def failure(self) -> str:
        return self.error or (self.error_detail.message if self.error_detail else "")


class _EngineRefused(HostFailed):
    """A pull or an import failed. The message is the engine's own."""


async def inspect_image(api: Api, reference: str) -> Image | None:
    """Return the image with this name or id, or None if the engine does not have it."""
    response = await api.request("GET", f"/images/{quote(reference, safe='/:@')}/json")
    return None if response.status in (400, 404) else api.decode(response, Image)


async def pull(
    api: Api,
    host: str,
    reference: str,
    caller_env: CallerEnvironment,
    on_pull: Callable[[PullProgress], None],
) -> None:
    """Pull an image with the caller's registry login, reporting progress. Raises NotFound if that fails."""
    on_pull(PullProgress(reference, 0, 0))
    try:
        login, advice = await login_for(reference, caller_env), "check its name, and `docker login`"
    except LoginFailed as error:  # a public image needs none
        login, advice = {}, str(error)
    # With no tag, the engine would pull every tag.
    tagged = "@" in reference or ":" in reference.rpartition("/")[2]
    query = urlencode({"fromImage": reference if tagged else f"{reference}:latest"})
    headers = {"X-Registry-Auth": base64.urlsafe_b64encode(msgspec.json.encode(login)).decode()}
    layers: dict[str, _Progress] = {}
    try:
        answer = await api.slow_stream("POST", f"/images/create?{query}", headers=headers)
        async with aclosing(_read_progress(api, answer)) as progress:
            async for report in progress:
                if report.status == "Downloading" and report.progress_detail:
                    layers[report.id] = report.progress_detail
                elif report.status == "Download complete" and report.id in layers:
                    layers[report.id] = _Progress(layers[report.id].total, layers[report.id].total)
                done = sum(layer.current for layer in layers.values())
                on_pull(PullProgress(reference, done, sum(layer.total for layer in layers.values())))
    except _EngineRefused as error:
        raise NotFound(
            f"the image '{reference}' is not on '{host}', and could not be pulled ({error}); {advice}",
            field="image",
        ) from None


async def wait_for_import(api: Api, answer: StreamingBody | Response) -> None:
    """Read an import's progress to its end, and raise HostFailed if it fails."""
    async with aclosing(_read_progress(api, answer)) as progress:
        async for _ in progress:
            pass


async def _read_progress(api: Api, answer: StreamingBody | Response) -> AsyncGenerator[ProgressReport]:
    """Yield each line of progress. Raises _EngineRefused if the engine fails, at once or part of the way."""
    if isinstance(answer, Response):
        raise _EngineRefused(answer.message)
    rest = b""
    with closing(answer):
        while chunks := await answer.read():
            *lines, rest = b"".join([rest, *chunks]).split(b"\n")
            for line in filter(bytes.strip, lines):
                if (report := api.decode(Response(200, {}, line), ProgressReport)).failure:
                    raise _EngineRefused(one_line(report.failure))
                yield report


class _Removal(Struct, rename="pascal"):
    errors: list[str] | None = None
    exit_code: int = 0


def snapshot_tag(snapshot_id: str) -> str:
    """Return the name of a snapshot's image."""
    return f"{REPOSITORY}:{snapshot_id}"


async def take_snapshot(api: Api, container: InspectedContainer, snapshot_id: str, *, pause: bool) -> int:
    """Commit a container as a snapshot, and return the image's size.

    The engine itself pauses and resumes the container, so it is resumed even if the supervisor dies.
    """
    options = f"&pause={pause:d}"
    origin = await _require_image(api, container.image)
    # If someone runs the snapshot by hand, it does what the original image did, and is not a sandbox.
    config = {
        "Entrypoint": origin.setting("Entrypoint") or [],
        "Cmd": origin.setting("Cmd") or ([] if origin.setting("Entrypoint") else ["/bin/sh"]),
        "StopSignal": origin.setting("StopSignal") or "SIGTERM",
        "Labels": containers.BLANK_LABELS,
    }
    if api.podman:
        options += _podman_commit_options(config, origin.depth >= MAX_LAYERS)
        await _commit(api, container.id, snapshot_id, {}, options)
    elif origin.depth < MAX_LAYERS:
        await _commit(api, container.id, snapshot_id, config, options)
    else:
        await _commit(api, container.id, snapshot_id + DEEP, config, options)
        await _flatten(api, snapshot_id)
        await _remove_flatten_steps(api, snapshot_id)
    return (await _require_image(api, snapshot_tag(snapshot_id))).size


async def remove_snapshot(api: Api, snapshot_id: str) -> bool:
    """Remove a snapshot and any leftovers of taking it, and return whether it existed."""
    await _remove_flatten_steps(api, snapshot_id)
    return await _untag(api, snapshot_tag(snapshot_id))


def _podman_commit_options(config: dict[str, Any], flatten: bool) -> str:
    """Return a commit's settings as Dockerfile lines in a query, the only form that Podman honours."""
    changes = [f"{name.upper()} {json.dumps(config[name])}" for name in ("Entrypoint", "Cmd")]
    changes += [f"STOPSIGNAL {config['StopSignal']}", *(f"LABEL {name}=" for name in config["Labels"])]
    return "&" + urlencode({"changes": changes, "squash": int(flatten)}, doseq=True)


async def _commit(api: Api, container: str, name: str, config: object, options: str = "") -> None:
    query = urlencode({"container": container, "repo": REPOSITORY, "tag": name, "comment": COMMENT})
    _require_success(api, await api.slow("POST", f"/commit?{query}{options}", config, timeout=None))


async def _flatten(api: Api, snapshot_id: str) -> None:
    """Turn a snapshot that has too many layers into one with few.

    An export has all files in one layer but loses the settings, which a further commit puts back.
    """
    deep, worker = (
        await _require_image(api, snapshot_tag(snapshot_id + DEEP)),
        _flatten_container_name(snapshot_id),
    )
    create = f"/containers/create?name={worker}"
    _require_success(api, await api.slow("POST", create, {"Image": deep.id}))
    if isinstance(export := await api.slow_stream("GET", f"/containers/{worker}/export"), Response):
        raise api.refusal(export)
    query = urlencode({"fromSrc": "-", "repo": snapshot_tag(snapshot_id + FLAT), "message": COMMENT})
    with closing(export):
        answer = await api.slow_stream("POST", f"/images/create?{query}", upload=export)
    await wait_for_import(api, answer)
    await _remove_flatten_container(api, snapshot_id)
    _require_success(
        api,
        await api.slow("POST", create, {**(deep.config or {}), "Image": snapshot_tag(snapshot_id + FLAT)}),
    )
    await _commit(api, worker, snapshot_id, {})


def _flatten_container_name(snapshot_id: str) -> str:
    """Return the name of the container that a flattening uses. It is never started."""
    return containers.FLATTEN_PREFIX + snapshot_id


async def _remove_flatten_container(api: Api, snapshot_id: str) -> None:
    if (
        response := await api.slow("DELETE", f"/containers/{_flatten_container_name(snapshot_id)}?v=1")
    ).status != 404:
        _require_success(api, response)


async def _remove_flatten_steps(api: Api, snapshot_id: str) -> None:
    await _remove_flatten_container(api, snapshot_id)
    for step in (DEEP, FLAT):
        await _untag(api, snapshot_tag(snapshot_id + step))


async def _untag(api: Api, name: str) -> bool:
    """Delete a snapshot's image, and return whether it existed. Any other image is left alone."""
    image = await inspect_image(api, name)
    if not image or image.comment != COMMENT:
        return False
    response = await _delete(api, name)
    if response.status == 409:
        raise Conflict(f"a container was made from that snapshot ({response.message}); remove it first")
    _require_success(api, response)
    # A snapshot that was removed while others were built on it is deleted with the last of them.
    while image.parent and (image := await inspect_image(api, image.parent)):
        if image.comment != COMMENT or image.repo_tags:
            break
        if (await _delete(api, image.id)).status >= 300:
            break
    return True


async def _delete(api: Api, name: str) -> Response:
    """Delete one image. The engine's pruning of parents is off, as it would take a user's untagged image."""
    if not api.podman:
        return await api.slow("DELETE", f"/images/{name}?noprune=1")
    # Only Podman's own API honours `noprune` in every version.
    response = await api.slow("DELETE", f"/libpod/images/remove?{urlencode({'images': name})}&noprune=1")
    removal = api.decode(response, _Removal)
    if not removal.errors:
        return response
    return Response(409 if removal.exit_code == IN_USE else 500, {}, removal.errors[0].encode())


async def _require_image(api: Api, name: str) -> Image:
    if not (image := await inspect_image(api, name)):
        raise HostFailed(f"the image {name} was removed while a snapshot was taken; try again")
    return image


def _require_success(api: Api, response: Response) -> None:
    if response.status >= 300:
        raise api.refusal(response)
