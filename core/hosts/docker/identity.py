"""Asks an engine what tells it from every other."""

from http import HTTPStatus

from msgspec import Struct

from runwatch.core.hosts.base import EngineIdentity
from runwatch.core.hosts.docker.api import Api


class _Info(Struct):
    ID: str = ""
    Name: str = ""  # of its machine
    DockerRootDir: str = ""


async def identify_engine(api: Api) -> EngineIdentity:
    response = await api.request("GET", "/info")
    if HTTPStatus.BAD_REQUEST <= response.status < HTTPStatus.INTERNAL_SERVER_ERROR:
        return EngineIdentity()  # a proxy or an authorization plug-in withholds it
    info = api.decode(response, _Info)
    # Podman makes up an id for each answer. Docker's is shared by machines that were cloned from one image,
    # and before Docker 23 by the engines of one machine.
    parts = ("podman" if api.podman else info.ID, info.Name, info.DockerRootDir)
    return EngineIdentity(" ".join(parts) if parts[0] else None)
