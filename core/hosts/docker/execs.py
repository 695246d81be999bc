"""Runs a process in a container, as an exec on pipes or on a terminal."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from weakref import WeakKeyDictionary

from msgspec import Struct

from runwatch.core.hosts.base import CTRL_D, EMPTY_INPUT_SECONDS, Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.docker.link import FrameDecoder, Link, RawDecoder
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.output_buffer import OutputBuffer
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.output import Stream

START_SECONDS = 60  # an engine that answers may still be slow to start hundreds of execs
EXIT_SECONDS = 2  # the stream can end just before the engine records the exit code
LINGER_SECONDS = 2  # how long a closed exec's link stays open on Podman
LAST_LINE_SECONDS = 0.5
# Podman writes its own failures into the output: this one if it can't start the process, and the next if it
# may have lost the end of the output.
PODMAN_START_ERROR = re.compile(
    r"Error: (.*: OCI (runtime|permission denied)|container create failed|.* conmon)"
)
PODMAN_ATTACH_ERROR = re.compile(rb"Error: (read|write) unixpacket @?->/\S+/attach: [a-z: ]+\n\Z")
MAX_ATTACH_ERROR_BYTES = 400

AWAIT_SIZE_SCRIPT = script(__package__, "await_size.sh", keep_environment=True)
READY_MARK = "\x06"
# The first API version in which an exec's terminal can be given its size at the start.
CONSOLE_SIZE_VERSION = (1, 42)
# Detach keys can't be turned off, and the engine holds back the first key until it sees the second. Its
# default starts with Ctrl-P, which shells use, so these start with a key that seldom does anything by itself.
DETACH_KEYS = ",".join(["ctrl-@", "ctrl-^", "ctrl-_", "ctrl-]"] * 4)
# Podman looks for them on a pipe too, in any byte that comes by itself. NUL is too likely there.
PIPE_DETACH_KEYS = ",".join(["ctrl-_", "ctrl-^", "ctrl-]", "ctrl-@"] * 4)


class _Exec(Struct):
    Running: bool = False
    ExitCode: int | None = None
    Pid: int = 0


class DockerProcess(Process):
    """An exec in a container."""

    def __init__(
        self, api: Api, exec_id: str, link: Link, program: str, *, terminal: bool, stdin: bool
    ) -> None:
        self._api, self._id, self._link, self._program = api, exec_id, link, program
        self._terminal = terminal
        self._started = False
        self._first_output_at: float | None = None
        self._end_may_be_lost = stdin and not api.podman
        self._typed_at = -LAST_LINE_SECONDS
        self._withheld: tuple[Stream, bytes] | None = None  # output that may be an error of Podman's
        self._output = OutputBuffer(link.set_paused)
        link.set_sink(RawDecoder(self._output) if terminal else FrameDecoder(self._output))

    async def confirm_started(self) -> None:
        """Poll the exec until it has a pid or has failed. The engine opens the stream before it tries."""
        loop = asyncio.get_running_loop()
        deadline, pause = loop.time() + START_SECONDS, 0.01
        while not self._started:
            state = await self._inspect()
            if state is None:  # the exec went with its container, so only the output can tell
                error_text = await self._output.wait_head()
                if error_text.startswith(("OCI runtime exec failed", "unable to find user")) or (
                    self._api.podman and PODMAN_START_ERROR.match(error_text)
                ):
                    raise _start_failure(error_text, self._program)
                self._started = True
            elif state.Pid:
                self._started = True
            elif not state.Running and state.ExitCode is not None:
                error_text = await self._output.wait_head()
                if self._never_ran(state.ExitCode, error_text):
                    if not error_text:
                        raise HostUnreachable("the link broke before the engine said why it started nothing")
                    raise _start_failure(error_text, self._program)
                self._started = True  # some engines forget the pid of an exec that has ended
            elif loop.time() > deadline:
                raise HostUnreachable(
                    f"the engine started nothing in {START_SECONDS} s; see the engine's log"
                )
            else:
                await self._wait_before_poll(pause)
                pause = min(pause * 2, 1)

    async def await_launch(self) -> None:
        """Wait until the engine has started the process or has failed to, without reading any output."""
        deadline = time.monotonic() + START_SECONDS
        while not (self._started or self._first_output_at) and time.monotonic() < deadline:
            state = await self._inspect()
            if state is None or state.Pid or (not state.Running and state.ExitCode is not None):
                return
            await asyncio.sleep(0.02)

    async def read(self) -> tuple[Stream, bytes] | None:
        while piece := await self._output.take():
            self._first_output_at = self._first_output_at or time.monotonic()
            earlier, self._withheld = self._withheld, None
            if earlier:  # more output follows, so what looked like Podman's error was the program's
                self._output.put_back(*piece)
                return earlier
            stream, data = piece
            start = max(0, len(data) - MAX_ATTACH_ERROR_BYTES)
            if not (self._api.podman and (found := PODMAN_ATTACH_ERROR.search(data, start))):
                return piece
            self._withheld = stream, found[0]
            if found.start():
                return stream, data[: found.start()]
        if self._withheld and not PODMAN_START_ERROR.match(self._output.head.decode(errors="replace")):
            raise HostUnreachable(
                "Podman broke off the output, as it can when a program ends with some of its input unread"
            )
        return None

    async def write(self, data: bytes) -> None:
        if self._api.podman and self._terminal:
            await self._delay_ctrl_d(data)
        self._end_may_be_lost &= not data
        await self._link.send(data)

    async def close_stdin(self) -> None:
        if not self._terminal:
            if self._end_may_be_lost:
                await self._wait_for_stdin()
            self._link.send_eof()
            return
        with suppress(HostUnreachable):  # the input has ended already; reading reports the rest
            await self.write(CTRL_D)

    async def resize(self, rows: int, columns: int) -> None:
        if self._terminal and not self._link.closed:
            # The engine refuses only where the process has ended, or never ran.
            await self._api.request("POST", f"/exec/{self._id}/resize?h={rows}&w={columns}")

    async def exit_code(self) -> int | None:
        loop = asyncio.get_running_loop()
        deadline, pause = loop.time() + EXIT_SECONDS, 0.002
        while (state := await self._inspect()) and state.Running and loop.time() < deadline:
            await asyncio.sleep(pause)
            pause *= 1.5
        if state is None or state.Running or state.ExitCode is None or state.ExitCode < 0:
            return None
        return state.ExitCode

    def close(self) -> None:
        self._output.discard()
        if not self._api.podman or self._terminal or self._link.closed:
            self._link.close()
            return
        # If Podman fails to pass on output before it has seen the end of the input, it never ends that.
        self._link.send_eof()
        self._link.set_paused(False)
        asyncio.get_running_loop().call_later(LINGER_SECONDS, self._link.close)

    async def _wait_for_stdin(self) -> None:
        """Wait until an end of input can't be lost any more. See EMPTY_INPUT_SECONDS."""
        with suppress(HostFailed, TimeoutError):  # reading reports a failure
            if not self._first_output_at:
                await self.confirm_started()
            running_for = time.monotonic() - self._first_output_at if self._first_output_at else 0
            async with asyncio.timeout(EMPTY_INPUT_SECONDS - running_for):
                await self._output.wait_ended()

    async def _delay_ctrl_d(self, keys: bytes) -> None:
        """Keep a Ctrl-D a moment apart from the keys before it.

        A program often exits on its last line of input, and a Ctrl-D at that moment makes Podman drop output.
        """
        loop = asyncio.get_running_loop()
        if not keys.strip(CTRL_D):
            await asyncio.sleep(self._typed_at + LAST_LINE_SECONDS - loop.time())
        self._typed_at = loop.time()

    def _never_ran(self, code: int, error_text: str) -> bool:
        """Return whether an exec that has ended without a pid failed to start."""
        if self._api.podman:  # it forgets the pid of every exec that has ended
            return code != 0 and bool(PODMAN_START_ERROR.match(error_text))
        return code in (126, 127, 128) or error_text.startswith("OCI runtime")

    async def _wait_before_poll(self, seconds: float) -> None:
        """Sleep, but only until the first output, after which the engine's answer is final."""
        if self._output.head or self._output.ended:
            await asyncio.sleep(seconds / 4)
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._output.wait_head()

    async def _inspect(self) -> _Exec | None:
        response = await self._api.request("GET", f"/exec/{self._id}/json")
        return None if response.status == 404 else self._api.decode(response, _Exec)


