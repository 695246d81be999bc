"""An exec in a container."""

# RECUT Keeps a container's pauses apart from the starts of its execs.
# RECUT A pause that catches an exec as it starts freezes the container for good: the engine's shim waits for the
# RECUT frozen exec, and the order to resume waits for the shim.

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
LINGER_SECONDS = 2
LAST_LINE_SECONDS = 0.5
# Podman writes its own failures into the output: one to start, and one that may have cost the end of it.
PODMAN_START_ERROR = re.compile(
    r"Error: (.*: OCI (runtime|permission denied)|container create failed|.* conmon)"
)
PODMAN_ATTACH_ERROR = re.compile(rb"Error: (read|write) unixpacket @?->/\S+/attach: [a-z: ]+\n\Z")
MAX_ATTACH_ERROR_BYTES = 400


class _Exec(Struct):
    Running: bool = False
    ExitCode: int | None = None
    Pid: int = 0


def start_failure(complaint: str, program: str) -> StartFailed:
    """From the words of the engine or its runtime."""
    complaint = re.sub(r"^Error: |: OCI (runtime|permission denied).*", "", one_line(complaint))
    if found := re.search(r"chdir(?: to)?(?: `(.*?)`)?: ([^:]*)", complaint):  # crun
        return StartFailed.in_directory(found[1] or "", found[2].lower())
    if found := re.search(r'chdir to cwd \(\\?"(.*?)\\?"\).*? failed: ([^:]*)', complaint):
        return StartFailed.in_directory(found[1], found[2])
    if "Cwd must be an absolute path" in complaint:
        return StartFailed("the directory must be an absolute path; check --workdir")
    if found := re.search(r"unable to find (user|group) (.*?): ", complaint):
        return StartFailed(f"the target has no {found[1]} '{found[2]}'; check --user, or give a number")
    if re.search(r"executable file .*not found|exec: .*no such file or directory", complaint):
        return ProgramNotFound.named(program)
    if "exists but it is not executable" in complaint:  # crun
        return StartFailed(f"the program could not be started: '{one_line(program)}': permission denied")
    for words, reason in (
        ("is paused|paused container", "is paused; `docker unpause` it"),
        ("is restarting", "is restarting; wait until it runs"),
        ("not running|stopped (state|container)|running containers", "is stopped; `docker start` it"),
        ("[Nn]o such (container|exec)", "no longer exists; see `runwatch ps`"),
    ):
        if re.search(words, complaint):
            return StartFailed(f"the container {reason}")
    detail = re.sub(r"^(OCI runtime |runc: ).*(process( caused)?: )(exec: )?|: unknown$", "", complaint)
    return StartFailed(f"the program could not be started: {detail or 'the engine gave no reason'}")


class DockerProcess(Process):
    def __init__(
        self, api: Api, exec_id: str, link: Link, program: str, *, terminal: bool, stdin: bool
    ) -> None:
        self._api, self._id, self._link, self._program = api, exec_id, link, program
        self._terminal = terminal
        self._started = False
        self._heard_at: float | None = None
        self._end_may_be_lost = stdin and not api.podman
        self._typed_at = -LAST_LINE_SECONDS
        self._withheld: tuple[Stream, bytes] | None = None
        self._inbox = OutputBuffer(link.hold)
        link.divert(RawDecoder(self._inbox) if terminal else FrameDecoder(self._inbox))

    async def confirm_started(self) -> None:
        """The engine opens the stream before it tries, and gives the exec a pid only if that works."""
        loop = asyncio.get_running_loop()
        deadline, pause = loop.time() + START_SECONDS, 0.01
        while not self._started:
            state = await self._inspect()
            if state is None:  # gone with its container, so only the output can tell
                complaint = await self._inbox.first_words()
                if complaint.startswith(("OCI runtime exec failed", "unable to find user")) or (
                    self._api.podman and PODMAN_START_ERROR.match(complaint)
                ):
                    raise start_failure(complaint, self._program)
                self._started = True
            elif state.Pid:
                self._started = True
            elif not state.Running and state.ExitCode is not None:
                complaint = await self._inbox.first_words()
                if self._never_ran(state.ExitCode, complaint):
                    if not complaint:
                        raise HostUnreachable("the link broke before the engine said why it started nothing")
                    raise start_failure(complaint, self._program)
                self._started = True  # an engine that forgets the pid of an exec that has ended
            elif loop.time() > deadline:
                raise HostUnreachable(
                    f"the engine started nothing in {START_SECONDS} s; see the engine's log"
                )
            else:
                await self._pause(pause)
                pause = min(pause * 2, 1)

    async def await_launch(self) -> None:
        """Returns once the engine has started the process or failed to. It leaves the output alone."""
        deadline = time.monotonic() + START_SECONDS
        while not (self._started or self._heard_at) and time.monotonic() < deadline:
            state = await self._inspect()
            if state is None or state.Pid or (not state.Running and state.ExitCode is not None):
                return
            await asyncio.sleep(0.02)

    async def read(self) -> tuple[Stream, bytes] | None:
        while piece := await self._inbox.take():
            self._heard_at = self._heard_at or time.monotonic()
            earlier, self._withheld = self._withheld, None
            if earlier:  # the output goes on, so that was the program's own
                self._inbox.put_back(*piece)
                return earlier
            stream, data = piece
            start = max(0, len(data) - MAX_ATTACH_ERROR_BYTES)
            if not (self._api.podman and (found := PODMAN_ATTACH_ERROR.search(data, start))):
                return piece
            self._withheld = stream, found[0]
            if found.start():
                return stream, data[: found.start()]
        if self._withheld and not PODMAN_START_ERROR.match(self._inbox.opening.decode(errors="replace")):
            raise HostUnreachable(
                "Podman broke off the output, as it can when a program ends with some of its input unread"
            )
        return None

    async def write(self, data: bytes) -> None:
        if self._api.podman and self._terminal:
            await self._pace(data)
        self._end_may_be_lost &= not data
        await self._link.send(data)

    async def close_stdin(self) -> None:
        if not self._terminal:
            if self._end_may_be_lost:
                await self._let_stdin_open()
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
        self._inbox.discard()
        if not self._api.podman or self._terminal or self._link.closed:
            self._link.close()
            return
        # If Podman fails to pass on output before it has seen the end of the input, it never ends that.
        self._link.send_eof()
        self._link.hold(False)
        asyncio.get_running_loop().call_later(LINGER_SECONDS, self._link.close)

    async def _let_stdin_open(self) -> None:
        with suppress(HostFailed, TimeoutError):  # reading reports a failure
            if not self._heard_at:
                await self.confirm_started()
            running_for = time.monotonic() - self._heard_at if self._heard_at else 0
            async with asyncio.timeout(EMPTY_INPUT_SECONDS - running_for):
                await self._inbox.wait_ended()

    async def _pace(self, keys: bytes) -> None:
        """A program often ends on its last line, and a Ctrl-D at that moment makes Podman drop output."""
        loop = asyncio.get_running_loop()
        if not keys.strip(CTRL_D):
            await asyncio.sleep(self._typed_at + LAST_LINE_SECONDS - loop.time())
        self._typed_at = loop.time()

    def _never_ran(self, code: int, complaint: str) -> bool:
        if self._api.podman:  # which keeps the pid of no exec that has ended
            return code != 0 and bool(PODMAN_START_ERROR.match(complaint))
        return code in (126, 127, 128) or complaint.startswith("OCI runtime")

    async def _pause(self, seconds: float) -> None:
        """Cut short by the first output, after which the engine's answer is final."""
        if self._inbox.opening or self._inbox.ended:
            await asyncio.sleep(seconds / 4)
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._inbox.first_words()

    async def _inspect(self) -> _Exec | None:
        response = await self._api.request("GET", f"/exec/{self._id}/json")
        return None if response.status == 404 else self._api.decode(response, _Exec)


