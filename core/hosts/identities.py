"""Learns which engine or namespace each endpoint leads to, so that two routes to one are known as one."""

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

FRESH_SECONDS = 30  # after which an address may have come to lead elsewhere
WARM_SECONDS = 10  # a host that was used so lately is asked again without waiting for its answer

logger = logging.getLogger(__name__)


@dataclass
class _Contact:
    """When this supervisor last used an endpoint, asked it who it is, and got a new answer."""

    used_at: float = -math.inf
    asked_at: float = -math.inf
    changed_at: float = -math.inf
    failure: HostFailed | None = None
    asking: asyncio.Task[None] | None = None


class EngineIdentities:
    """The identities are kept in a file, since a read-only host may be unreachable when one is needed."""

    def __init__(self, paths: Paths, on_change: Callable[[], None]) -> None:
        self._paths, self._file, self._on_change = paths, paths.state_dir / "engines.json", on_change
        self._known = _load(self._file)
        self._contacts: dict[Endpoint, _Contact] = {}
        self._saving = asyncio.Lock()

    def knows(self, endpoint: Endpoint) -> bool:
        return endpoint in self._known

    def same(self, one: Endpoint, other: Endpoint) -> bool:
        """Say whether both lead to one engine, by their addresses or by what was last learnt."""
        first, second = self._known.get(one), self._known.get(other)
        return same_address(one, other) or bool(first and second and first.matches(second))

    def share_machine(self, one: Endpoint, other: Endpoint) -> bool:
        """Say whether both lead to one SSH server, whichever of its engines they name."""
        first, second = self._known.get(one), self._known.get(other)
        return same_server(one, other) or bool(first and second and first.hints & second.hints)

    async def prepare(self, host: Host, others: Sequence[Host]) -> None:
        """Learn what `same` needs to compare a host with others. Raises HostFailed if it can't be known."""
        own, now = self._contact(host), time.monotonic()
        warm, own.used_at = now - own.used_at < WARM_SECONDS, now
        known = self.knows(host.endpoint)
        if (asking := self._ask(host, now - FRESH_SECONDS if known else now)) and not (known and warm):
            await asyncio.wait([asking])
        if own.failure and not self.knows(host.endpoint):
            raise own.failure
        if any(self.same(host.endpoint, other.endpoint) for other in others) and not self._is_vague(host):
            return
        awaited = []
        for other in others:
            # A known one is left alone, unless this host has a new engine, which may be that one's too.
            unknown = not self.knows(other.endpoint)
            failure = self._contact(other).failure
            doubtful = unknown or failure or self._is_vague(host) or self._is_vague(other)
            since = max(own.changed_at, now - FRESH_SECONDS if doubtful else -math.inf)
            asking = self._ask(other, since)
            if asking and not failure and (unknown or not warm):
                awaited.append(asking)
        if awaited:
            await asyncio.wait(awaited)

    async def refresh(self, host: Host, seconds: float) -> None:
        """Ask a host who it is, and wait at most so long. A later answer still counts."""
        if asking := self._ask(host, math.inf):
            await asyncio.wait([asking], timeout=seconds)

    async def learn(self, host: Host) -> None:
        """Ask a host who it is. If it does not answer, what was known stays."""
        contact, endpoint = self._contact(host), host.endpoint
        try:
            found, contact.failure = await host.identify(), None
        except HostFailed as error:
            contact.failure, contact.asked_at = error, time.monotonic()
            return
        contact.asked_at, before = time.monotonic(), self._known.get(endpoint)
        if before and found == EngineIdentity():
            return
        if before and before.matches(found):
            # A pod that once showed two names to be one may be gone by now.
            elsewhere = {hint for key, one in self._known.items() if key != endpoint for hint in one.hints}
            found = replace(found, hints=found.hints | (before.hints & elsewhere))
        else:
            contact.changed_at = contact.asked_at
        if found != before:
            self._known[endpoint] = found
            self._on_change()
            await self._save()

    async def close(self) -> None:
        tasks = [contact.asking for contact in self._contacts.values() if contact.asking]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _contact(self, host: Host) -> _Contact:
        return self._contacts.setdefault(host.endpoint, _Contact())

    def _is_vague(self, host: Host) -> bool:
        identity = self._known.get(host.endpoint)
        return bool(identity and identity.hints and not identity.id)

    def _ask(self, host: Host, since: float) -> asyncio.Task[None] | None:
        """Return the task that is asking a host, and start one unless it has been asked since that time."""
        contact = self._contact(host)
        if not contact.asking or contact.asking.done():
            contact.asking = asyncio.create_task(self.learn(host)) if contact.asked_at < since else None
        return contact.asking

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
