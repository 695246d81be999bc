"""An engine's containers, kept up to date from its events."""

import asyncio
import math
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import closing, suppress
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.hosts.docker.api import BUSY_SECONDS, Api
from runwatch.core.hosts.docker.body import Body
from runwatch.core.hosts.docker.containers import Listed
from runwatch.core.hosts.docker.http import Response
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.hosts import Target, TargetState
from runwatch.core.tasks import background_tasks

# Not those of execs, which every run causes. `died` and `remove` are Podman's words.
ACTIONS = "create start restart pause unpause die died stop rename health_status destroy remove"
GATHER_SECONDS, REST_SECONDS = 0.05, 0.2
# The engine announces some changes just before its list shows them.
SECOND_LOOK_SECONDS = 1
MOST_BY_ID = 50
RECENT_SECONDS = 8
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
    with closing(body := await _subscribe(api)):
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


class RecentTargets:
    """Remembers running targets that were looked up lately, for as long as the engine reports no change.

    That spares a distant host's next command a round trip.
    """

    def __init__(self, api: Api, host: str, look_up: Callable[[str], Awaitable[Target | None]]) -> None:
        self._api, self._host, self._look_up = api, host, look_up
        self._known: dict[str, Target] = {}
        self._changed_at: dict[str, float] = {}
        self._used_at = 0.0
        self._listening_since: float | None = None
        self._listener: asyncio.Task[None] | None = None

    async def find(self, name: str) -> Target | None:
        self._used_at = time.monotonic()
        if name in self._known:
            return self._known[name]
        target = await self._ask(name)
        # Podman's events come late, so they prove nothing.
        if target and not self._api.podman and (not self._listener or self._listener.done()):
            self._listener = asyncio.create_task(self._listen(name))
        return target

    async def close(self) -> None:
        if self._listener and self._listener.cancel():
            await asyncio.wait([self._listener])

    async def _ask(self, name: str) -> Target | None:
        since, asked_at = self._listening_since, time.monotonic()
        target = await self._look_up(name)
        if target and target.state is TargetState.RUNNING and since and since == self._listening_since:
            settled = self._changed_at.get(target.id, -math.inf) < asked_at - SECOND_LOOK_SECONDS
            self._known |= {name: target} if settled else {}
        return target

    async def _listen(self, name: str) -> None:
        try:
            with suppress(HostFailed), closing(body := await _subscribe(self._api)):
                events, self._listening_since = _Events(self._api, self._host, body), time.monotonic()
                async with background_tasks(self._ask(name)):
                    while (left := self._used_at + RECENT_SECONDS - time.monotonic()) > 0:
                        changed, now = await events.changed(left), time.monotonic()
                        self._known = {key: one for key, one in self._known.items() if one.id not in changed}
                        recent = {
                            id: at for id, at in self._changed_at.items() if now - at < BUSY_SECONDS * 2
                        }
                        self._changed_at = recent | dict.fromkeys(changed, now)
        finally:
            self._known, self._changed_at, self._listening_since = {}, {}, None


async def _subscribe(api: Api) -> Body:
    body = await api.stream(f"/events?{filters(type=['container'], event=ACTIONS.split())}")
    if isinstance(body, Response):
        raise api.refusal(body)
    return body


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
