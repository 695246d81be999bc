"""An engine's containers, kept up to date from its events."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import closing, suppress
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.body import Body
from runwatch.core.hosts.docker.containers import Listed
from runwatch.core.hosts.docker.http import Response
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.hosts import Target

# Not those of execs, which every run causes. `died` and `remove` are Podman's words.
ACTIONS = "create start restart pause unpause die died stop rename health_status destroy remove"
GATHER_SECONDS, REST_SECONDS = 0.05, 0.2
# The engine announces some changes just before its list shows them.
SECOND_LOOK_SECONDS = 1
MOST_BY_ID = 50
AGE = re.compile(r" (Less than a|About an?|\d+) (second|minute|hour|day|week|month|year)s?( ago)?")


class _Actor(Struct):
    ID: str = ""


class _Event(Struct):
    Actor: _Actor


async def list_targets(api: Api, host: str, only: str = "") -> list[Target]:
    # One request and no inspections, so a container that vanishes meanwhile breaks nothing.
    listed = api.decode(await api.request("GET", f"/containers/json?all=1&{only}"), list[Listed])
    return [target for container in listed if (target := container.target(host))]


async def watch_targets(api: Api, host: str) -> AsyncGenerator[list[Target]]:
    body = await api.stream(f"/events?{filters(type=['container'], event=ACTIONS.split())}")
    if isinstance(body, Response):
        raise api.refusal(body)
    with closing(body):
        events, known = _Events(api, host, body), dict[str, Target]()
        changed: set[str] = set()
        stale: set[str] | None = None  # all of them
        while True:
            fresh = await list_targets(api, host, filters(id=sorted(stale)) if stale else "")
            known = {id: target for id, target in known.items() if stale and id not in stale}
            known |= {target.id: replace(target, status=AGE.sub("", target.status)) for target in fresh}
            yield sorted(known.values(), key=lambda target: target.name)
            await asyncio.sleep(REST_SECONDS)
            earlier, changed = changed, await events.changed(SECOND_LOOK_SECONDS if changed else None)
            await asyncio.sleep(GATHER_SECONDS)
            changed |= await events.changed(0)
            stale = earlier | changed if len(earlier | changed) <= MOST_BY_ID else None


class _Events:
    def __init__(self, api: Api, host: str, body: Body) -> None:
        self._api, self._host, self._body = api, host, body
        self._rest = b""

    async def changed(self, patience: float | None) -> set[str]:
        """The ids in the events that have come, or in the next to come."""
        ids: set[str] = set()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not ids:
                    if not (chunks := await self._body.read()):
                        raise HostUnreachable(f"the engine of '{self._host}' has stopped; start it again")
                    *lines, self._rest = b"".join([self._rest, *chunks]).split(b"\n")
                    events = (self._api.decode(Response(200, {}, line), _Event) for line in lines if line)
                    ids = {event.Actor.ID for event in events}
        return ids


def filters(**wanted: object) -> str:
    return f"filters={quote(msgspec.json.encode(wanted))}"