async def start_exec(
    api: Api,
    container: str,
    argv: Sequence[str],
    user: str | None,
    workdir: str | None,
    env: Mapping[str, str],
    terminal: tuple[int, int] | None,
    *,
    stdin: bool,
) -> DockerProcess:
    """Start a process in a container. The arguments are those of `Host.spawn`."""
    config = {
        "AttachStdin": stdin or bool(terminal),
        "AttachStdout": True,
        "AttachStderr": True,
        "User": user or "",
        "WorkingDir": workdir or "",
        "Env": [f"{name}={value}" for name, value in env.items()],
    }
    tty_options: dict[str, object] = {"Tty": True, "ConsoleSize": terminal} if terminal else {"Tty": False}
    config["DetachKeys"] = DETACH_KEYS if terminal else PIPE_DETACH_KEYS
    if terminal:
        tty_options |= {"h": terminal[0], "w": terminal[1]}  # Podman's spelling

    async def start(*command: str) -> DockerProcess:
        started = await api.start_exec(container, config | tty_options | {"Cmd": command}, tty_options)
        if isinstance(started, Response):
            raise _start_failure(started.message, argv[0])
        return DockerProcess(api, *started, argv[0], terminal=bool(terminal), stdin=stdin)

    # An older engine sizes a terminal only after the start, so await_size.sh holds the program until then.
    # Podman gets the same, as it can drop all that a program prints on a terminal if that ends at once.
    if not terminal or (await api.version() >= CONSOLE_SIZE_VERSION and not api.podman):
        return await start(*argv)
    if all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in env):  # `sh` would drop any other
        waiting = await start("sh", "-c", AWAIT_SIZE_SCRIPT, "sh", READY_MARK, *argv)
        if await _size_and_release(waiting, terminal):
            return waiting
    process = await start(*argv)
    try:
        await process.confirm_started()
        await process.resize(*terminal)
    except BaseException:
        process.close()
        raise
    return process


