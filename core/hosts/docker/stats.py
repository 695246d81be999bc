"""A container's CPU and memory use, as `docker stats` counts it, and whether an engine can measure that."""

import asyncio
from datetime import datetime

from msgspec import Struct, field

from runwatch.core.hosts.base import UsageSample
from runwatch.core.hosts.docker.api import Api

NO_CGROUPS = "a rootless Podman on cgroups v1 can't limit or measure CPU and memory; use cgroups v2"


class _CpuUsage(Struct):
    total_usage: int = 0
    percpu_usage: list[int] | None = None


class _Cpu(Struct):
    cpu_usage: _CpuUsage = field(default_factory=_CpuUsage)
    system_cpu_usage: int = 0  # of all cores together
    online_cpus: int = 0


class _MemoryDetail(Struct):
    total_inactive_file: int | None = None  # cgroup v1
    inactive_file: int = 0


class _Memory(Struct):
    usage: int = 0
    limit: int = 0
    stats: _MemoryDetail | None = None


class Stats(Struct):
    """Docker's reading of one container."""

    id: str = ""  # a current Docker leaves it out of a single reading
    cpu_stats: _Cpu = field(default_factory=_Cpu)
    memory_stats: _Memory = field(default_factory=_Memory)

    def sample(self) -> UsageSample | None:
        """Return the counters, or None for a stopped container, for which Docker reports zeros."""
        cpu, memory = self.cpu_stats, self.memory_stats
        if not cpu.system_cpu_usage:
            return None
        cores = cpu.online_cpus or len(cpu.cpu_usage.percpu_usage or ()) or 1
        cache = memory.stats or _MemoryDetail()
        inactive = cache.inactive_file if cache.total_inactive_file is None else cache.total_inactive_file
        return UsageSample(
            target_id=self.id,
            cpu_ns=cpu.cpu_usage.total_usage,
            clock_ns=cpu.system_cpu_usage // cores,
            memory_bytes=memory.usage - inactive if inactive < memory.usage else memory.usage,
            memory_limit=memory.limit or None,
        )


class PodmanStats(Struct):
    """Podman's reading of one container.

    Its `system_cpu_usage` counts only the time that the machine was busy, so the time of the reading serves
    as the clock.
    """

    read: datetime | None = None  # Podman 5 answers for a stopped container with an error, and status 200
    id: str = ""
    old_id: str = field(default="", name="Id")
    cpu_stats: _Cpu = field(default_factory=_Cpu)
    memory_stats: _Memory = field(default_factory=_Memory)

    def sample(self) -> UsageSample | None:
        """Return the counters, or None for a stopped container."""
        if not (self.read and self.memory_stats.usage):
            return None
        return UsageSample(
            target_id=self.id or self.old_id,
            cpu_ns=self.cpu_stats.cpu_usage.total_usage,
            clock_ns=round(self.read.timestamp() * 1e9),
            memory_bytes=self.memory_stats.usage,
            memory_limit=self.memory_stats.limit or None,
        )


class _Info(Struct, rename="pascal"):
    rootless: bool = False
    cgroup_version: str = ""


class Cgroups:
    """Finds out whether an engine gives containers their own control groups.

    A Podman that does not still accepts limits and reports figures, which then mean nothing.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._asking = asyncio.Lock()  # so that it is asked once: Podman takes most of a second
        self.lacking: bool | None = None  # None until the engine has been asked

    async def are_lacking(self) -> bool:
        """Return whether containers get no control groups. Only the first call asks the engine."""
        await self._api.version()
        async with self._asking:
            if self._api.podman and self.lacking is None:
                info = self._api.decode(await self._api.request("GET", "/info"), _Info)
                self.lacking = info.rootless and info.cgroup_version == "1"
        return bool(self.lacking)
