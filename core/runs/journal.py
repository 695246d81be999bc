"""Follows a run that was started under the shell journal, which database format 2 had instead of a runner.

This is a migration: it reads and acknowledges the journal and can stop the run, but starts nothing.
journal.sh is its other half, and describes the journal's files.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from runwatch.core.hosts.base import Process, ProgramNotFound
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Status
from runwatch.core.runner.link import REPLY_SECONDS
from runwatch.core.runner.protocol import LinkBroken
from runwatch.core.runs import endings
from runwatch.core.runs.context import RunContext
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.processes import ShellProcesses
from runwatch.core.runs.timeouts import stop_as_root
from runwatch.core.store.run_state import JournalExecution, StdinProgress, StopCause

SCRIPT = script(__package__, "journal.sh")
STREAMS = ("o", "e")
POLL_SECONDS, LAST_OUTPUT_SECONDS = 0.2, 1
MAX_REPLY_BYTES = 2 << 20
UPGRADED = "its stdin could not be carried over an upgrade of runwatch"


class JournalReader:
    """Copies one run's output from its journal to its log, and works out its ending from the notes there."""

    def __init__(self, context: RunContext, execution: JournalExecution) -> None:
        self._context, self._live = context, context.live
        self._folder_name = execution.folder_name
        # The journal wrote this mark to end a stream that a daemon holds open.
        self._end_mark = f"{execution.mark}end\n".encode()
        self._process: Process | None = None
        self._unread = bytearray()
        self._held = [b"", b""]  # for each stream, what may be the start of the end mark
        self._saw_end_mark = [False, False]
        self._notes: dict[str, list[str]] = {}  # the first note of each kind, in the order they came
        self._clock_origin: datetime | None = None  # when the target's clock began

    async def follow(self) -> Ending | None:
        """Return the run's ending, or None if the journal is gone or will never have an exit status."""
        live = self._live
        if live.spec.stdin and live.state.stdin is not StdinProgress.ALL:
            await live.request_stop(StopCause.INPUT, UPGRADED)
        try:
            await self._open()
            await self._read_to_end()
        finally:
            self._close()
        self._flush_held()
        if self._is_over():
            return await self._ending()
        if live.status is Status.RUNNING or await ShellProcesses(self._context).command_alive():
            return None
        changed = self._context.ending_if_target_changed(await self._context.inspect())
        return changed or Ending(Status.NOT_STARTED, "runwatch was upgraded before it started; run it again")

    async def remove(self) -> None:
        """Delete the journal from the target."""
        with suppress(HostFailed, LinkBroken):  # the target has gone, and the journal with it
            try:
                await self._open()
                await self._request("remove")
            finally:
                self._close()

    async def _read_to_end(self) -> None:
        last_poll = False
        while "absent" not in (words := await self._report()):
            self._live.show(connected=True, reason=None)
            await self._stop_if_requested()
            if "more" in words:
                continue
            if last_poll or (self._is_over() and self._streams_ended()):
                return
            if "keeper" in words and "stopped" not in self._notes:
                await asyncio.sleep(POLL_SECONDS)
                continue
            # Nothing may be left to end the streams, so the last output gets a moment, and no more.
            last_poll = self._is_over() or not await ShellProcesses(self._context).command_alive()
            await asyncio.sleep(LAST_OUTPUT_SECONDS)

    async def _open(self) -> None:
        """Start journal.sh in the target."""
        try:
            await self._open_with("/bin/sh")
        except ProgramNotFound:
            self._close()
            await self._open_with("sh")

    async def _open_with(self, shell: str) -> None:
        target, name = self._context.exec_target, self._folder_name
        owner, _, run_id = name.rpartition("-")
        held = self._context.held_folder.rpartition("/")[0]
        folders = [held] if held else target.host.scratch_folders(target.target_id)
        argv = [shell, "-c", SCRIPT, "sh", name, f"{owner}-b-{run_id}", *folders]
        self._process = await target.host.spawn(
            target.target_id, argv, user=target.user, workdir=target.workdir
        )
        self._unread.clear()
        await self._process.confirm_started()

    def _close(self) -> None:
        if self._process:
            self._process.close()

    async def _report(self) -> set[str]:
        """Acknowledge what is on our disk and fetch what is new. Return the kinds of line in the answer."""
        captures, sources = self._context.captures, await self._live.recorder.sync()
        offsets = [capture.received + len(held) for capture, held in zip(captures, self._held, strict=True)]
        offsets = [
            1 << 62 if marked else offset for offset, marked in zip(offsets, self._saw_end_mark, strict=True)
        ]
        # The start of a very long secret, held back, must not keep a full journal waiting for ever.
        acknowledged = [max(sources[capture.stream], capture.received - (16 << 10)) for capture in captures]
        numbers = " ".join(map(str, [*offsets, *acknowledged, time.time_ns() % 10**9]))
        words = await self._request(f"report {numbers}")
        if command := self._note_numbers("command"):
            await self._live.mark_running(self._local_time(command[1]), leader=command[0])
        return words

    async def _request(self, order: str) -> set[str]:
        """Send journal.sh an order, take in its answer, and return the first word of each line of that."""
        assert self._process
        await self._process.write(f"{order}\n".encode())
        words = set()
        while (line := await self._read_line()) != ["done"]:
            words.add(line[0])
            match line:
                case ["note", "eof" | "spoiled" as kind, stream, *rest]:
                    self._notes.setdefault(f"{kind} {stream}", rest)
                case ["note", kind, *rest]:
                    self._notes.setdefault(kind, rest)
                case ["clock", uptime] if not self._clock_origin:
                    self._clock_origin = datetime.now(UTC) - timedelta(seconds=float(uptime))
                case ["skip", "o" | "e" as stream, offset] if offset.isdecimal():
                    self._flush_held()
                    self._context.captures[STREAMS.index(stream)].skip_to(int(offset))
                case ["data", "o" | "e" as stream, size] if size.isdecimal():
                    data = await self._read(int(size))
                    if await self._read_line() == ["ok"]:  # its segment was not used again meanwhile
                        self._add_output(STREAMS.index(stream), data)
                        await self._live.recorder.publish()
        return words

    def _add_output(self, number: int, data: bytes) -> None:
        """Log a piece of a stream, up to the end mark or what may be the start of it."""
        data, found, _ = (self._held[number] + data).partition(self._end_mark)
        at = data.rfind(self._end_mark[:1], -len(self._end_mark))
        if found or at < 0 or not self._end_mark.startswith(data[at:]):
            at = len(data)
        self._context.captures[number].feed(data[:at])
        self._held[number], self._saw_end_mark[number] = data[at:], bool(found)

    def _flush_held(self) -> None:
        for number, held in enumerate(self._held):
            self._context.captures[number].feed(held)
        self._held = [b"", b""]

    def _stopped_first(self) -> bool:
        """Return whether a stop was noted before the command's exit."""
        return next((kind for kind in self._notes if kind in ("exit", "stop")), None) == "stop"

    def _is_over(self) -> bool:
        return ("stopped" if self._stopped_first() else "exit") in self._notes

    def _streams_ended(self) -> bool:
        return all(
            marked or f"eof {name}" in self._notes
            for name, marked in zip(STREAMS, self._saw_end_mark, strict=True)
        )

    async def _stop_if_requested(self) -> None:
        """Note a requested stop in the journal, and carry it out next time unless the exit was first."""
        cause = self._live.stop_cause
        if self._is_over():
            return
        if self._stopped_first() and (cause or "exit" in self._notes):
            survivors = await ShellProcesses(self._context).stop()
            await self._request(f"note stopped 0 {survivors or ''}")
        elif cause and "command" in self._notes:
            await self._request(f"note stop {cause}")

    async def _ending(self) -> Ending:
        live, notes = self._live, self._notes
        if not self._streams_ended() or any(kind.startswith("spoiled") for kind in notes):
            live.recorder.mark_unknown_gap("output of unknown size is missing: the target could not keep it")
        exited = self._note_numbers("exit")
        if "unstarted" in notes or "command" not in notes:
            code = endings.NOT_FOUND if notes.get("unstarted") == ["127"] else None
            return Ending(
                Status.NOT_STARTED, "it could not be started; check its program and directory", code
            )
        code, ended_at = (exited[0], self._local_time(exited[1])) if exited else (None, None)
        if code is not None and not self._stopped_first():
            ending = endings.exited(code, ended_at, out_of_memory="oom" in notes)
            return ending._replace(
                reason=ending.reason or (endings.LEFT_OPEN if any(self._saw_end_mark) else None)
            )
        cause = next((cause for cause in StopCause if [cause] == notes.get("stop")), StopCause.CANCEL)
        if survivors := " ".join(notes.get("stopped", [])[1:]):
            survivors = await stop_as_root(
                self._context, ShellProcesses(self._context, as_root=True), survivors
            )
        return endings.with_survivors(
            endings.stopped(cause, live.spec, live.state.stop, code, ended_at), survivors
        )

    def _note_numbers(self, kind: str) -> list[int] | None:
        """Return a note's two numbers. The command's user can write notes too, so nonsense is ignored."""
        words = self._notes.get(kind, [])
        valid = len(words) == 2 and all(
            word.isascii() and word.isdecimal() and len(word) < 13 for word in words
        )
        return [int(word) for word in words] if valid else None

    def _local_time(self, hundredths: int) -> datetime | None:
        """Convert the target's uptime, in hundredths of a second, to a time on our clock."""
        return (
            min(self._clock_origin + timedelta(seconds=hundredths / 100), datetime.now(UTC))
            if self._clock_origin
            else None
        )

    async def _read_line(self) -> list[str]:
        while (end := self._unread.find(b"\n")) < 0:
            await self._read_more()
        return (await self._read(end + 1)).decode(errors="replace").split() or [""]

    async def _read(self, size: int) -> bytes:
        while len(self._unread) < size:
            await self._read_more()
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    async def _read_more(self) -> None:
        assert self._process
        with suppress(TimeoutError):
            async with asyncio.timeout(REPLY_SECONDS):
                if len(self._unread) < MAX_REPLY_BYTES and (piece := await self._process.read()):
                    self._unread += piece[1] if piece[0] is Stream.STDOUT else b""
                    return
        raise LinkBroken("the reader of the journal gave no answer")
