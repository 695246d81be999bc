"""Reads a namespace's pods: one, all, or as they change. It remembers what ended each."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
from msgspec import Struct, field

from runwatch.core.hosts.kubernetes.api import Api
from runwatch.core.hosts.kubernetes.names import Identity
from runwatch.core.hosts.kubernetes.pods import Pod
from runwatch.core.hosts.kubernetes.refusals import Refused, refusal

PAGE = 500
WATCH_SECONDS = 300
REST_SECONDS = 0.25
MOST_FATES = 2000
EXPIRED = 410


class _Position(Struct):
    version: str = field(default="", name="resourceVersion")
    rest: str = field(default="", name="continue")


class _Page(Struct):
    metadata: _Position
    items: list[Pod] | None = None


class _Event(Struct):
    type: str
    object: msgspec.Raw


class _Failure(Struct):
    code: int = 500


class Census:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._fates: dict[str, str] = {}

    def fate(self, uid: str) -> str | None:
        return self._fates.get(uid)

    async def named(self, name: str) -> Pod | None:
        pod = await self._api.get(f"{self._api.pods}/{name}", Pod)
        return self._noted(pod) if pod else None

    async def identified(self, identity: Identity) -> Pod | None:
        pod = await self.named(identity.pod)
        if pod and pod.metadata.uid == identity.uid:
            return pod if identity.container in pod.images else None
        self._remember(identity.uid, self.fate(identity.uid) or "its pod was deleted")
        return None

    async def all(self) -> tuple[dict[str, Pod], str]:
        """By name, with the version from which to watch."""
        pods, rest = dict[str, Pod](), ""
        while True:
            page = await self._api.request(
                "GET", self._api.pods, _Page, [("limit", PAGE), ("continue", rest)]
            )
            pods |= {pod.metadata.name: self._noted(pod) for pod in page.items or ()}
            if not (rest := page.metadata.rest):
                return pods, page.metadata.version

    async def changes(self) -> AsyncGenerator[list[Pod]]:
        while True:
            try:
                pods, version = await self.all()
                yield list(pods.values())
                while True:
                    async with aclosing(self._watch(version)) as batches:
                        async for batch in batches:
                            for kind, pod in batch:
                                version = pod.metadata.resource_version
                                if kind == "DELETED":
                                    pods.pop(self._noted(pod).metadata.name, None)
                                elif kind != "BOOKMARK":
                                    pods[pod.metadata.name] = self._noted(pod)
                            yield list(pods.values())
                            await asyncio.sleep(REST_SECONDS)
                    await asyncio.sleep(REST_SECONDS)
            except Refused as refused:  # the server has forgotten that version, so it starts from a new list
                if refused.status != EXPIRED:
                    raise
                await asyncio.sleep(REST_SECONDS)

    async def _watch(self, version: str) -> AsyncGenerator[list[tuple[str, Pod]]]:
        api, rest = self._api, b""
        query = {
            "watch": 1,
            "allowWatchBookmarks": 1,
            "resourceVersion": version,
            "timeoutSeconds": WATCH_SECONDS,
        }
        async with api.stream(api.pods, list(query.items())) as read:
            while data := await read():
                *lines, rest = (rest + data).split(b"\n")
                events = [api.decode(line, _Event) for line in lines if line]
                if failure := next((event.object for event in events if event.type == "ERROR"), None):
                    raise refusal(api.host, api.decode(failure, _Failure).code, bytes(failure))
                if events:
                    yield [(event.type, api.decode(event.object, Pod)) for event in events]

    def _noted(self, pod: Pod) -> Pod:
        if fate := pod.fate():
            self._remember(pod.metadata.uid, fate)
        return pod

    def _remember(self, uid: str, fate: str) -> None:
        self._fates[uid] = fate
        if len(self._fates) > MOST_FATES:
            del self._fates[next(iter(self._fates))]
