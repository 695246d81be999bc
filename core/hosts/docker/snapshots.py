"""Snapshots as images. One is known by its comment, which no other image inherits."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

from runwatch.core.hosts.docker import labels
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.body import Body
from runwatch.core.hosts.docker.containers import Inspected
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.docker.images import Image, inspect_image, reports
from runwatch.core.model.errors import Conflict, HostFailed

REPOSITORY = "runwatch-snapshot"
COMMENT = "A snapshot of a runwatch sandbox"
DEEPEST = 100  # an engine refuses an image of about 125 layers
DEEP, FLAT = "-deep", "-flat"  # after the id, in the tags of a flattening's steps
IN_USE = 2  # the exit status of `podman rmi`


class _Removal(Struct, rename="pascal"):
    errors: list[str] | None = None
    exit_code: int = 0


def tag(snapshot_id: str) -> str:
    return f"{REPOSITORY}:{snapshot_id}"


async def take(api: Api, container: Inspected, snapshot_id: str, *, pause: bool) -> int:
    """The engine itself pauses and resumes the container, so it is resumed even if the caller dies."""
    options = f"&pause={pause:d}"
    origin = await _image(api, container.image)
    # Run by hand, the image does what its origin did, and is no sandbox.
    config = {
        "Entrypoint": origin.setting("Entrypoint") or [],
        "Cmd": origin.setting("Cmd") or ([] if origin.setting("Entrypoint") else ["/bin/sh"]),
        "StopSignal": origin.setting("StopSignal") or "SIGTERM",
        "Labels": labels.BLANKED,
    }
    if api.podman:
        options += _podmans_options(config, origin.depth >= DEEPEST)
        await _commit(api, container.id, snapshot_id, {}, options)
    elif origin.depth < DEEPEST:
        await _commit(api, container.id, snapshot_id, config, options)
    else:
        await _commit(api, container.id, snapshot_id + DEEP, config, options)
        await _flatten(api, snapshot_id)
        await _remove_steps(api, snapshot_id)
    return (await _image(api, tag(snapshot_id))).size


async def remove(api: Api, snapshot_id: str) -> bool:
    await _remove_steps(api, snapshot_id)
    return await _untag(api, tag(snapshot_id))


def _podmans_options(config: dict[str, Any], flatten: bool) -> str:
    """It ignores a commit's settings, but takes them as lines of a Dockerfile."""
    changes = [f"{name.upper()} {json.dumps(config[name])}" for name in ("Entrypoint", "Cmd")]
    changes += [f"STOPSIGNAL {config['StopSignal']}", *(f"LABEL {name}=" for name in config["Labels"])]
    return "&" + urlencode({"changes": changes, "squash": int(flatten)}, doseq=True)


async def _commit(api: Api, container: str, name: str, config: object, options: str = "") -> None:
    query = urlencode({"container": container, "repo": REPOSITORY, "tag": name, "comment": COMMENT})
    _require(api, await api.slow("POST", f"/commit?{query}{options}", config, patience=None))


async def _flatten(api: Api, snapshot_id: str) -> None:
    """An export has the files in one layer, and loses the settings, which a further commit puts back."""
    deep, worker = await _image(api, tag(snapshot_id + DEEP)), _worker(snapshot_id)
    create = f"/containers/create?name={worker}"
    _require(api, await api.slow("POST", create, {"Image": deep.id}))
    if isinstance(export := await api.slow_stream("GET", f"/containers/{worker}/export"), Response):
        raise api.refusal(export)
    query = urlencode({"fromSrc": "-", "repo": tag(snapshot_id + FLAT), "message": COMMENT})
    with closing(export):
        answer = await api.slow_stream("POST", f"/images/create?{query}", upload=_pieces(export))
    async with aclosing(reports(api, answer)) as account:
        async for _ in account:
            pass
    await _remove_worker(api, snapshot_id)
    _require(api, await api.slow("POST", create, {**(deep.config or {}), "Image": tag(snapshot_id + FLAT)}))
    await _commit(api, worker, snapshot_id, {})


async def _pieces(body: Body) -> AsyncGenerator[bytes]:
    while chunks := await body.read():
        yield b"".join(chunks)


def _worker(snapshot_id: str) -> str:
    """A container that is never started."""
    return labels.WORKER + snapshot_id


async def _remove_worker(api: Api, snapshot_id: str) -> None:
    if (response := await api.slow("DELETE", f"/containers/{_worker(snapshot_id)}?v=1")).status != 404:
        _require(api, response)


async def _remove_steps(api: Api, snapshot_id: str) -> None:
    await _remove_worker(api, snapshot_id)
    for step in (DEEP, FLAT):
        await _untag(api, tag(snapshot_id + step))


async def _untag(api: Api, name: str) -> bool:
    image = await inspect_image(api, name)
    if not image or image.comment != COMMENT:
        return False
    response = await _delete(api, name)
    if response.status == 409:
        raise Conflict(f"a container was made from that snapshot ({response.message}); remove it first")
    _require(api, response)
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


async def _image(api: Api, name: str) -> Image:
    if not (image := await inspect_image(api, name)):
        raise HostFailed(f"the image {name} was removed while a snapshot was taken; try again")
    return image


def _require(api: Api, response: Response) -> None:
    if response.status >= 300:
        raise api.refusal(response)
