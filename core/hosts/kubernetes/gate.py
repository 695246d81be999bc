"""Starts a program through gate.sh, with the environment and the directory that an exec can't be given."""

import re
import secrets
from collections.abc import Mapping, Sequence
from shlex import join, quote

from runwatch.core.hosts.base import ProgramNotFound, StartFailed
from runwatch.core.hosts.kubernetes.process import PodProcess, start_failure
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.scripts import script
from runwatch.core.hosts.variables import shell_carries
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.output import Stream

GATE = script(__package__, "gate.sh")
LINE_BYTES = 2000
MOST_HEARD = 8 << 20
_UNSAFE = re.compile(rb"[^ -\[\]-~]")  # for a terminal, or for printf


class Gate:
    def __init__(self, shell: str) -> None:
        self._shell, self._mark = shell, secrets.token_hex(8)
        self.command = [shell, "-c", GATE, "sh", self._mark]
        self._heard = {Stream.STDOUT: b"", Stream.STDERR: b""}
        self._pid = 0

    async def greeting(self, process: PodProcess) -> dict[str, str]:
        """The environment of the container."""
        await self._hear(process, Stream.STDOUT, "<")
        text = (await self._hear(process, Stream.STDOUT, ">")).decode(errors="surrogateescape")
        pid, _, text = text.partition(":")
        if not pid.isdecimal():
            raise self._no_shell()
        self._pid = int(pid)
        entries = (text.replace("\r\n", "\n") if process.terminal else text).split("\0")
        return {name: value for name, equals, value in (one.partition("=") for one in entries) if equals}

    async def open(
        self,
        process: PodProcess,
        argv: Sequence[str],
        workdir: str | None,
        own: Mapping[str, str],
        added: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> None:
        text = self._script(argv, workdir, own, added, terminal).encode(errors="surrogateescape")
        escaped = _UNSAFE.sub(lambda found: b"\\0%03o" % found[0][0], text)
        lines = (escaped[start : start + LINE_BYTES] for start in range(0, len(escaped), LINE_BYTES))
        await process.write(b"\n".join(lines) + b"\n\n")
        await self._hear(process, Stream.STDOUT, "=")  # after any echo of the script
        verdict = await self._hear(process, Stream.STDOUT, ";")
        if verdict == b"workdir":
            raise StartFailed.in_directory(workdir or "")
        if verdict == b"2":
            raise ProgramNotFound.named(argv[0])
        if verdict == b"env":
            raise StartFailed("the target has no `env`, which it takes to pass on such a variable; rename it")
        if verdict != b"0":
            raise StartFailed(f"the program could not be started: '{one_line(argv[0])}': permission denied")
        if not terminal:  # the two streams keep no order between them
            await self._hear(process, Stream.STDERR, ";")
        process.unread.extendleft((stream, data) for stream, data in self._heard.items() if data)
        process.pid = self._pid

    def _script(
        self,
        argv: Sequence[str],
        workdir: str | None,
        own: Mapping[str, str],
        added: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> str:
        """The mark is never next to what follows it here, so that an echo can't pass for it."""
        tell = f"tell() {{ printf '%s=%s%s;' {self._mark} \"$1\" {self._mark}; }}"
        lines = [tell, 'refuse() { tell "$1"; exit 126; }']
        if terminal:  # the cluster sets the size only after the start
            lines.append(f"stty rows {terminal[0]} cols {terminal[1]} 2>/dev/null")
        if workdir:
            path = workdir if workdir.startswith("/") else f"./{workdir}"
            lines.append(f"cd {quote(path)} 2>/dev/null || refuse workdir")
        lines.append('set -- "$(command -v env)"; unset OLDPWD PWD SHLVL')
        if plain := [f"{name}={value}" for name, value in added.items() if shell_carries(name)]:
            lines.append(f"export {join(plain)}")
        lines.append(f"runnable {quote(argv[0])} || refuse $?")
        if not all(map(shell_carries, added)):
            lines.append('[ "$1" ] || refuse env')
        # A shell drops such variables. With no `env`, the container's own are not worth a refusal.
        odd = [f"{name}={value}" for name, value in {**own, **added}.items() if not shell_carries(name)]
        lines.append(f'set -- "$1" -- {join(odd)}; [ "$1" ] || set --' if odd else "set --")
        lines.append("tell 0" if terminal else "tell 0; tell 0 >&2")
        return "\n".join([*lines, f'exec "$@" {join(argv)}'])

    async def _hear(self, process: PodProcess, stream: Stream, sign: str) -> bytes:
        """What comes before the mark with that sign."""
        mark = f"{self._mark}{sign}".encode()
        while mark not in self._heard[stream]:
            if sum(map(len, self._heard.values())) > MOST_HEARD:
                raise self._no_shell()
            if not (piece := await process.read()):
                raise self._failure(process)
            self._heard[piece[0]] += piece[1]
        before, _, self._heard[stream] = self._heard[stream].partition(mark)
        return before

    def _no_shell(self) -> StartFailed:
        return StartFailed(f"the target's {self._shell} does not behave as a shell; check its image")

    def _failure(self, process: PodProcess) -> Exception:
        status = process.status
        if failure := start_failure(status.message, self._shell):
            return failure
        if status.reason == "NonZeroExitCode":
            said = one_line(self._heard[Stream.STDERR] or status.message)
            return StartFailed(f"the target's {self._shell} ended at once ({said}); check its limits")
        why = one_line(status.message) or "the link broke"
        return HostUnreachable(f"the pod's node can't be reached ({why}); try again")
