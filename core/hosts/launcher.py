"""Starts a program through a shell, which sets the directory, variables and marks that a plain exec can't.

Pods and SSH servers start every process this way, and so does a run that has no runner. The other half of the
conversation is launcher.sh.
"""

import re
import secrets
from collections.abc import Mapping, Sequence
from shlex import join, quote

from runwatch.core.hosts.base import Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.scripts import script, survives_shell
from runwatch.core.model.output import Stream

LAUNCHER_SCRIPT = script(__package__, "launcher.sh", keep_environment=True)
LINE_BYTES = 2000  # a terminal cuts off a line that is much longer
MAX_UNREAD_BYTES = 8 << 20
_UNSAFE = re.compile(rb"[^ -\[\]-~]")  # bytes that a terminal or printf would interpret


class ShellLauncher:
    """The supervisor's side of one launch.

    Spawn `command`, call `handshake`, and then `launch`. The shell then becomes the program, which keeps its
    `pid` and its streams. The shell brackets its replies with a random token, so that they can't be confused
    with other output.
    """

    def __init__(self, shell: str, terminal: tuple[int, int] | None) -> None:
        self._shell, self._terminal, self._token = shell, terminal, secrets.token_hex(8)
        self.command = [shell, "-c", LAUNCHER_SCRIPT, "sh", self._token]
        self.pid = 0
        # Whether the program's processes can be marked by a limit on file locks, which /proc shows.
        self.can_mark = False
        self._unread = {Stream.STDOUT: b"", Stream.STDERR: b""}
        self._target_variables: dict[str, str] = {}

    async def handshake(self, process: Process) -> None:
        """Wait until the shell has reported its process id and the target's environment."""
        await self._read_until(process, Stream.STDOUT, "<")
        text = (await self._read_until(process, Stream.STDOUT, ">")).decode(errors="surrogateescape")
        if not (found := re.match(r"(\d{1,10})(\+?):", text)):
            raise self._no_shell()
        self.pid, self.can_mark, text = int(found[1]), bool(found[2]), text[found.end() :]
        entries = (text.replace("\r\n", "\n") if self._terminal else text).split("\0")
        self._target_variables = {
            name: value for name, equals, value in (one.partition("=") for one in entries) if equals
        }

    async def launch(
        self,
        process: Process,
        argv: Sequence[str],
        workdir: str | None,
        added: Mapping[str, str],
        *,
        lock_mark: int | None = None,
        stdin: bool = True,
    ) -> list[tuple[Stream, bytes]]:
        """Start the program, and return any of its output that has been read along the way.

        `added` holds the variables to set, and `lock_mark` the limit on file locks by which to recognise its
        processes. Raises StartFailed if the program can't be run.
        """
        text = self._script(argv, workdir, added, lock_mark, stdin).encode(errors="surrogateescape")
        escaped = _UNSAFE.sub(lambda found: b"\\0%03o" % found[0][0], text)
        lines = (escaped[start : start + LINE_BYTES] for start in range(0, len(escaped), LINE_BYTES))
        await process.write(b"\n".join(lines) + b"\n\n")
        await self._read_until(process, Stream.STDOUT, "=")  # skips a terminal's echo of the script
        verdict = await self._read_until(process, Stream.STDOUT, ";")
        if verdict == b"workdir":
            raise StartFailed.in_directory(workdir or "")
        if verdict == b"2":
            raise ProgramNotFound.named(argv[0])
        if verdict == b"env":
            raise StartFailed("the target has no `env`, which it takes to pass on such a variable; rename it")
        if verdict == b"3":
            raise StartFailed(f"'{one_line(argv[0])}' could not be executed; check its interpreter")
        if verdict != b"0":
            raise StartFailed(f"the program could not be started: '{one_line(argv[0])}': permission denied")
        if not self._terminal:  # stderr may lag behind stdout, so it has a marker of its own
            await self._read_until(process, Stream.STDERR, ";")
        return [(stream, data) for stream, data in self._unread.items() if data]

    def _script(
        self,
        argv: Sequence[str],
        workdir: str | None,
        added: Mapping[str, str],
        lock_mark: int | None,
        stdin: bool,
    ) -> str:
        """Return the script that checks the directory and the program, reports the result, and starts it.

        The token never stands next to its sign in this text, so a terminal's echo can't pass for a reply.
        """
        tell = f"tell() {{ printf '%s=%s%s;' {self._token} \"$1\" {self._token}; }}"
        lines = [tell, 'refuse() { tell "$1"; exit 126; }']
        if terminal := self._terminal:  # a cluster sets the size only after the process has started
            lines.append(f"stty rows {terminal[0]} cols {terminal[1]} 2>/dev/null")
        if workdir:
            path = workdir if workdir.startswith("/") else f"./{workdir}"
            lines.append(f"cd {quote(path)} 2>/dev/null || refuse workdir")
        lines.append('set -- "$(command -v env)"; unset OLDPWD PWD SHLVL')
        if plain := [f"{name}={value}" for name, value in added.items() if survives_shell(name)]:
            lines.append(f"export {join(plain)}")
        lines.append(f"runnable {quote(argv[0])} || refuse $?")
        if lock_mark:
            lines.append(f"{{ ulimit -x {lock_mark} || ulimit -w {lock_mark}; }} 2>/dev/null")
        if not all(map(survives_shell, added)):
            if "=" in argv[0]:  # which `env` would take for one more variable
                raise StartFailed(
                    "such a variable can't be set for a program with = in its name; rename either"
                )
            lines.append('[ "$1" ] || refuse env')
        # `env` puts back the variables that a shell drops. If there is no `env`, losing the target's own
        # is no reason to refuse.
        variables = {} if "=" in argv[0] else {**self._target_variables, **added}
        odd = [f"{name}={value}" for name, value in variables.items() if not survives_shell(name)]
        lines.append(f'set -- "$1" -- {join(odd)}; [ "$1" ] || set --' if odd else "set --")
        lines.append("tell 0" if terminal else "tell 0; tell 0 >&2")
        return "\n".join([*lines, f'exec "$@" {join(argv)}{"" if stdin else " </dev/null"}'])

    async def _read_until(self, process: Process, stream: Stream, sign: str) -> bytes:
        """Read a stream up to the token that is followed by `sign`, and return what came before it."""
        mark = f"{self._token}{sign}".encode()
        while mark not in self._unread[stream]:
            if sum(map(len, self._unread.values())) > MAX_UNREAD_BYTES:
                raise self._no_shell()
            if not (piece := await process.read()):
                raise ShellEnded(one_line(self._unread[Stream.STDERR]))
            self._unread[piece[0]] += piece[1]
        before, _, self._unread[stream] = self._unread[stream].partition(mark)
        return before

    def _no_shell(self) -> StartFailed:
        return StartFailed(f"the target's {self._shell} does not behave as a shell; check its image")


class ShellEnded(Exception):
    """The shell, or the link to it, ended before the program started. The message is the shell's stderr."""
