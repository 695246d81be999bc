"""Holds a run until an admin approves it.

Its stdin is collected in a file first and is approved with the command, so nothing can be added afterwards.
"""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from runwatch.core import disk
from runwatch.core.model.approvals import LARGEST_INPUT, PendingApproval, other_options
from runwatch.core.model.errors import Conflict, InvalidInput, StorageFailed, TooLarge
from runwatch.core.model.runs import Status, WriteInput
from runwatch.core.runs.command import prefers_bash
from runwatch.core.runs.endings import INPUT_CUT, Ending
from runwatch.core.runs.live import LiveRun
from runwatch.core.runs.stdin import RunInput
from runwatch.core.store.audit import AuditEvent
from runwatch.core.store.run_state import ApprovalRequest, StdinProgress

WAITING_REASON = "it waits for an admin's approval"


class Approval:
    """The approval of one run. For a run that needs none, `wait` returns at once."""

    def __init__(self, live: LiveRun, folder: Path) -> None:
        self._live, self._stdin_file = live, folder / live.id
        self._deciding = asyncio.Lock()

    @property
    def required(self) -> bool:
        """Whether the run needs approval, or needed it."""
        return self._live.state.approval is not None

    @property
    def holds_stdin(self) -> bool:
        """Whether all of the run's stdin has been collected here."""
        return self.required and self._request.stdin_complete

    @property
    def is_pending(self) -> bool:
        """Whether the run is ready to be approved or denied."""
        live = self._live
        return self._undecided and not live.state.stop and (self.holds_stdin or not live.spec.stdin)

    @property
    def _undecided(self) -> bool:
        return self._live.status is Status.WAITING and not self._request.denial

    @property
    def _request(self) -> ApprovalRequest:
        assert self._live.state.approval
        return self._live.state.approval

    async def wait(self) -> Ending | None:
        """Wait for the decision, and return an ending if the run must not start."""
        live = self._live
        while live.status is Status.WAITING:
            expires_at = self._request.expires_at
            with suppress(TimeoutError):
                # The event loop's clock stands still while the machine sleeps, so it is not trusted for long.
                async with asyncio.timeout(min(60, (expires_at - datetime.now(UTC)).total_seconds())):
                    await live.until(lambda: not self._undecided)
            if live.status is Status.WAITING and datetime.now(UTC) >= expires_at:
                await self.deny("nobody approved it in time")
            if denial := self._request.denial:
                return Ending(Status.DENIED, denial)
        if self.holds_stdin and live.state.stdin is not StdinProgress.ALL and not self._stdin_file.exists():
            live.abandon("its stdin was deleted from the state folder")
            await asyncio.Event().wait()  # abandoning the run interrupts this
        return None

    def describe(self, *, with_stdin: bool = False) -> PendingApproval:
        """Return what an admin is asked to approve."""
        live, spec, variables = self._live, self._live.spec, self._live.state.variables
        stdin = self._read_stdin() if spec.stdin else None
        return PendingApproval(
            run=live.run,
            target_id=live.target_id or None,
            env=variables.env | spec.env,
            secret_names=(*variables.secret_names, *spec.secret_names),
            tty=spec.tty,
            bridge=spec.bridge,
            prefers_bash=prefers_bash(spec),
            stdin_bytes=None if stdin is None else len(stdin),
            stdin=stdin if with_stdin else None,
            expires_at=self._request.expires_at,
            options=other_options(spec),
        )

    def require_pending(self) -> None:
        """Raise Conflict unless the run can be approved or denied now."""
        live = self._live
        if self.is_pending and self._request.expires_at > datetime.now(UTC):
            return
        if live.status is Status.WAITING and live.spec.stdin and not self.holds_stdin:
            raise Conflict(f"the stdin of run {live.id} is still being sent; try again once it is listed")
        raise Conflict(f"run {live.id} does not wait for approval; see `runwatch show {live.id}`")

    async def approve(self, principal: str, event: AuditEvent) -> None:
        """Queue the run. It stays waiting if the approval can't be stored with its audit entry."""
        async with self._deciding:
            self.require_pending()
            await self._live.commit(
                event,
                status=Status.QUEUED,
                approved_by=principal,
                approval_reason=event.detail or None,
                reason=None,
            )

    async def deny(self, reason: str, event: AuditEvent | None = None) -> None:
        """Deny the run if it still waits. With `event` this is an admin's decision, and it has to."""
        async with self._deciding:
            if event:
                self.require_pending()
            if self._undecided:
                self._live.update_state(approval=replace(self._request, denial=reason))
                await self._live.save(event)
                self._live.notify()

    # Its stdin

    async def collect_stdin(self, piece: WriteInput) -> bool:
        """Add a piece to the stdin that is to be approved. Return false if no more is accepted."""
        live = self._live
        if not live.spec.stdin:
            raise InvalidInput(f"run {live.id} was started without stdin; start it with -i")
        if piece.offset + len(piece.data) > LARGEST_INPUT:
            await self.deny("its stdin is over 1 MiB, which is the most that can be approved")
            raise TooLarge("a run that needs approval has at most 1 MiB of stdin; send less")
        async with self._deciding:
            if self.holds_stdin or live.status is not Status.WAITING:
                return False
            await asyncio.to_thread(self._write_stdin, piece)
            if piece.end:
                live.update_state(approval=replace(self._request, stdin_complete=True))
                await live.save()
                live.notify()
        return True

    def writer_gone(self) -> None:
        """Deny the run if its client has left before sending all of its stdin."""
        if self._undecided and not self.holds_stdin:
            self._live.update_state(approval=replace(self._request, denial=INPUT_CUT))
            self._live.notify()

    async def feed(self, stdin: RunInput) -> None:
        """Give the approved stdin to the command."""
        if self._live.state.stdin is not StdinProgress.ALL:
            await stdin.write(self, WriteInput(self._live.id, 0, self._read_stdin(), end=True))

    def delete_stdin(self) -> None:
        if self.required:
            with suppress(OSError):  # the next supervisor tries again
                self._stdin_file.unlink()

    def _write_stdin(self, piece: WriteInput) -> None:
        try:
            self._stdin_file.parent.mkdir(mode=0o700, exist_ok=True)
            with self._stdin_file.open("ab") as file:
                if piece.offset > file.tell():
                    raise InvalidInput("a piece of stdin is missing before that one; send them in order")
                file.write(piece.data[file.tell() - piece.offset :])  # a repeat after a break adds nothing
                if piece.end:
                    file.flush()
                    disk.sync(file.fileno())
        except OSError as error:
            raise StorageFailed(f"its stdin can't be kept ({error.strerror}); free some space") from None

    def _read_stdin(self) -> bytes:
        try:
            return self._stdin_file.read_bytes()
        except OSError as error:
            raise StorageFailed(
                f"the stdin of run {self._live.id} can't be read ({error.strerror}); deny it"
            ) from None