async def _size_and_release(process: DockerProcess, size: tuple[int, int]) -> bool:
    """Size the terminal of a program that await_size.sh is holding, and let it start.

    Returns False, and closes the exec, if there is no `sh` or the program can't be run.
    """
    released = False
    try:
        async with asyncio.timeout(START_SECONDS):
            while (piece := await process.read()) and not piece[1].endswith(READY_MARK.encode()):
                pass  # bash may first complain of the locale, or show a line of the script
        if piece:
            await process.resize(*size)
            await process.write(CTRL_D)
            released = True
        return released
    except TimeoutError:
        raise HostUnreachable(
            f"the engine started nothing in {START_SECONDS} s; see the engine's log"
        ) from None
    finally:
        if not released:
            process.close()


class PauseLock:
    """Keeps a container from being paused while one of its execs is starting.

    Such a pause freezes the container for good: the engine's shim waits for the frozen exec, and the order to
    resume waits for the shim.
    """

    def __init__(self) -> None:
        self._paused: set[str] = set()
        self._requested = Counter[str]()  # execs that the engine has not answered for yet
        self._processes: WeakKeyDictionary[DockerProcess, str] = WeakKeyDictionary()
        self._changed = asyncio.Event()

    async def start_exec(
        self, container: str, start: Callable[[], Awaitable[DockerProcess]]
    ) -> DockerProcess:
        """Wait for any pause of the container to end, and then call `start`."""
        await self._until(lambda: container not in self._paused)
        self._requested[container] += 1
        try:
            process = await start()
            self._processes[process] = container
            return process
        finally:
            self._requested -= Counter([container])
            self._notify()

    @asynccontextmanager
    async def pausing(self, container: str) -> AsyncIterator[None]:
        """Let the block pause the container. Earlier execs have started by then, and later ones wait."""
        await self._until(lambda: container not in self._paused)
        self._paused.add(container)
        try:
            await self._until(lambda: not self._requested[container])
            for process in [one for one, place in self._processes.items() if place == container]:
                await process.await_launch()
            yield
        finally:
            self._paused.remove(container)
            self._notify()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _notify(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


def _start_failure(error_text: str, program: str) -> StartFailed:
    """Return the error for a process that never ran, from the message of the engine or its runtime."""
    error_text = re.sub(r"^Error: |: OCI (runtime|permission denied).*", "", one_line(error_text))
    if found := re.search(r"chdir(?: to)?(?: `(.*?)`)?: ([^:]*)", error_text):  # crun
        return StartFailed.in_directory(found[1] or "", found[2].lower())
    if found := re.search(r'chdir to cwd \(\\?"(.*?)\\?"\).*? failed: ([^:]*)', error_text):
        return StartFailed.in_directory(found[1], found[2])
    if "Cwd must be an absolute path" in error_text:
        return StartFailed("the directory must be an absolute path; check --workdir")
    if found := re.search(r"unable to find (user|group) (.*?): ", error_text):
        return StartFailed(f"the target has no {found[1]} '{found[2]}'; check --user, or give a number")
    if re.search(r"executable file .*not found|exec: .*no such file or directory", error_text):
        return ProgramNotFound.named(program)
    if "exists but it is not executable" in error_text:  # crun
        return StartFailed(f"the program could not be started: '{one_line(program)}': permission denied")
    for pattern, reason in (
        ("is paused|paused container", "is paused; `docker unpause` it"),
        ("is restarting", "is restarting; wait until it runs"),
        ("not running|stopped (state|container)|running containers", "is stopped; `docker start` it"),
        ("[Nn]o such (container|exec)", "no longer exists; see `runwatch ps`"),
    ):
        if re.search(pattern, error_text):
            return StartFailed(f"the container {reason}")
    detail = re.sub(r"^(OCI runtime |runc: ).*(process( caused)?: )(exec: )?|: unknown$", "", error_text)
    return StartFailed(f"the program could not be started: {detail or 'the engine gave no reason'}")
