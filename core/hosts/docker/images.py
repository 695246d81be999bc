"""An engine's images: looking one up, and pulling it."""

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


class _Layers(Struct, frozen=True):
    Layers: list[str] | None = None


class Image(Struct, rename="pascal"):
    id: str
    repo_tags: list[str] | None = None
    parent: str = ""
    comment: str = ""
    size: int = 0
    config: dict[str, Any] | None = None
    root: _Layers = field(default=_Layers(), name="RootFS")

    @property
    def depth(self) -> int:
        return len(self.root.Layers or ())

    def setting(self, name: str) -> Any:
        return (self.config or {}).get(name)


class _Amounts(Struct, frozen=True):
    current: int = 0
    total: int = 0


class _Failure(Struct, frozen=True):
    message: str = ""


class ProgressReport(Struct, rename="camel"):
    """A line of an engine's account of a pull or an import."""

    id: str = ""
    status: str = ""
    progress_detail: _Amounts | None = None
    error_detail: _Failure | None = None
    error: str = ""  # deprecated since API 1.48

    @property
    def failure(self) -> str:
        return self.error or (self.error_detail.message if self.error_detail else "")


class _EngineRefused(HostFailed):
    """In the engine's own words."""


async def inspect_image(api: Api, reference: str) -> Image | None:
    response = await api.request("GET", f"/images/{quote(reference, safe='/:@')}/json")
    return None if response.status in (400, 404) else api.decode(response, Image)


async def pull(
    api: Api, host: str, reference: str, ambient: CallerEnvironment, on_pull: Callable[[PullProgress], None]
) -> None:
    on_pull(PullProgress(reference, 0, 0))
    try:
        login, advice = await login_for(reference, ambient), "check its name, and `docker login`"
    except LoginFailed as error:  # a public image needs none
        login, advice = {}, str(error)
    # With no tag, the engine would pull every tag.
    tagged = "@" in reference or ":" in reference.rpartition("/")[2]
    query = urlencode({"fromImage": reference if tagged else f"{reference}:latest"})
    headers = {"X-Registry-Auth": base64.urlsafe_b64encode(msgspec.json.encode(login)).decode()}
    layers: dict[str, _Amounts] = {}
    try:
        answer = await api.slow_stream("POST", f"/images/create?{query}", headers=headers)
        async with aclosing(read_progress(api, answer)) as account:
            async for report in account:
                if report.status == "Downloading" and report.progress_detail:
                    layers[report.id] = report.progress_detail
                elif report.status == "Download complete" and report.id in layers:
                    layers[report.id] = _Amounts(layers[report.id].total, layers[report.id].total)
                done = sum(layer.current for layer in layers.values())
                on_pull(PullProgress(reference, done, sum(layer.total for layer in layers.values())))
    except _EngineRefused as error:
        raise NotFound(
            f"the image '{reference}' is not on '{host}', and could not be pulled ({error}); {advice}",
            field="image",
        ) from None


async def read_progress(api: Api, answer: StreamingBody | Response) -> AsyncGenerator[ProgressReport]:
    """Raises Refused, whether the engine said no at once or part of the way."""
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


REPOSITORY = "runwatch-snapshot"
COMMENT = "A snapshot of a runwatch sandbox"
MAX_LAYERS = 100  # an engine refuses an image of about 125 layers
DEEP, FLAT = "-deep", "-flat"  # after the id, in the tags of a flattening's steps
IN_USE = 2  # the exit status of `podman rmi`


class _Removal(Struct, rename="pascal"):
    errors: list[str] | None = None
    exit_code: int = 0


def snapshot_tag(snapshot_id: str) -> str:
    return f"{REPOSITORY}:{snapshot_id}"


