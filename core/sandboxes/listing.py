"""Lists sandboxes: this supervisor's own, and those that other machines created on its hosts."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.access import Caller, record_if_possible
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.endpoints import same_address
from runwatch.core.model.errors import HostFailed, NotAllowed, RunwatchError
from runwatch.core.model.hosts import HostListing, HostState, Target
from runwatch.core.model.sandboxes import Sandbox, SandboxList, SandboxState
from runwatch.core.sandboxes.deadline import query_deadline
from runwatch.core.sandboxes.lifecycle import RESCUE_LIFETIME
from runwatch.core.sandboxes.live import LiveSandbox, state_of
from runwatch.core.sandboxes.lookup import read_foreign, scope_for
from runwatch.core.sandboxes.manager import SandboxManager

ANSWER_SECONDS = 5
REFRESH_SECONDS = 30  # an extension by another machine raises no event, so it is polled for
THROTTLE_SECONDS = 0.1


class _Foreign(NamedTuple):
    """The record of a sandbox that another machine created."""

    read_at: float
    sandbox: Sandbox


class SandboxLister:
    """Lists the sandboxes that one caller may see, for one request."""

    def __init__(self, manager: SandboxManager, caller: Caller) -> None:
        self._manager, self._caller, self._scope = manager, caller, scope_for(manager, caller)
        self._foreign: dict[str, dict[str, _Foreign]] = {}  # by host and id
        self._unreached: dict[str, str] = {}

    async def list_once(self, host_name: str | None) -> SandboxList:
        """List the sandboxes on one host or on all, and name the hosts that could not be asked."""
        hosts = await self._scope.visible() if host_name is None else [await self._scope.get(host_name)]
        absent = [live for live in self._own() if live.host.absence()]  # their engine is stopped, say
        await asyncio.gather(*map(self._ask_host, hosts), *(live.refresh() for live in absent))
        return SandboxList(self._collect(None if host_name is None else hosts[0]), self._unreached)

    async def watch(self) -> AsyncGenerator[list[Sandbox]]:
        """Yield the list at once, and again whenever more than its clocks have changed."""
        changed, sent = asyncio.Event(), None
        following = asyncio.create_task(self._follow_hosts())
        following.add_done_callback(lambda _: changed.set())
        try:
            with self._manager.watching(changed.set):
                while not following.done():
                    changed.clear()
                    sandboxes = self._collect(None)
                    if (timeless := [replace(one, age_ms=0, time_left_ms=0) for one in sandboxes]) != sent:
                        sent = timeless
                        yield sandboxes
                    await asyncio.sleep(THROTTLE_SECONDS)
                    await changed.wait()
            following.result()
        finally:
            following.cancel()
            await asyncio.wait([following])

    def _own(self) -> list[LiveSandbox]:
        return [live for live in self._manager.live.values() if self._caller.sees(live.sandbox)]

    def _collect(self, host: Host | None) -> list[Sandbox]:
        """Return the sandboxes that are known so far, oldest first."""
        own = self._own()
        found = {id: sandbox for known in self._foreign.values() for id, (_, sandbox) in known.items()}
        found |= {
            live.id: replace(live.sandbox, reason=live.removal_error.message)
            if live.removal_error
            else live.sandbox
            for live in own
            if not live.state.gone and (not host or same_address(live.internals.endpoint, host.endpoint))
        }
        return sorted(map(self._manager.current, found.values()), key=lambda sandbox: sandbox.created_at)

    async def _ask_host(self, host: Host) -> None:
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                aclosing(self._scope.listings(host.name)) as answers,
            ):
                listing = await anext(answers)
        except TimeoutError:
            problem = f"'{host.name}' gave no answer in {ANSWER_SECONDS} s; see `runwatch host check`"
            listing = HostListing(replace(host.describe(), state=HostState.DOWN, problem=problem), [])
        await self._absorb(host, listing)

    async def _follow_hosts(self) -> None:
        """Absorb each host's listing when it changes, and at intervals, until cancelled."""

        async def keep_fresh(listing: HostListing) -> None:
            while True:
                if listing.host.state is HostState.ABSENT:
                    self._foreign.pop(listing.host.name, None)
                with suppress(RunwatchError):  # the host has been removed
                    await self._absorb(await self._scope.get(listing.host.name), listing)
                self._manager.notify()
                await asyncio.sleep(REFRESH_SECONDS)

        tasks: dict[str, asyncio.Task[None]] = {}
        async with (
            aclosing(self._scope.watch()) as listings,
            asyncio.TaskGroup() as group,
        ):
            async for listing in listings:
                if earlier := tasks.get(listing.host.name):
                    earlier.cancel()
                tasks[listing.host.name] = group.create_task(keep_fresh(listing))

    async def _absorb(self, host: Host, listing: HostListing) -> None:
        """Update this supervisor's sandboxes from a host's listing, and read the other machines' in it."""
        shown = {target.sandbox: target for target in listing.targets if target.sandbox}
        own = [live for live in self._own() if same_address(live.internals.endpoint, host.endpoint)]
        if listing.host.problem and listing.host.state is not HostState.UP:
            self._unreached[host.name] = listing.host.problem
            for live in own:
                if live.target_id:
                    live.show(state=SandboxState.UNREACHABLE, reason=listing.host.problem)
        elif listing.host.state is HostState.UP:
            changed = [
                live for live in own if live.id not in shown or state_of(shown[live.id].state) != live.state
            ]
            await asyncio.gather(*(_recheck(live, live.id in shown) for live in changed))
        others = [target for id, target in shown.items() if id not in self._manager.live]
        read = await asyncio.gather(*(self._read(host, target) for target in others))
        self._foreign[host.name] = {entry.sandbox.id: entry for entry in read if entry}

    async def _read(self, host: Host, target: Target) -> _Foreign | None:
        """Read the record of another machine's sandbox, unless a recent reading still fits."""
        known = self._foreign.get(host.name, {}).get(target.sandbox or "")
        is_recent = known and known.read_at > time.monotonic() - REFRESH_SECONDS
        if known and is_recent and known.sandbox.state == state_of(target.state):
            return known
        try:
            sandbox = await read_foreign(host, target)
            if not sandbox or await self._remove_if_abandoned(host, sandbox):
                return None
        except HostFailed:
            return known
        return _Foreign(
            time.monotonic(), await _with_current_deadline(self._manager, host, target.id, sandbox)
        )

    async def _remove_if_abandoned(self, host: Host, sandbox: Sandbox) -> bool:
        """Remove a stopped sandbox a day after the machine that made it should have.

        Return whether it did.
        """
        if (
            sandbox.state is not SandboxState.STOPPED
            or sandbox.max_expires_at + RESCUE_LIFETIME > datetime.now(UTC)
        ):
            return False
        try:
            await self._manager.hosts.require_writable(host)
        except NotAllowed:
            return False
        await host.sandboxes.remove(sandbox)
        detail = f"{sandbox.id}: its time was up, and the machine that made it had not removed it"
        event = Caller(via="supervisor").event("sandbox.end", "expired", target=sandbox.target, detail=detail)
        await record_if_possible(self._manager.database, event)
        return True


async def _recheck(live: LiveSandbox, shown: bool) -> None:
    """Refresh a sandbox whose host disagrees with its record.

    If it is gone, wait a moment for that to be stored, so that it is not listed as being removed.
    """
    if not (live.end_state and shown):
        await live.refresh()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await live.until(lambda: not live.end_state or live.settled)


async def _with_current_deadline(
    manager: SandboxManager, host: Host, target_id: str, sandbox: Sandbox
) -> Sandbox:
    """Ask a sandbox for its deadline if possible, since its labels hold only the first one."""
    if sandbox.state is SandboxState.RUNNING:
        with suppress(RunwatchError):
            await manager.hosts.require_writable(host)
            return (await query_deadline(manager.pool, host, target_id)).apply_to(sandbox)
    return sandbox
