"""An exec in a container."""

import asyncio
import re
import time
from contextlib import suppress

from msgspec import Struct

from runwatch.core.hosts.base import CTRL_D, EMPTY_INPUT_SECONDS, Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.frames import Frames, Unframed
from runwatch.core.hosts.docker.link import Link
from runwatch.core.hosts.inbox import Inbox
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.output import Stream

START_SECONDS = 60  # an engine that answers may still be slow to start hundreds of execs
EXIT_SECONDS = 2  # the stream can end just before the engine records the exit code
LINGER_SECONDS = 2
LAST_LINE_SECONDS = 0.5
# Podman writes its own failures into the output: one to start, and one that may have cost the end of it.
PODMANS_REFUSAL = re.compile(
    r"Error: (.*: OCI (runtime|permission denied)|container create failed|.* conmon)"
)
PODMANS_LAST_WORDS = re.compile(rb"Error: (read|write) unixpacket @?->/\S+/attach: [a-z: ]+\n\Z")
LONGEST_LAST_WORDS = 400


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
        self._inbox = Inbox(link.hold)
        link.divert(Unframed(self._inbox) if terminal else Frames(self._inbox))

    async def confirm_started(self) -> None:
        """The engine opens the stream before it tries, and gives the exec a pid only if that works."""
        loop = asyncio.get_running_loop()
        deadline, pause = loop.time() + START_SECONDS, 0.01
        while not self._started:
            state = await self._inspect()
            if state is None:  # gone with its container, so only the output can tell
                complaint = await self._inbox.first_words()
                if complaint.startswith(("OCI runtime exec failed", "unable to find user")) or (
                    self._api.podman and PODMANS_REFUSAL.match(complaint)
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
            start = max(0, len(data) - LONGEST_LAST_WORDS)
            if not (self._api.podman and (found := PODMANS_LAST_WORDS.search(data, start))):
                return piece
            self._withheld = stream, found[0]
            if found.start():
                return stream, data[: found.start()]
        if self._withheld and not PODMANS_REFUSAL.match(self._inbox.opening.decode(errors="replace")):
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
            return code != 0 and bool(PODMANS_REFUSAL.match(complaint))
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
