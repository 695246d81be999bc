"""Questions about an exec that only a further exec can answer."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection

from runwatch.core.hosts.base import CTRL_D, EMPTY_INPUT_SECONDS, Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.kubernetes.api import Api, Refused, Status
from runwatch.core.hosts.kubernetes.pods import PodContainer, PodWatcher
from runwatch.core.hosts.launcher import ShellEnded, ShellLauncher
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.output import Stream

SHELL = "/bin/sh"
PROBE_SECONDS = 30
GONE = 3


class Probes:
    def __init__(self, start: Callable[[Sequence[str]], Awaitable[Process]]) -> None:
        self._start = start

    async def node_answers(self) -> bool:
        """Even a program that is not there shows that."""
        return await self._ask(":") is not None

    async def has_exited(self, pid: int) -> bool:
        return await self._ask(f"kill -0 {pid} || [ -e /proc/{pid} ] || exit {GONE}") == GONE

    async def _ask(self, text: str) -> int | None:
        with suppress(HostFailed, TimeoutError):
            async with asyncio.timeout(PROBE_SECONDS):
                probe = await self._start([SHELL, "-c", text])
                try:
                    while await probe.read():
                        pass
                    return await probe.exit_code()
                except ProgramNotFound:
                    return 127
                finally:
                    probe.close()
        return None


# Only the newer can end stdin. But the API server translates it, and calls a broken link to the node a
# success; the older goes through to the node as it is.
PROTOCOL_V5, PROTOCOL_V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
STDIN, STATUS, RESIZE, CLOSE = b"\0", 3, b"\4", b"\xff"
STREAMS = {1: Stream.STDOUT, 2: Stream.STDERR}
MESSAGE_BYTES = 128 << 10
PIPE_BYTES = 64 << 10
STUCK_SECONDS, LONGEST_QUIET = 2, 30
START_FAILURE_SECONDS = 1  # nothing announces a start, but a failure is told at once


class NodeLacksContainer(StartFailed):
    """It has just stopped, or its node has just started and does not know it yet."""


def _start_failure(words: str, program: str) -> HostFailed | None:
    """None unless the words of the cluster or its runtime say that the process never ran."""
    if re.search(r"executable file .*not found|exec: .*no such file or directory", words):
        return ProgramNotFound.named(program)
    if re.search(
        r"container not found|pod does not exist|pods? \S+ not found|CONTAINER_(EXITED|CREATED)|completed pod"
        r"|stopped (state|container)|not running|no running task|host assigned|failed to find container",
        words,
    ):
        return NodeLacksContainer("the container is not running; see `runwatch ps`")
    if "OCI runtime exec failed" in words:
        detail = re.sub(r"^.*(process( caused)?: )(exec: )?|: unknown$", "", words)
        return StartFailed(f"the program could not be started: {one_line(detail)}")
    return None


class PodProcess(Process):
    def __init__(self, socket: ClientConnection, program: str, probes: Probes, *, terminal: bool) -> None:
        self._socket, self._program, self._probes = socket, program, probes
        self.terminal = terminal
        self.unread: deque[tuple[Stream, bytes]] = deque()
        self._status = b""
        self._ended = False
        self._receiving = asyncio.Lock()
        self._written, self._exited = 0, False
        self._quiet_since = self._probed_at = time.monotonic()

    @property
    def status(self) -> Status:
        """Blank until the end, and after a break."""
        try:
            return msgspec.json.decode(self._status, type=Status)
        except msgspec.DecodeError:
            return Status()

    async def confirm_started(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(START_FAILURE_SECONDS):
                while not (self.pid or self._ended or (self.unread and not self.terminal)):
                    await self._receive()
        if not self.pid and (failure := _start_failure(self.status.message, self._program)):
            raise failure

    async def read(self) -> tuple[Stream, bytes] | None:
        while not self.unread and not self._ended:
            if not await self._unless_stuck(self._receive()) and not self.unread:
                self.close()
        return self.unread.popleft() if self.unread else None

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), MESSAGE_BYTES):
            await self._send(STDIN + data[start : start + MESSAGE_BYTES])

    async def close_stdin(self) -> None:
        with suppress(HostUnreachable):  # the input has ended already; reading reports the rest
            if self.terminal:
                await self.write(CTRL_D)
            elif self._socket.subprotocol == PROTOCOL_V5:
                if not self._written:
                    await asyncio.sleep(EMPTY_INPUT_SECONDS)
                await self._send(CLOSE + STDIN)

    async def resize(self, rows: int, columns: int) -> None:
        if self.terminal:
            with suppress(HostUnreachable):
                await self._send(RESIZE + msgspec.json.encode({"Width": columns, "Height": rows}))

    async def exit_code(self) -> int | None:
        await self.confirm_started()
        status = self.status
        if status.status == "Success":
            return 0 if self._socket.subprotocol == PROTOCOL_V4 or await self._probes.node_answers() else None
        codes = (cause.message for cause in status.details.causes if cause.reason == "ExitCode")
        return next((int(code) for code in codes if code.isdecimal() and int(code) < 256), None)

    def close(self) -> None:
        self._ended = True
        self.unread.clear()
        self._socket.transport.abort()

    async def _send(self, message: bytes) -> None:
        self._written += len(message)
        with suppress(ConnectionClosed):
            open = not self._exited and not self._socket.transport.is_closing()
            if open and await self._unless_stuck(self._socket.send(message)):
                return
        raise HostUnreachable("the process has ended, or the link to it has")

    async def _unless_stuck(self, work: Coroutine[Any, Any, None]) -> bool:
        """containerd never ends an exec that exits with more input waiting than a pipe holds."""
        if self._written <= PIPE_BYTES or not self.pid:
            await work
            return True
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=self._patience()))[0]:
                if self._exited:
                    return False
                self._probed_at = time.monotonic()
                self._exited = await self._probes.has_exited(self.pid)
            self._quiet_since = self._probed_at = time.monotonic()
            task.result()
            return True
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def _patience(self) -> float:
        """The longer it has been quiet, the less often it is looked for."""
        if self._exited:
            return STUCK_SECONDS
        pause = min(STUCK_SECONDS + self._probed_at - self._quiet_since, LONGEST_QUIET)
        return max(self._probed_at + pause - time.monotonic(), STUCK_SECONDS / 4)

    async def _receive(self) -> None:
        waited = self._receiving.locked()
        async with self._receiving:
            if waited and (self.unread or self._ended):
                return
            try:
                message = await self._socket.recv(decode=False)
            except ConnectionClosed:
                self._ended = True
                return
        if len(message) > 1 and not self._ended:
            if message[0] == STATUS:
                self._status += message[1:]
            elif stream := STREAMS.get(message[0]):
                self.unread.append((stream, message[1:]))


START_SECONDS = 60
OPTIONAL_VARIABLES = {"RUNWATCH_RUN_ID", "TERM"}  # variables that nobody asked for


class ExecStarter:
    """Of one container."""

    def __init__(self, api: Api, census: PodWatcher, identity: PodContainer) -> None:
        self._api, self._census, self._identity = api, census, identity

    async def start(
        self,
        argv: Sequence[str],
        workdir: str | None,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
        *,
        stdin: bool,
    ) -> PodProcess:
        protocol = PROTOCOL_V5 if stdin and not terminal else PROTOCOL_V4
        shells = [SHELL, *(argv[:1] if argv[0] in ("sh", "bash") else ())]
        try:
            async with asyncio.timeout(START_SECONDS):
                for shell in shells:
                    if process := await self._through(shell, argv, workdir, env, terminal):
                        return process
        except NodeLacksContainer:  # which the cluster lists as running, so it is worth another try
            raise HostUnreachable("the pod's node does not find its container; try again") from None
        except TimeoutError:
            raise HostUnreachable(f"the pod's node started nothing in {START_SECONDS} s; try again") from None
        if argv[0] in shells:
            raise ProgramNotFound.named(argv[0])
        if workdir or env.keys() - OPTIONAL_VARIABLES:
            raise StartFailed(
                "a pod with no shell can't give a command a directory, variables or secrets; leave them out"
            )
        await self._require_running()
        process = await self._open(argv, protocol, terminal=bool(terminal), stdin=stdin)
        if terminal:
            await process.resize(*terminal)
        return process

    async def _through(
        self,
        shell: str,
        argv: Sequence[str],
        workdir: str | None,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> PodProcess | None:
        """None if there is no such shell."""
        gate = ShellLauncher(shell, terminal)
        process = await self._open(
            gate.command, PROTOCOL_V4 if terminal else PROTOCOL_V5, terminal=bool(terminal)
        )
        try:
            if terminal:
                await process.resize(*terminal)
            await self._require_running()  # only now is it sure that no later pod has taken the name
            await gate.handshake(process)
            process.unread.extendleft(await gate.launch(process, argv, workdir, env))
            process.pid = gate.pid
        except ShellEnded as ended:
            failure = _why_ended(process, shell, str(ended))
            process.close()
            if isinstance(failure, ProgramNotFound):
                return None
            raise failure from None
        except BaseException:
            process.close()
            raise
        return process

    async def _open(
        self, argv: Sequence[str], protocol: str, *, terminal: bool, stdin: bool = True
    ) -> PodProcess:
        api, identity = self._api, self._identity
        streams = {"stdin": stdin or terminal, "stdout": True, "stderr": not terminal, "tty": terminal}
        query = [
            ("container", identity.container),
            *((name, int(wanted)) for name, wanted in streams.items()),
            *(("command", word.encode(errors="surrogateescape")) for word in argv),
        ]
        try:
            socket = await api.socket(f"{api.pods}/{identity.pod}/exec", query, protocol)
        except Refused as refused:
            await self._require_running()
            raise _start_failure(refused.words, argv[0]) or StartFailed(refused.message) from None
        probes = Probes(lambda argv: self._open(argv, PROTOCOL_V4, terminal=False, stdin=False))
        return PodProcess(socket, argv[0], probes, terminal=terminal)

    async def _require_running(self) -> None:
        identity = self._identity
        pod = await self._census.identified(identity)
        if not pod or pod.state(identity.container) is not TargetState.RUNNING:
            fate = self._census.end_reason(identity.uid)
            what = fate or (
                f"its container is not running ({pod.status_text(identity.container)})" if pod else ""
            )
            raise StartFailed(f"{what or 'its pod has no such container'}; see `runwatch ps`")


def _why_ended(process: PodProcess, shell: str, said: str) -> HostFailed:
    status = process.status
    if failure := _start_failure(status.message, shell):
        return failure
    if status.reason == "NonZeroExitCode":
        return StartFailed(
            f"the target's {shell} ended at once ({said or one_line(status.message)}); check its limits"
        )
    why = one_line(status.message) or "the link broke"
    return HostUnreachable(f"the pod's node can't be reached ({why}); try again")
