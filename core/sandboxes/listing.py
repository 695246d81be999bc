"""All live sandboxes: this supervisor's own, and those that its hosts show for other machines."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from runwatch.core.access import Caller, record_if_possible
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.endpoints import same_address
from runwatch.core.model.errors import HostFailed, NotAllowed, RunwatchError
from runwatch.core.model.hosts import HostListing, HostState, Target
from runwatch.core.model.sandboxes import Sandbox, SandboxList, SandboxState
from runwatch.core.sandboxes import deadline
from runwatch.core.sandboxes.lifecycle import KEPT_FOR, look, state_of
from runwatch.core.sandboxes.live import LiveSandbox
from runwatch.core.sandboxes.lookup import reach_of, recalled
from runwatch.core.sandboxes.manager import SandboxManager

PATIENCE_SECONDS = 5
REFRESH_SECONDS = 30  # another machine's extension raises no event
REST_SECONDS = 0.1


class SandboxLister:
    def __init__(self, manager: SandboxManager, caller: Caller) -> None:
        self._manager, self._caller, self._reach = manager, caller, reach_of(manager, caller)
        self._foreign: dict[
            str, dict[str, tuple[float, Sandbox]]
        ] = {}  # by host and id, with when it was read
        self._unreached: dict[str, str] = {}

    async def once(self, host_name: str | None) -> SandboxList:
        hosts = await self._reach.visible() if host_name is None else [await self._reach.get(host_name)]
        absent = [kept for kept in self._own() if kept.host.absence()]  # as while the engine is stopped
        await asyncio.gather(*map(self._ask, hosts), *map(look, absent))
        return SandboxList(self._all(None if host_name is None else hosts[0]), self._unreached)

    async def changes(self) -> AsyncGenerator[list[Sandbox]]:
        changed, sent = asyncio.Event(), None
        following = asyncio.create_task(self._follow_hosts())
        following.add_done_callback(lambda _: changed.set())
        try:
            with self._manager.watching(changed.set):
                while not following.done():
                    changed.clear()
                    sandboxes = self._all(None)
                    if (timeless := [replace(one, age_ms=0, time_left_ms=0) for one in sandboxes]) != sent:
                        sent = timeless
                        yield sandboxes
                    await asyncio.sleep(REST_SECONDS)
                    await changed.wait()
            following.result()
        finally:
            following.cancel()
            await asyncio.wait([following])

    def _own(self) -> list[LiveSandbox]:
        return [kept for kept in self._manager.live.values() if self._caller.sees(kept.sandbox)]

    def _all(self, host: Host | None) -> list[Sandbox]:
        own = self._own()
        found = {id: sandbox for known in self._foreign.values() for id, (_, sandbox) in known.items()}
        found |= {
            kept.id: replace(kept.sandbox, reason=kept.obstacle.message) if kept.obstacle else kept.sandbox
            for kept in own
            if not kept.state.gone and (not host or same_address(kept.internals.endpoint, host.endpoint))
        }
        return sorted(map(self._manager.current, found.values()), key=lambda sandbox: sandbox.created_at)

    async def _ask(self, host: Host) -> None:
        try:
            async with (
                asyncio.timeout(PATIENCE_SECONDS),
                aclosing(self._reach.listings(host.name)) as answers,
            ):
                listing = await anext(answers)
        except TimeoutError:
            problem = f"'{host.name}' gave no answer in {PATIENCE_SECONDS} s; see `runwatch host check`"
            listing = HostListing(replace(host.describe(), state=HostState.DOWN, problem=problem), [])
        await self._take_in(host, listing)

    async def _follow_hosts(self) -> None:
        async def keep_fresh(listing: HostListing) -> None:
            while True:
                if listing.host.state is HostState.ABSENT:
                    self._foreign.pop(listing.host.name, None)
                with suppress(RunwatchError):  # the host has been removed
                    await self._take_in(await self._reach.get(listing.host.name), listing)
                self._manager.notify()
                await asyncio.sleep(REFRESH_SECONDS)

        tasks: dict[str, asyncio.Task[None]] = {}
        async with (
            aclosing(self._reach.watch()) as listings,
            asyncio.TaskGroup() as group,
        ):
            async for listing in listings:
                if earlier := tasks.get(listing.host.name):
                    earlier.cancel()
                tasks[listing.host.name] = group.create_task(keep_fresh(listing))

    async def _take_in(self, host: Host, listing: HostListing) -> None:
        shown = {target.sandbox: target for target in listing.targets if target.sandbox}
        own = [kept for kept in self._own() if same_address(kept.internals.endpoint, host.endpoint)]
        if listing.host.problem and listing.host.state is not HostState.UP:
            self._unreached[host.name] = listing.host.problem
            for kept in own:
                if kept.internals.target_id:
                    kept.show(state=SandboxState.UNREACHABLE, reason=listing.host.problem)
        elif listing.host.state is HostState.UP:
            odd = [
                kept for kept in own if kept.id not in shown or state_of(shown[kept.id].state) != kept.state
            ]
            await asyncio.gather(*(_look_again(kept, kept.id in shown) for kept in odd))
        others = [target for id, target in shown.items() if id not in self._manager.live]
        read = await asyncio.gather(*(self._read(host, target) for target in others))
        self._foreign[host.name] = {entry[1].id: entry for entry in read if entry}

    async def _read(self, host: Host, target: Target) -> tuple[float, Sandbox] | None:
        known = self._foreign.get(host.name, {}).get(target.sandbox or "")
        if (
            known
            and known[0] > time.monotonic() - REFRESH_SECONDS
            and known[1].state == state_of(target.state)
        ):
            return known
        try:
            sandbox = await recalled(host, target)
            if sandbox and await self._clear_if_abandoned(host, sandbox):
                return None
        except HostFailed:
            return known
        return (
            (time.monotonic(), await _with_true_times(self._manager, host, target.id, sandbox))
            if sandbox
            else None
        )

    async def _clear_if_abandoned(self, host: Host, sandbox: Sandbox) -> bool:
        """Removes one that has stopped for good, a day after the machine that made it should have."""
        if sandbox.state is not SandboxState.STOPPED or sandbox.max_expires_at + KEPT_FOR > datetime.now(UTC):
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


async def _look_again(kept: LiveSandbox, shown: bool) -> None:
    """One that is gone is not listed for the moment that it takes to note that, whoever saw it first."""
    if not (kept.internals.end_state and shown):
        await look(kept)
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await kept.until(lambda: not kept.internals.end_state or kept.settled)


async def _with_true_times(manager: SandboxManager, host: Host, target_id: str, sandbox: Sandbox) -> Sandbox:
    """Labels hold only the first deadline."""
    if sandbox.state is SandboxState.RUNNING:
        with suppress(RunwatchError):
            await manager.hosts.require_writable(host)
            return (await deadline.ask(manager.pool, host, target_id)).applied(sandbox)
    return sandbox
