"""Finds and ends a run's processes from outside the run.

That is needed where the run has no runner, where its runner has died, and where its processes have become
another user's, whom its runner may not signal.
"""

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
from runwatch.core.store.run_state import Execution

STOP_SCRIPT = script(__package__, "stop.sh")
POLL_SECONDS, KILL_SECONDS = 0.05, 10
MAX_ANSWER_BYTES = 1 << 20
TERM, KILL, CONT = 15, 9, 18  # the target's numbers, which are Linux's whatever this machine is


class Processes(ABC):
    """The processes of one run, as reached by the run's own user or by root."""

    def __init__(self, context: RunContext, *, as_root: bool = False) -> None:
        self._context, self._live = context, context.live
        self._user = ROOT if as_root else context.exec_target.user

    @property
    def _target(self) -> ExecTarget:
        return self._context.exec_target._replace(user=self._user)

    @property
    def _execution(self) -> Execution:
        assert self._live.state.execution
        return self._live.state.execution

    @abstractmethod
    async def command_alive(self) -> bool:
        """Return whether the command is still running. If its main process is known, daemons don't count."""

    @abstractmethod
    async def stop(self) -> str | None:
        """Send TERM, and KILL after the grace period. Return the survivors, or None if none was found."""


class _SignalledProcesses(Processes):
    """Processes that are stopped from here, one signal at a time."""

    @abstractmethod
    async def _signal(self, number: int) -> str:
        """Signal the run's processes, and return their names. Signal 0 only looks for them."""

    async def stop(self) -> str | None:
        if not await self._signal(TERM):
            return None
        await self._signal(CONT)
        await self._signal_until_gone(0, self._live.spec.grace_ms / 1000)
        return await self._signal_until_gone(KILL, KILL_SECONDS)

    async def _signal_until_gone(self, number: int, seconds: float) -> str:
        """Repeat a signal until no process is left or the time is up, and return the names of the rest."""
        deadline = time.monotonic() + seconds
        while (names := await self._signal(number)) and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
        return names


class RunnerProcesses(_SignalledProcesses):
    """Finds the processes through another runner.

    They are the descendants of `own_runner`, if that is given. Otherwise they are the command's main process,
    its descendants, and whatever has the run's id in its environment.
    """

    def __init__(
        self, context: RunContext, own_runner: protocol.Ready | None = None, *, as_root: bool = False
    ) -> None:
        super().__init__(context, as_root=as_root)
        self._own_runner = own_runner

    async def command_alive(self) -> bool:
        """Count any process of the run, as its main one may have died merely because its pipes closed."""
        return bool(await self._signal(0))

    async def _signal(self, number: int) -> str:
        return (await self._find(number)).names

    async def _find(self, number: int) -> Found:
        execution, runner = self._execution, self._own_runner
        root = (
            (runner.pid, runner.birth)
            if runner
            else (execution.leader or 0, int(execution.leader_birth or 0))
        )
        entry = "" if runner else f"{RUN_ID_VARIABLE}={self._live.id}"
        async with self._context.pool.borrow(self._target) as link:
            link.send(protocol.find(*root, includes_itself=not runner, signal=number, entry=entry))
            return Found.parse((await link.expect(Kind.FOUND)).payload)


class ShellProcesses(Processes):
    """Finds the processes with stop.sh, which looks for the marks that the launching shell gave them."""

    # This is set while the command's exec has not ended, as only then can no other process have its id.
    leader_is_alive = False

    async def command_alive(self) -> bool:
        pids, leader = (await self._run_stop_script("list", REPLY_SECONDS)).split(), self._execution.leader
        return str(leader) in pids if leader else bool(pids)

    async def stop(self) -> str | None:
        seconds = self._live.spec.grace_ms / 1000 + KILL_SECONDS + REPLY_SECONDS
        signalled, _, survivors = (await self._run_stop_script("stop", seconds)).partition(" ")
        return survivors if signalled == "1" else None

    async def _run_stop_script(self, action: str, seconds: float) -> str:
        live = self._live
        leader = self._execution.leader if self.leader_is_alive else 0
        grace = -(-live.spec.grace_ms // 10)  # in hundredths of a second, rounded up
        arguments = [action, live.id, lock_mark(live.id), leader or 0, grace]
        answer = await run_script(self._target, STOP_SCRIPT, arguments, seconds)
        _, found, rest = answer.decode(errors="replace").partition("answer:")
        if not found or not rest.endswith("\n"):
            raise LinkBroken("a shell in the target gave no answer")
        return rest.strip()


class ProcessGroup(_SignalledProcesses):
    """The command's process group, where the target shares this machine's processes."""

    async def command_alive(self) -> bool:
        execution = self._execution
        return bool(execution.leader) and await process_birth(execution.leader or 0) == execution.leader_birth

    async def _signal(self, number: int) -> str:
        execution = self._execution
        # A group's id is not used again while it has members, so another leader means that it is gone.
        if not execution.leader or await process_birth(execution.leader) not in (
            None,
            execution.leader_birth,
        ):
            return ""
        try:
            os.killpg(execution.leader, signal.SIGCONT if number == CONT else number)
        except ProcessLookupError:
            return ""
        except PermissionError:
            pass  # they survive, and are named
        return f"the process group {execution.leader}"


async def run_script(target: ExecTarget, text: str, arguments: Sequence[object], seconds: float) -> bytes:
    """Run a shell script in a target, and return its stdout. Raise ProgramNotFound if there is no shell."""

    async def run_with(shell: str) -> bytes:
        argv, answer = [shell, "-c", text, "sh", *map(str, arguments)], b""
        process = await target.host.spawn(
            target.target_id, argv, user=target.user, workdir=target.workdir, stdin=False
        )
        with closing(process):
            while len(answer) < MAX_ANSWER_BYTES and (piece := await process.read()):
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
    """Return a number that marks the run's processes, as their limit on file locks.

    They inherit that limit even if they clear their environment, and Linux does not enforce it.
    """
    return 10**9 + int(hashlib.sha256(run_id.encode()).hexdigest(), 16) % 10**9


async def process_birth(pid: int) -> str | None:
    """Return what tells a process of this machine from a later one with its id, or None if it has ended."""
    identity = process_identity(pid)
    if identity and identity.endswith(":"):  # there is no /proc
        return await asyncio.to_thread(_start_time, pid) or None
    return identity


def _start_time(pid: int) -> str:
    environment = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
    command = ["ps", "-p", str(pid), "-o", "lstart="]
    return subprocess.run(command, capture_output=True, text=True, env=environment).stdout.strip()
