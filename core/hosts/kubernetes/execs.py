"""Runs a process in a pod, over a WebSocket whose messages each start with the number of a channel."""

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
GONE = 3  # a probe's exit status for a process that no longer exists

# Only version 5 can end stdin. But the API server translates it, and reports a broken link to the node as a
# success. Version 4 goes through to the node unchanged.
PROTOCOL_V5, PROTOCOL_V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
STDIN, STATUS, RESIZE, CLOSE = b"\0", 3, b"\4", b"\xff"
STREAMS = {1: Stream.STDOUT, 2: Stream.STDERR}
MESSAGE_BYTES = 128 << 10
PIPE_BYTES = 64 << 10
STUCK_SECONDS, LONGEST_QUIET = 2, 30
START_FAILURE_SECONDS = 1  # nothing announces a start, but a failure is reported within this time

START_SECONDS = 60
OPTIONAL_VARIABLES = {"RUNWATCH_RUN_ID", "TERM"}  # runwatch's own, which a pod with no shell goes without


class _Probes:
    """Answers questions about an exec that only another exec in the same container can answer."""

    def __init__(self, start: Callable[[Sequence[str]], Awaitable[Process]]) -> None:
        self._start = start

    async def node_answers(self) -> bool:
        """Return whether the pod's node still runs execs. Even "no such program" shows that it does."""
        return await self._run(":") is not None

    async def has_exited(self, pid: int) -> bool:
        """Return whether a process is known to be gone."""
        return await self._run(f"kill -0 {pid} || [ -e /proc/{pid} ] || exit {GONE}") == GONE

    async def _run(self, text: str) -> int | None:
        """Run a shell command and return its exit status, or None if the node did not answer."""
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


class PodProcess(Process):
    """An exec in a pod."""

    def __init__(self, socket: ClientConnection, program: str, probes: _Probes, *, terminal: bool) -> None:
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
        """Return the exec's final status. It is blank until the end, and after a broken link."""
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
        """Await a read or a write, and return False if it is stuck because the process has exited.

        containerd never ends an exec that exits with more input waiting than a pipe holds.
        """
        if self._written <= PIPE_BYTES or not self.pid:
            await work
            return True
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=self._next_probe_delay()))[0]:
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

    def _next_probe_delay(self) -> float:
        """Return how long to wait before probing again. The longer the quiet, the longer the wait."""
        if self._exited:
            return STUCK_SECONDS
        pause = min(STUCK_SECONDS + self._probed_at - self._quiet_since, LONGEST_QUIET)
        return max(self._probed_at + pause - time.monotonic(), STUCK_SECONDS / 4)

    async def _receive(self) -> None:
        """Read one message into `unread` or the status. Two tasks may call this at once."""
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


class ExecStarter:
    """Starts execs in one container: through a shell if it has one, and otherwise directly."""

    def __init__(self, api: Api, pods: PodWatcher, pod_container: PodContainer) -> None:
        self._api, self._pods, self._pod_container = api, pods, pod_container

    async def start(
        self,
        argv: Sequence[str],
        workdir: str | None,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
        *,
        stdin: bool,
    ) -> PodProcess:
        """Start a process. The arguments are those of `Host.spawn`."""
        protocol = PROTOCOL_V5 if stdin and not terminal else PROTOCOL_V4
        shells = [SHELL, *(argv[:1] if argv[0] in ("sh", "bash") else ())]
        try:
            async with asyncio.timeout(START_SECONDS):
                for shell in shells:
                    if process := await self._start_through(shell, argv, workdir, env, terminal):
                        return process
        except NodeLacksContainer:  # the cluster lists it as running, so it is worth another try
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

    async def _start_through(
        self,
        shell: str,
        argv: Sequence[str],
        workdir: str | None,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> PodProcess | None:
        """Start a process through `shell`, or return None if the container has no such shell."""
        launcher = ShellLauncher(shell, terminal)
        process = await self._open(
            launcher.command, PROTOCOL_V4 if terminal else PROTOCOL_V5, terminal=bool(terminal)
        )
        try:
            if terminal:
                await process.resize(*terminal)
            await self._require_running()  # only now is it sure that no later pod has taken the name
            await launcher.handshake(process)
            process.unread.extendleft(await launcher.launch(process, argv, workdir, env))
            process.pid = launcher.pid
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
        """Open the WebSocket of a new exec."""
        api, pod_container = self._api, self._pod_container
        streams = {"stdin": stdin or terminal, "stdout": True, "stderr": not terminal, "tty": terminal}
        query = [
            ("container", pod_container.container),
            *((name, int(wanted)) for name, wanted in streams.items()),
            *(("command", word.encode(errors="surrogateescape")) for word in argv),
        ]
        try:
            socket = await api.socket(f"{api.pods}/{pod_container.pod}/exec", query, protocol)
        except Refused as refused:
            await self._require_running()
            raise _start_failure(refused.server_message, argv[0]) or StartFailed(refused.message) from None
        probes = _Probes(lambda argv: self._open(argv, PROTOCOL_V4, terminal=False, stdin=False))
        return PodProcess(socket, argv[0], probes, terminal=terminal)

    async def _require_running(self) -> None:
        """Raise StartFailed unless this very pod's container is running."""
        pod_container = self._pod_container
        pod = await self._pods.by_id(pod_container)
        if not pod or pod.state(pod_container.container) is not TargetState.RUNNING:
            end_reason = self._pods.end_reason(pod_container.uid)
            what = end_reason or (
                f"its container is not running ({pod.status_text(pod_container.container)})" if pod else ""
            )
            raise StartFailed(f"{what or 'its pod has no such container'}; see `runwatch ps`")


class NodeLacksContainer(StartFailed):
    """The container has just stopped, or its node has just started and does not know it yet."""


def _start_failure(message: str, program: str) -> HostFailed | None:
    """Return the error for a process that never ran, or None if the message does not say that."""
    if re.search(r"executable file .*not found|exec: .*no such file or directory", message):
        return ProgramNotFound.named(program)
    if re.search(
        r"container not found|pod does not exist|pods? \S+ not found|CONTAINER_(EXITED|CREATED)|completed pod"
        r"|stopped (state|container)|not running|no running task|host assigned|failed to find container",
        message,
    ):
        return NodeLacksContainer("the container is not running; see `runwatch ps`")
    if "OCI runtime exec failed" in message:
        detail = re.sub(r"^.*(process( caused)?: )(exec: )?|: unknown$", "", message)
        return StartFailed(f"the program could not be started: {one_line(detail)}")
    return None


def _why_ended(process: PodProcess, shell: str, stderr: str) -> HostFailed:
    """Return the error for a shell that ended before it had started the program."""
    status = process.status
    if failure := _start_failure(status.message, shell):
        return failure
    if status.reason == "NonZeroExitCode":
        return StartFailed(
            f"the target's {shell} ended at once ({stderr or one_line(status.message)}); check its limits"
        )
    why = one_line(status.message) or "the link broke"
    return HostUnreachable(f"the pod's node can't be reached ({why}); try again")
