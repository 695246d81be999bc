"""Holds a run until it is approved. Its stdin is taken in first, so that nothing can be added afterwards."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from runwatch.core import disk
from runwatch.core.model.approvals import LARGEST_INPUT, PendingApproval
from runwatch.core.model.errors import Conflict, InvalidInput, StorageFailed, TooLarge
from runwatch.core.model.runs import Status, WriteInput
from runwatch.core.runs.command import prefers_bash
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.live import LiveRun
from runwatch.core.runs.stdin import RunInput
from runwatch.core.store.audit import AuditEvent

WAITING = "it waits for an admin's approval"


class Approval:
    def __init__(self, live: LiveRun, folder: Path) -> None:
        self._live, self._file = live, folder / live.id
        self._deciding = asyncio.Lock()

    @property
    def open_to_decision(self) -> bool:
        live = self._live
        undecided = live.status is Status.WAITING and not (live.placement.denial or live.placement.stop_cause)
        return undecided and (live.placement.input_sealed or not live.spec.stdin)

    def pending(self, *, with_stdin: bool = False) -> PendingApproval:
        live, spec, placement = self._live, self._live.spec, self._live.placement
        assert placement.approval_due
        stdin = self._input() if spec.stdin else None
        return PendingApproval(
            run=live.run,
            target_id=placement.target_id or None,
            env=placement.env | spec.env,
            secret_names=(*placement.secret_names, *spec.secret_names),
            tty=spec.tty,
            bridge=spec.bridge,
            prefers_bash=prefers_bash(spec),
            stdin_bytes=None if stdin is None else len(stdin),
            stdin=stdin if with_stdin else None,
            expires_at=placement.approval_due,
        )

    async def wait(self) -> Ending | None:
        """Returns an ending if it must not start."""
        live = self._live
        while live.status is Status.WAITING and (due := live.placement.approval_due):
            with suppress(TimeoutError):
                async with asyncio.timeout(min(60, (due - datetime.now(UTC)).total_seconds())):
                    await live.until(lambda: live.status is not Status.WAITING or live.placement.denial)
            if live.status is Status.WAITING and datetime.now(UTC) >= due:
                await self.deny("nobody approved it in time")
            if live.placement.denial:
                return Ending(Status.DENIED, live.placement.denial)
        if live.placement.input_sealed and not live.placement.input_ended and not self._file.exists():
            live.abandoned = "its stdin was deleted from the state folder"
            live.notify()
            await asyncio.Event().wait()
        return None

    async def feed(self, stdin: RunInput) -> None:
        if not self._live.placement.input_ended:
            await stdin.write(self, WriteInput(self._live.id, 0, self._input(), end=True))

    async def approve(self, principal: str, event: AuditEvent) -> None:
        async with self._deciding:
            self.require_open()
            await self._live.commit(
                event,
                status=Status.QUEUED,
                approved_by=principal,
                approval_reason=event.detail or None,
                reason=None,
            )

    async def deny(self, reason: str, event: AuditEvent | None = None) -> None:
        live = self._live
        async with self._deciding:
            if event:
                self.require_open()
            if live.status is Status.WAITING and not live.placement.denial:
                live.placement = replace(live.placement, denial=reason)
                await live.save(event)
                live.notify()

    def require_open(self) -> None:
        live = self._live
        if (
            self.open_to_decision
            and live.placement.approval_due
            and live.placement.approval_due > datetime.now(UTC)
        ):
            return
        if live.status is Status.WAITING and live.spec.stdin and not live.placement.input_sealed:
            raise Conflict(f"the stdin of run {live.id} is still being sent; try again once it is listed")
        raise Conflict(f"run {live.id} does not wait for approval; see `runwatch show {live.id}`")

    async def take_input(self, offset: int, data: bytes, *, end: bool) -> bool:
        live = self._live
        if not live.spec.stdin:
            raise InvalidInput(f"run {live.id} was started without stdin; start it with -i")
        if offset + len(data) > LARGEST_INPUT:
            await self.deny("its stdin is over 1 MiB, which is the most that can be approved")
            raise TooLarge("a run that needs approval has at most 1 MiB of stdin; send less")
        async with self._deciding:
            if live.placement.input_sealed or live.status is not Status.WAITING:
                return False
            await asyncio.to_thread(self._write, offset, data, end)
            if end:
                live.placement = replace(live.placement, input_sealed=True)
                await live.save()
                live.notify()
        return True

    def writer_gone(self) -> None:
        live = self._live
        if live.status is Status.WAITING and not live.placement.input_sealed and not live.placement.denial:
            live.placement = replace(live.placement, denial="its stdin was cut off before the end")
            live.notify()

    def forget(self) -> None:
        if self._live.placement.approval_due:
            with suppress(OSError):  # the next supervisor tries again
                self._file.unlink()

    def _write(self, offset: int, data: bytes, end: bool) -> None:
        try:
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            with self._file.open("ab") as file:
                if offset > file.tell():
                    raise InvalidInput("a piece of stdin is missing before that one; send them in order")
                file.write(data[file.tell() - offset :])  # a repeat after a break adds nothing
                if end:
                    file.flush()
                    disk.sync(file.fileno())
        except OSError as error:
            raise StorageFailed(f"its stdin can't be kept ({error.strerror}); free some space") from None

    def _input(self) -> bytes:
        try:
            return self._file.read_bytes()
        except OSError as error:
            raise StorageFailed(
                f"the stdin of run {self._live.id} can't be read ({error.strerror}); deny it"
            ) from None
