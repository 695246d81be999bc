"""Samples the CPU and memory use of targets.

The load on a host is capped, however many targets it has and however many clients are watching.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import NamedTuple

from runwatch.core.hosts.base import Host, UsageSample
from runwatch.core.model.errors import HostFailed, InvalidSettings
from runwatch.core.model.hosts import Capability, Usage

SAMPLE_SECONDS = 3
SECOND_SAMPLE_SECONDS = 1  # a CPU share takes two samples, so the second comes sooner
# Docker before 23 takes up to a second over each sample, and runs need their share of its requests.
MAX_CONCURRENT_SAMPLES = 8
MIN_SECONDS_PER_SAMPLE = 0.4  # so at most 20 a second on a host
FORGET_SECONDS = 180
GATHER_SECONDS = 0.2  # readings that arrive this close together go into one report


class UsageMonitor:
    """Reports the usage of targets across hosts, with one meter for each host."""

    def __init__(self) -> None:
        self._meters: dict[Host, _Meter] = {}

    async def watch(
        self, targets: tuple[str, ...], hosts: Callable[[], Awaitable[list[Host]]]
    ) -> AsyncGenerator[dict[str, Usage]]:
        """Yield the usage of each HOST/NAME in `targets`, every few seconds.

        No host waits for another. Targets on a host that is unknown, or that has no figures, are left out.
        """

        async def metered() -> list[Host]:
            return [host for host in await hosts() if Capability.USAGE in host.capabilities]

        current = await metered()
        while True:
            async with aclosing(self._reports(targets, began_with := current)) as reports:
                while current == began_with:
                    yield await anext(reports)
                    with suppress(InvalidSettings):  # it is reported to whoever uses a host
                        current = await metered()

    async def _reports(self, targets: tuple[str, ...], hosts: list[Host]) -> AsyncGenerator[dict[str, Usage]]:
        """Yield reports for a fixed set of hosts. `watch` starts this again when the hosts change."""
        wanted: dict[_Meter, dict[str, str]] = {}
        for host in hosts:
            prefix = f"{host.name}/"
            names = {
                one.removeprefix(prefix): one for one in targets if one.startswith(prefix) and one != prefix
            }
            if names:
                wanted[self._meters.setdefault(host, _Meter(host))] = names
        progress = asyncio.Event()
        tasks = [asyncio.create_task(meter.keep_fresh([*names], progress)) for meter, names in wanted.items()]
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(SAMPLE_SECONDS if tasks else GATHER_SECONDS):
                        await progress.wait()
                await asyncio.sleep(GATHER_SECONDS)
                progress.clear()
                for task in tasks:
                    if task.done():
                        task.result()
                yield {
                    target: reading.usage
                    for meter, names in wanted.items()
                    for name, target in names.items()
                    if (reading := meter.readings.get(name)) and reading.usage
                }
                await asyncio.sleep(SECOND_SAMPLE_SECONDS if tasks else SAMPLE_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


class _Reading(NamedTuple):
    """A target's latest sample, and the usage that follows from it."""

    at: float
    sample: UsageSample | None  # None where the target is not running
    usage: Usage | None

    @property
    def due(self) -> float:
        """Return when the next sample should be taken."""
        unfinished = self.usage and self.usage.cpu_percent is None
        return self.at + (SECOND_SAMPLE_SECONDS if unfinished else SAMPLE_SECONDS)


class _Meter:
    """The latest readings of one host's targets, shared by everyone who watches them."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_SAMPLES)
        self._in_progress: set[str] = set()
        self.readings: dict[str, _Reading] = {}

    async def keep_fresh(self, names: list[str], progress: asyncio.Event) -> None:
        """Sample these targets as they fall due, until cancelled, and set `progress` after each."""

        async def work() -> None:
            while name := next(waiting, None):
                await self._read(name)
                progress.set()

        while True:
            now = time.monotonic()
            self.readings = {
                name: one for name, one in self.readings.items() if now - one.at < FORGET_SECONDS
            }
            waiting = iter(sorted(names, key=self._due))
            async with asyncio.TaskGroup() as group:
                for _ in range(min(MAX_CONCURRENT_SAMPLES, len(names))):
                    group.create_task(work())
            await asyncio.sleep(max(min(map(self._due, names)) - time.monotonic(), MIN_SECONDS_PER_SAMPLE))

    def _due(self, name: str) -> float:
        return self.readings[name].due if name in self.readings else 0

    async def _read(self, name: str) -> None:
        """Sample one target, unless its reading is recent or another watcher is taking one."""
        if name in self._in_progress or self._due(name) > time.monotonic() + MIN_SECONDS_PER_SAMPLE:
            return
        self._in_progress.add(name)
        try:
            async with self._slots:
                began, sample = time.monotonic(), None
                with suppress(HostFailed):  # the target then has no figures; the host's listing says why
                    sample = await self._host.sample(name)
                earlier = self.readings.get(name)
                self.readings[name] = _Reading(began, sample, _usage(earlier, sample) if sample else None)
                await asyncio.sleep(began + MIN_SECONDS_PER_SAMPLE - time.monotonic())
        finally:
            self._in_progress.discard(name)


def _usage(earlier: _Reading | None, now: UsageSample) -> Usage:
    """Return a target's usage. It has no CPU share unless there is an earlier sample to compare with."""
    percent = None
    if earlier and (then := earlier.sample) and then.target_id == now.target_id:
        used, elapsed = now.cpu_ns - then.cpu_ns, now.clock_ns - then.clock_ns
        if used >= 0 and elapsed > 0:  # a restart resets the counters
            percent = round(100 * used / elapsed, 1)
    return Usage(percent, now.memory_bytes, now.memory_limit)