AWAIT_SIZE_SCRIPT = script(__package__, "gate.sh", keep_environment=True)
READY_MARK = "\x06"
CONSOLE_SIZE_VERSION = (1, 42)
# The engine can't be told to have none, and holds back the first key until it sees the second. Its own
# start with Ctrl-P, which shells use; these start with a key that seldom shows anything by itself.
DETACH_KEYS = ",".join(["ctrl-@", "ctrl-^", "ctrl-_", "ctrl-]"] * 4)
# Podman looks for them on a pipe too, in any byte that comes by itself. NUL is too likely there.
PIPE_DETACH_KEYS = ",".join(["ctrl-_", "ctrl-^", "ctrl-]", "ctrl-@"] * 4)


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
    config = {
        "AttachStdin": stdin or bool(terminal),
        "AttachStdout": True,
        "AttachStderr": True,
        "User": user or "",
        "WorkingDir": workdir or "",
        "Env": [f"{name}={value}" for name, value in env.items()],
    }
    screen: dict[str, object] = {"Tty": True, "ConsoleSize": terminal} if terminal else {"Tty": False}
    config["DetachKeys"] = DETACH_KEYS if terminal else PIPE_DETACH_KEYS
    if terminal:
        screen |= {"h": terminal[0], "w": terminal[1]}  # Podman's spelling

    async def start(*command: str) -> DockerProcess:
        started = await api.start_exec(container, config | screen | {"Cmd": command}, screen)
        if isinstance(started, Response):
            raise start_failure(started.message, argv[0])
        return DockerProcess(api, *started, argv[0], terminal=bool(terminal), stdin=stdin)

    # Podman can drop all that a program prints on a terminal if that ends at once, so it gets the gate too.
    if not terminal or (await api.version() >= CONSOLE_SIZE_VERSION and not api.podman):
        return await start(*argv)
    if all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in env):  # `sh` would drop any other
        gated = await start("sh", "-c", AWAIT_SIZE_SCRIPT, "sh", READY_MARK, *argv)
        if await _size_and_release(gated, terminal):
            return gated
    process = await start(*argv)
    try:
        await process.confirm_started()
        await process.resize(*terminal)
    except BaseException:
        process.close()
        raise
    return process


async def _size_and_release(process: DockerProcess, size: tuple[int, int]) -> bool:
    """False if the program was not started, for want of `sh` or for a fault of its own."""
    opened = False
    try:
        async with asyncio.timeout(START_SECONDS):
            while (piece := await process.read()) and not piece[1].endswith(READY_MARK.encode()):
                pass  # bash may first complain of the locale, or show a line of the script
        if piece:
            await process.resize(*size)
            await process.write(CTRL_D)
            opened = True
        return opened
    except TimeoutError:
        raise HostUnreachable(
            f"the engine started nothing in {START_SECONDS} s; see the engine's log"
        ) from None
    finally:
        if not opened:
            process.close()


class PauseLock:
    def __init__(self) -> None:
        self._paused: set[str] = set()
        self._requested = Counter[str]()  # execs that the engine has not answered for yet
        self._processes: WeakKeyDictionary[DockerProcess, str] = WeakKeyDictionary()
        self._changed = asyncio.Event()

    async def start_exec(
        self, container: str, start: Callable[[], Awaitable[DockerProcess]]
    ) -> DockerProcess:
        """Waits for any pause of the container to end, and then starts an exec there."""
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
        """Lets the block pause the container: each earlier exec has started, and later ones wait."""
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
