"""Finds and ends a run's processes where it has no runner, or that has died or lacks the right."""

import asyncio
import hashlib
import os
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing

from runwatch.core.hosts.base import ProgramNotFound
from runwatch.core.hosts.scripts import script
from runwatch.core.model.output import Stream
from runwatch.core.runner import protocol
from runwatch.core.runner.boot import ROOT
from runwatch.core.runner.link import REPLY_SECONDS, ExecTarget
from runwatch.core.runner.protocol import Found, Kind, LinkBroken
from runwatch.core.runs.command import RUN_ID_VARIABLE
from runwatch.core.runs.context import RunContext
from runwatch.core.runs.live import process_identity

STOP = script(__package__, "stop.sh")
LOOK_SECONDS, KILL_SECONDS = 0.05, 10
MOST_ANSWER = 1 << 20
TERM, KILL, CONT = 15, 9, 18  # Linux's numbers, whatever this machine is


class Processes(ABC):
    def __init__(self, context: RunContext, *, as_root: bool = False) -> None:
        self._context, self._live = context, context.live
        self._user = ROOT if as_root else context.exec_target.user

    @property
    def _place(self) -> ExecTarget:
        return self._context.exec_target._replace(user=self._user)

    @abstractmethod
    async def command_alive(self) -> bool:
        """Asks after its main process where that is known, since a daemon that it left does not count."""

    @abstractmethod
    async def stop(self) -> str | None:
        """Sends TERM, and KILL after the grace. Returns who survived, or None if it found nobody."""


class _BySignals(Processes):
    @abstractmethod
    async def _signal(self, number: int) -> str:
        """Returns the names of the processes that it found. Signal 0 only looks."""

    async def stop(self) -> str | None:
        if not await self._signal(TERM):
            return None
        await self._signal(CONT)
        await self._outlast(0, self._live.spec.grace_ms / 1000)
        return await self._outlast(KILL, KILL_SECONDS)

    async def _outlast(self, number: int, seconds: float) -> str:
        deadline = time.monotonic() + seconds
        while (names := await self._signal(number)) and time.monotonic() < deadline:
            await asyncio.sleep(LOOK_SECONDS)
        return names


class RunnerProcesses(_BySignals):
    """A further runner looks for the run's id in their environment, and for the descendants of a process."""

    def __init__(
        self, context: RunContext, own_runner: protocol.Ready | None = None, *, as_root: bool = False
    ) -> None:
        super().__init__(context, as_root=as_root)
        self._own_runner = own_runner

    async def command_alive(self) -> bool:
        """Counts any process of the run, as its main one may have died of the closed pipes alone."""
        return bool(await self._signal(0))

    async def _signal(self, number: int) -> str:
        return (await self._find(number)).names

    async def _find(self, number: int) -> Found:
        placement, runner = self._live.placement, self._own_runner
        root = (
            (runner.pid, runner.birth)
            if runner
            else (placement.leader or 0, int(placement.leader_birth or 0))
        )
        entry = "" if runner else f"{RUN_ID_VARIABLE}={self._live.id}"
        async with self._context.pool.borrow(self._place) as link:
            link.send(protocol.find(*root, includes_itself=not runner, signal=number, entry=entry))
            return Found.parse((await link.expect(Kind.FOUND)).payload)


class ShellProcesses(Processes):
    """stop.sh looks for the marks that the gate gave the command."""

    leader_is_ours = False  # its exec has not ended, so no other process can have its id

    async def command_alive(self) -> bool:
        pids, leader = (await self._ask("list", REPLY_SECONDS)).split(), self._live.placement.leader
        return str(leader) in pids if leader else bool(pids)

    async def stop(self) -> str | None:
        seconds = self._live.spec.grace_ms / 1000 + KILL_SECONDS + REPLY_SECONDS
        signalled, _, survivors = (await self._ask("stop", seconds)).partition(" ")
        return survivors if signalled == "1" else None

    async def _ask(self, action: str, seconds: float) -> str:
        live = self._live
        leader = live.placement.leader if self.leader_is_ours else 0
        arguments = [action, live.id, lock_mark(live.id), leader or 0, -(-live.spec.grace_ms // 10)]
        answer = await run_script(self._place, STOP, arguments, seconds)
        _, found, rest = answer.decode(errors="replace").partition("answer:")
        if not found or not rest.endswith("\n"):
            raise LinkBroken("a shell in the target gave no answer")
        return rest.strip()


class ProcessGroup(_BySignals):
    """The command's process group, on this very machine."""

    async def command_alive(self) -> bool:
        placement = self._live.placement
        return bool(placement.leader) and await birth_of(placement.leader or 0) == placement.leader_birth

    async def _signal(self, number: int) -> str:
        placement = self._live.placement
        # A group's id is not used again while it has members, so another leader means that it is gone.
        if not placement.leader or await birth_of(placement.leader) not in (None, placement.leader_birth):
            return ""
        try:
            os.killpg(placement.leader, signal.SIGCONT if number == CONT else number)
        except ProcessLookupError:
            return ""
        except PermissionError:
            pass  # they survive, and are named
        return f"the process group {placement.leader}"


async def run_script(place: ExecTarget, text: str, arguments: Sequence[object], seconds: float) -> bytes:
    """Returns what a shell script prints in a target. Raises ProgramNotFound if that has no shell."""

    async def run_with(shell: str) -> bytes:
        argv, answer = [shell, "-c", text, "sh", *map(str, arguments)], b""
        process = await place.host.spawn(
            place.target_id, argv, user=place.user, workdir=place.workdir, stdin=False
        )
        with closing(process):
            while len(answer) < MOST_ANSWER and (piece := await process.read()):
                answer += piece[1] if piece[0] is Stream.STDOUT else b""
            await process.confirm_started()
        return answer

    try:
        async with asyncio.timeout(seconds):
            try:
                return await run_with("/bin/sh")
            except ProgramNotFound:
                return await run_with("sh")
    except TimeoutError:
        raise LinkBroken("a shell in the target does not answer") from None


def lock_mark(run_id: str) -> int:
    """Returns the run's limit on file locks, which its processes inherit and Linux does not enforce."""
    return 10**9 + int(hashlib.sha256(run_id.encode()).hexdigest(), 16) % 10**9


async def birth_of(pid: int) -> str | None:
    """Returns what tells a process here from a later one with its id, or None once it has ended."""
    identity = process_identity(pid)
    if identity and identity.endswith(":"):  # there is no /proc
        return await asyncio.to_thread(_start_time, pid) or None
    return identity


def _start_time(pid: int) -> str:
    environment = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
    command = ["ps", "-p", str(pid), "-o", "lstart="]
    return subprocess.run(command, capture_output=True, text=True, env=environment).stdout.strip()