async def take_snapshot(api: Api, container: InspectedContainer, snapshot_id: str, *, pause: bool) -> int:
    """The engine itself pauses and resumes the container, so it is resumed even if the caller dies."""
    options = f"&pause={pause:d}"
    origin = await _require_image(api, container.image)
    # Run by hand, the image does what its origin did, and is no sandbox.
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
        await _remove_steps(api, snapshot_id)
    return (await _require_image(api, snapshot_tag(snapshot_id))).size


async def remove_snapshot(api: Api, snapshot_id: str) -> bool:
    await _remove_steps(api, snapshot_id)
    return await _untag(api, snapshot_tag(snapshot_id))


def _podman_commit_options(config: dict[str, Any], flatten: bool) -> str:
    """It ignores a commit's settings, but takes them as lines of a Dockerfile."""
    changes = [f"{name.upper()} {json.dumps(config[name])}" for name in ("Entrypoint", "Cmd")]
    changes += [f"STOPSIGNAL {config['StopSignal']}", *(f"LABEL {name}=" for name in config["Labels"])]
    return "&" + urlencode({"changes": changes, "squash": int(flatten)}, doseq=True)


async def _commit(api: Api, container: str, name: str, config: object, options: str = "") -> None:
    query = urlencode({"container": container, "repo": REPOSITORY, "tag": name, "comment": COMMENT})
    _require_success(api, await api.slow("POST", f"/commit?{query}{options}", config, patience=None))


async def _flatten(api: Api, snapshot_id: str) -> None:
    """An export has the files in one layer, and loses the settings, which a further commit puts back."""
    deep, worker = await _require_image(api, snapshot_tag(snapshot_id + DEEP)), _worker(snapshot_id)
    create = f"/containers/create?name={worker}"
    _require_success(api, await api.slow("POST", create, {"Image": deep.id}))
    if isinstance(export := await api.slow_stream("GET", f"/containers/{worker}/export"), Response):
        raise api.refusal(export)
    query = urlencode({"fromSrc": "-", "repo": snapshot_tag(snapshot_id + FLAT), "message": COMMENT})
    with closing(export):
        answer = await api.slow_stream("POST", f"/images/create?{query}", upload=_pieces(export))
    async with aclosing(read_progress(api, answer)) as account:
        async for _ in account:
            pass
    await _remove_worker(api, snapshot_id)
    _require_success(
        api,
        await api.slow("POST", create, {**(deep.config or {}), "Image": snapshot_tag(snapshot_id + FLAT)}),
    )
    await _commit(api, worker, snapshot_id, {})


async def _pieces(body: StreamingBody) -> AsyncGenerator[bytes]:
    while chunks := await body.read():
        yield b"".join(chunks)


def _worker(snapshot_id: str) -> str:
    """A container that is never started."""
    return containers.FLATTEN_PREFIX + snapshot_id


async def _remove_worker(api: Api, snapshot_id: str) -> None:
    if (response := await api.slow("DELETE", f"/containers/{_worker(snapshot_id)}?v=1")).status != 404:
        _require_success(api, response)


async def _remove_steps(api: Api, snapshot_id: str) -> None:
    await _remove_worker(api, snapshot_id)
    for step in (DEEP, FLAT):
        await _untag(api, snapshot_tag(snapshot_id + step))


async def _untag(api: Api, name: str) -> bool:
    image = await inspect_image(api, name)
    if not image or image.comment != COMMENT:
        return False
    response = await _delete(api, name)
    if response.status == 409:
        raise Conflict(f"a container was made from that snapshot ({response.message}); remove it first")
    _require_success(api, response)
    # An image that was removed while others rested on it goes with the last of them.
    while image.parent and (image := await inspect_image(api, image.parent)):
        if image.comment != COMMENT or image.repo_tags:
            break
        if (await _delete(api, image.id)).status >= 300:
            break
    return True


async def _delete(api: Api, name: str) -> Response:
    """The engine's own pruning of parents is turned off, as it would take a user's untagged image too."""
    if not api.podman:
        return await api.slow("DELETE", f"/images/{name}?noprune=1")
    # Only Podman's own route heeds that in every version.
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
