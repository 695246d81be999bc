"""An engine's images: looking one up, and pulling it."""

import base64
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct, field

from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.body import Body
from runwatch.core.hosts.docker.config import LoginFailed, login_for
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, NotFound
from runwatch.core.model.hosts import Ambient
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


class Report(Struct, rename="camel"):
    """A line of an engine's account of a pull or an import."""

    id: str = ""
    status: str = ""
    progress_detail: _Amounts | None = None
    error_detail: _Failure | None = None
    error: str = ""  # deprecated since API 1.48

    @property
    def failure(self) -> str:
        return self.error or (self.error_detail.message if self.error_detail else "")


class Refused(HostFailed):
    """In the engine's own words."""


async def inspect_image(api: Api, reference: str) -> Image | None:
    response = await api.request("GET", f"/images/{quote(reference, safe='/:@')}/json")
    return None if response.status in (400, 404) else api.decode(response, Image)


async def pull(
    api: Api, host: str, reference: str, ambient: Ambient, on_pull: Callable[[PullProgress], None]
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
        async with aclosing(reports(api, answer)) as account:
            async for report in account:
                if report.status == "Downloading" and report.progress_detail:
                    layers[report.id] = report.progress_detail
                elif report.status == "Download complete" and report.id in layers:
                    layers[report.id] = _Amounts(layers[report.id].total, layers[report.id].total)
                done = sum(layer.current for layer in layers.values())
                on_pull(PullProgress(reference, done, sum(layer.total for layer in layers.values())))
    except Refused as error:
        raise NotFound(
            f"the image '{reference}' is not on '{host}', and could not be pulled ({error}); {advice}",
            field="image",
        ) from None


async def reports(api: Api, answer: Body | Response) -> AsyncGenerator[Report]:
    """Raises Refused, whether the engine said no at once or part of the way."""
    if isinstance(answer, Response):
        raise Refused(answer.message)
    rest = b""
    with closing(answer):
        while chunks := await answer.read():
            *lines, rest = b"".join([rest, *chunks]).split(b"\n")
            for line in filter(bytes.strip, lines):
                if (report := api.decode(Response(200, {}, line), Report)).failure:
                    raise Refused(one_line(report.failure))
                yield report
