"""Learns which engine or namespace each endpoint leads to, so that two addresses of one are known as one.

A host's read-only and runner settings belong to its engine, so they must hold under every name for it.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runwatch.core.disk import write_private
from runwatch.core.hosts.base import EngineIdentity, Host
from runwatch.core.hosts.endpoints import same_address, same_server
from runwatch.core.model.errors import HostFailed, StorageFailed
from runwatch.core.model.hosts import Endpoint
from runwatch.core.paths import Paths

FRESH_SECONDS = 30  # an older identity is checked again, as the address may lead elsewhere by now
WARM_SECONDS = 10  # for a host that was used this recently, the check runs in the background

logger = logging.getLogger(__name__)


@dataclass
class _Contact:
    """When this supervisor last used an endpoint, asked for its identity, and got a different answer."""

    used_at: float = -math.inf
    asked_at: float = -math.inf
    changed_at: float = -math.inf
    failure: HostFailed | None = None
    task: asyncio.Task[None] | None = None


class EngineIdentities:
    """The last known identity of each endpoint.

    They are saved in engines.json, since a read-only host may be unreachable when its identity is needed.
    """

    def __init__(self, paths: Paths, on_change: Callable[[], None]) -> None:
        self._paths, self._file, self._on_change = paths, paths.state_dir / "engines.json", on_change
        self._known = _load(self._file)
        self._contacts: dict[Endpoint, _Contact] = {}
        self._saving = asyncio.Lock()

    def knows(self, endpoint: Endpoint) -> bool:
        """Return whether an endpoint has ever been identified."""
        return endpoint in self._known

    def same(self, one: Endpoint, other: Endpoint) -> bool:
        """Return whether two endpoints lead to one engine, by their addresses or their known identities."""
        first, second = self._known.get(one), self._known.get(other)
        return same_address(one, other) or bool(first and second and first.matches(second))

    def share_machine(self, one: Endpoint, other: Endpoint) -> bool:
        """Return whether two endpoints lead to one SSH server, whichever of its engines they name."""
        first, second = self._known.get(one), self._known.get(other)
        return same_server(one, other) or bool(first and second and first.hints & second.hints)

    async def prepare(self, host: Host, others: Sequence[Host]) -> None:
        """Learn what `same` needs in order to compare a host with some others.

        Raises HostFailed if the host has never been identified, and does not answer now.
        """
        own, now = self._contact_of(host), time.monotonic()
        warm, own.used_at = now - own.used_at < WARM_SECONDS, now
        known = self.knows(host.endpoint)
        if (task := self._start_asking(host, now - FRESH_SECONDS if known else now)) and not (known and warm):
            await asyncio.wait([task])
        if own.failure and not self.knows(host.endpoint):
            raise own.failure
        if any(self.same(host.endpoint, other.endpoint) for other in others) and not self._lacks_id(host):
            return
        awaited = []
        for other in others:
            # A host with a sure identity is asked again only if this host's engine has changed since,
            # because its engine may have changed too.
            unknown = not self.knows(other.endpoint)
            failure = self._contact_of(other).failure
            doubtful = unknown or failure or self._lacks_id(host) or self._lacks_id(other)
            since = max(own.changed_at, now - FRESH_SECONDS if doubtful else -math.inf)
            task = self._start_asking(other, since)
            if task and not failure and (unknown or not warm):
                awaited.append(task)
        if awaited:
            await asyncio.wait(awaited)

    async def refresh(self, host: Host, seconds: float) -> None:
        """Ask a host for its identity, and wait up to `seconds`. A later answer is still recorded."""
        if task := self._start_asking(host, math.inf):
            await asyncio.wait([task], timeout=seconds)

    async def learn(self, host: Host) -> None:
        """Ask a host for its identity, and save it. If the host does not answer, the old one stays."""
        contact, endpoint = self._contact_of(host), host.endpoint
        try:
            found, contact.failure = await host.identify(), None
        except HostFailed as error:
            contact.failure, contact.asked_at = error, time.monotonic()
            return
        contact.asked_at, before = time.monotonic(), self._known.get(endpoint)
        if before and found == EngineIdentity():
            return
        if before and before.matches(found):
            # Keep the hints shared with other endpoints: the pod that showed them to match may be gone.
            elsewhere = {hint for key, one in self._known.items() if key != endpoint for hint in one.hints}
            found = replace(found, hints=found.hints | (before.hints & elsewhere))
        else:
            contact.changed_at = contact.asked_at
        if found != before:
            self._known[endpoint] = found
            self._on_change()
            await self._save()

    async def close(self) -> None:
        tasks = [contact.task for contact in self._contacts.values() if contact.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _contact_of(self, host: Host) -> _Contact:
        return self._contacts.setdefault(host.endpoint, _Contact())

    def _lacks_id(self, host: Host) -> bool:
        """Return whether a host is known only by hints, which change as pods come and go."""
        identity = self._known.get(host.endpoint)
        return bool(identity and identity.hints and not identity.id)

    def _start_asking(self, host: Host, since: float) -> asyncio.Task[None] | None:
        """Return the task that is identifying a host, starting one unless it was asked after `since`."""
        contact = self._contact_of(host)
        if not contact.task or contact.task.done():
            contact.task = asyncio.create_task(self.learn(host)) if contact.asked_at < since else None
        return contact.task

    async def _save(self) -> None:
        async with self._saving:
            if self._paths.is_replaced():
                return
            try:
                content = msgspec.json.encode(list(self._known.items()))
                await asyncio.to_thread(write_private, self._file, content)
            except StorageFailed as error:
                logger.warning("the next supervisor will have to identify the hosts again: %s", error)


def _load(file: Path) -> dict[Endpoint, EngineIdentity]:
    try:
        return dict(msgspec.json.decode(file.read_bytes(), type=list[tuple[Endpoint, EngineIdentity]]))
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        logger.warning("the hosts will be identified again, as %s can't be read: %s", file, error)
        return {}
