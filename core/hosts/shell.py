"""An interactive shell in a target, which does not outlive whoever holds it."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress

from runwatch.core.hosts.base import Host, Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed, HostUnreachable, Unsupported
from runwatch.core.model.hosts import Capability, Target
from runwatch.core.model.requests.targets import OpenShell

GUARD = script(__package__, "guard.sh")
# An image has few terminal descriptions, if any: with one that it lacks, line editing is lost.
OPENING = """
printf 'pid=%s;' $$
case $TERM in xterm | dumb) ;; *)
  known=
  for folder in /etc /lib /usr/lib /usr/share; do
    for file in "$folder"/terminfo/*/"$TERM"; do [ -e "$file" ] && known=1; done
  done
  [ "$known" ] || TERM=xterm
esac
exec "$0"
"""
OPENING_SECONDS = 30
HANG_UP_SECONDS = 4


class Shell:
    def __init__(self, program: str, guard: Process, process: Process, early: bytes) -> None:
        self.program = program
        self._guard, self._process, self._early = guard, process, early
        self._writing = asyncio.Lock()
        self._ended = False

    @classmethod
    async def open(cls, host: Host, target: Target, request: OpenShell, env: Mapping[str, str]) -> "Shell":
        """Not to be cancelled: until its guard knows the shell, nothing would hang that up."""
        if Capability.TERMINAL not in host.capabilities:
            raise Unsupported(f"'{host.name}' can't give a shell a terminal; use `runwatch exec`")
        guard, program = await _start_guard(host, target, request)
        process = None
        try:
            process = await host.spawn(
                target.id,
                [program, "-c", OPENING, program],
                user=request.user,
                workdir=request.workdir,
                env={**env, "TERM": request.term},
                terminal=(request.rows, request.columns),
            )
            pid, early = await _announcement(process, rb"pid=(\d+);")
            await guard.write(f"{pid}\n".encode())
        except BaseException:
            guard.close()
            if process:
                process.close()
            raise
        return cls(program, guard, process, early)

    async def read(self) -> bytes:
        """Nothing once the shell has ended, or its link has."""
        early, self._early = self._early, b""
        piece = None if early else await self._process.read()
        return piece[1] if piece else early

    async def write(self, data: bytes) -> None:
        async with self._writing:
            with suppress(HostUnreachable):  # it has ended, which its reader is told
                await self._process.write(data)

    async def resize(self, rows: int, columns: int) -> None:
        with suppress(HostFailed):  # a broken link is its reader's to report
            await self._process.resize(rows, columns)

    async def exit_code(self) -> int | None:
        code = await self._process.exit_code()
        self._ended = code is not None
        return code

    async def close(self) -> None:
        """Hangs up a shell that has not ended, and waits a little for it to go."""
        try:
            with suppress(HostFailed, TimeoutError):  # the guard acts by itself once its link is gone
                async with asyncio.timeout(HANG_UP_SECONDS):
                    if self._ended:
                        await self._guard.write(b"\n")
                    await self._guard.close_stdin()
                    while await self._guard.read():
                        pass
        finally:
            self._guard.close()
            self._process.close()


async def _start_guard(host: Host, target: Target, request: OpenShell) -> tuple[Process, str]:
    """And the shell that it recommends."""
    for program in ("sh", "bash"):
        with suppress(ProgramNotFound):
            guard = await host.spawn(target.id, [program, "-c", GUARD], user=request.user)
            try:
                return guard, (await _announcement(guard, rb"shell=(\w+);"))[0]
            except BaseException:
                guard.close()
                raise
    raise Unsupported(
        f"{target.target} has no shell, neither bash nor sh;"
        f" run its programs with `runwatch exec {target.target} -- PROGRAM`"
    )


async def _announcement(process: Process, pattern: bytes) -> tuple[str, bytes]:
    """What a script of ours prints first, and the output that follows."""
    seen = b""
    try:
        async with asyncio.timeout(OPENING_SECONDS):
            while len(seen) < 1 << 16 and (piece := await process.read()):
                seen += piece[1]
                if found := re.search(pattern, seen):
                    return found[1].decode(), seen[found.end() :]
    except TimeoutError:
        raise HostUnreachable(f"the shell did not start in {OPENING_SECONDS} s; try again") from None
    await process.confirm_started()
    raise StartFailed(f"the shell ended at once: {one_line(seen) or 'it gave no reason'}; check the target")
