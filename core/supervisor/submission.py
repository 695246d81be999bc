"""Turns an accepted request into runs: their records and audit entries first, then their tasks."""

import asyncio
import hashlib
import secrets
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runwatch.core.access import Caller, refusals_recorded
from runwatch.core.access.grants import own_names
from runwatch.core.access.policy import needs_approval
from runwatch.core.hosts.base import Host
from runwatch.core.model.errors import Conflict, RunwatchError, TooMany, Unsupported
from runwatch.core.model.hosts import Capability, Endpoint, Target, TargetState
from runwatch.core.model.runs import Guarantee, Launch, ListRuns, Run, RunSpec, Status
from runwatch.core.runs import live
from runwatch.core.runs.approval import WAITING
from runwatch.core.runs.command import MIN_DISTINCTIVE_LENGTH, validate
from runwatch.core.runs.secrets import masked
from runwatch.core.store import audit, runs
from runwatch.core.store.database import Query
from runwatch.core.store.runs import RunState
from runwatch.core.supervisor.services import Session

MAX_BATCH_SIZE = 1000
REFUSED_WORDS, REFUSED_LENGTH = 64, 1024  # how much of a refused command is audited


class MissingTarget(NamedTuple):
    """A batch's target that could not be found. Its run is recorded as not started."""

    target: str
    reason: str


Destination = tuple[Host, Target] | MissingTarget
Row = tuple[Run, RunSpec, RunState]


class Submission:
    def __init__(
        self,
        session: Session,
        spec: RunSpec,
        launch: Launch,
        *,
        batch_of: Sequence[str] = (),
        parallel: int | None = None,
        detail: str | None = None,
        also_asked: Sequence[object] = (),
        also_hidden: Iterable[str] = (),
    ) -> None:
        self._session, self._spec, self._launch = session, spec, launch
        self._given_secrets = launch.secrets  # before any grants are added
        needs_client = launch.attach or spec.stdin or launch.secrets
        self._client = live.process_identity(session.pid) if needs_client else None
        self._batch = _new_id() if batch_of else None
        self._parallel, self._detail, self._hidden = parallel, detail, also_hidden
        self._targets = ",".join(batch_of) or spec.target
        self._fingerprint = ""
        if launch.key:
            also_input = [launch.input_digest] if launch.input_digest else []
            whole = _digest(spec, sorted(batch_of), *also_asked, *also_input)
            # Values could be guessed from the first half, so that is deleted with them.
            without_values = _digest(replace(spec, env=dict.fromkeys(spec.env, "")), sorted(batch_of))
            self._fingerprint = f"{whole}:{without_values}"
        self._secrets: dict[str, dict[str, str]] = {}  # each run's, with its sandbox's
        self._first: Query[object] | None = None
        self.runs: list[Run] = []

    @asynccontextmanager
    async def audited(self) -> AsyncIterator[None]:
        """Audits a refusal in the block. A retry gets its first runs even if the targets are gone by now."""
        session = self._session
        with suppress(RunwatchError):  # it is refused below, once the command can be shown safely
            self._launch = session.with_secrets(self._launch, self._spec.secret_names)
        values = [
            *self._launch.secrets.values(),
            *self._hidden,
            *session.services.sandboxes.secrets_of(session.caller.workspace),
        ]
        shown = tuple(masked(word, values)[:REFUSED_LENGTH] for word in self._spec.command[:REFUSED_WORDS])
        refusal = session.caller.event("run.start", target=self._targets[:REFUSED_LENGTH], command=shown)
        async with refusals_recorded(session.services.database, refusal):
            validate(self._spec, session.with_secrets(self._launch, self._spec.secret_names))
            try:
                yield
            except Exception:
                if not (earlier := await session.services.database.read(self._earlier)):
                    raise
                self.runs = earlier
        self.runs = [session.services.runs.current(run) for run in self.runs]

    async def record(
        self, destinations: Sequence[Destination], *, first: Query[object] | None = None
    ) -> None:
        """`first` records the sandbox that is to be made for the run, in the same transaction."""
        services, self._first = self._session.services, first
        manager = services.runs
        hosts = Counter(found[0] for found in destinations if not isinstance(found, MissingTarget))
        for host in hosts:
            await services.hosts.require_writable(host)
        for host, count in hosts.items():  # with no wait between this and the claims below
            self._check_host(host, count)
        for found in destinations:
            if not isinstance(found, MissingTarget) and found[1].state is not TargetState.RUNNING:
                manager.pool.dismiss_idle(found[0], found[1].id)
        rows = [self._row(destination) for destination in destinations]
        placed = [row for row in rows if not row[0].status.finished]
        for host, count in hosts.items():
            manager.slots(host.endpoint).claims += count
        recorded = False
        try:
            for run, _, _ in placed:
                if values := self._secrets[run.id]:
                    await asyncio.to_thread(manager.vault.save, run.id, values)
            earlier = await services.database.write(lambda db: self._insert_unless_earlier(db, rows))
            self.runs, recorded = earlier or [run for run, _, _ in rows], not earlier
        finally:
            for run, spec, placement in placed:
                if recorded:
                    manager.adopt(run, spec, placement, self._secrets[run.id], recovered=False)
                else:
                    manager.slots(placement.endpoint).claims -= 1
                    manager.vault.delete(run.id)

    def _check_host(self, host: Host, count: int) -> None:
        services = self._session.services
        if self._spec.user and Capability.USER not in host.capabilities:
            raise Unsupported(f"{host.name} can't run a command as another user; name none", field="user")
        if self._spec.tty and Capability.TERMINAL not in host.capabilities:
            raise Unsupported(f"{host.name} can't give a command a terminal; run it without", field="tty")
        limits = services.runs.limits()
        if services.runs.slots(host.endpoint).claims + count > limits.runs_per_host + limits.queued_per_host:
            raise TooMany(
                f"{host.name} has its limit of {limits.queued_per_host:,} queued runs; wait, or cancel some"
            )

    def _row(self, destination: Destination) -> Row:
        caller, spec, now = self._session.caller, self._spec, datetime.now(UTC)
        run = Run(
            id=_new_id(),
            target=destination.target if isinstance(destination, MissingTarget) else destination[1].target,
            command=spec.command,
            status=Status.QUEUED,
            principal=caller.principal,
            workspace=caller.workspace,
            batch=self._batch,
            user=spec.user,
            workdir=spec.workdir,
            env_names=(*spec.env, *dict.fromkeys(spec.secret_names)),
            created_at=now,
            timeout_ms=spec.timeout_ms,
            idle_timeout_ms=spec.idle_timeout_ms,
        )
        placement = RunState(
            host="",
            endpoint=Endpoint(url=""),
            target_id="",
            client=self._client,
            attached=self._launch.attach,
            parallel=self._parallel,
            own_secrets=own_names(self._given_secrets, self._launch.secrets),
        )
        if isinstance(destination, MissingTarget):
            run = replace(run, status=Status.NOT_STARTED, reason=destination.reason, finished_at=now)
        else:
            host, target = destination
            placement = replace(
                placement, host=host.name, endpoint=host.endpoint, target_id=target.id, project=target.project
            )
            run = replace(run, missing_guarantees=() if target.isolated else (Guarantee.ISOLATION,))
            self._secrets[run.id] = self._launch.secrets
            if target.sandbox:
                run, placement = self._in_sandbox(target.sandbox, run, placement)
            whole = replace(spec, env=placement.env | spec.env, secret_names=tuple(self._secrets[run.id]))
            if caller.membership and needs_approval(caller.membership.resolved.workspace, whole):
                patience = timedelta(milliseconds=self._session.services.settings.approvals.expiry)
                run = replace(run, status=Status.WAITING, reason=WAITING)
                placement = replace(placement, approval_due=now + patience)
        return run, replace(spec, target=run.target, service=None), placement

    def _in_sandbox(self, sandbox: str, run: Run, placement: RunState) -> tuple[Run, RunState]:
        """The run's own variables and secrets win over the sandbox's."""
        env, values = (
            {name: value for name, value in given.items() if name not in run.env_names}
            for given in self._session.services.sandboxes.variables_and_secrets(sandbox)
        )
        self._secrets[run.id] = values | self._launch.secrets
        caller, live_sandbox = self._session.caller, self._session.services.sandboxes.live.get(sandbox)
        # Nobody asked for a proxy to be a secret, so a command that names it too is not refused.
        unasked = live_sandbox.internals.proxy_secrets if live_sandbox else ()
        asked = {name: value for name, value in values.items() if name not in unasked} | self._launch.secrets
        whole = replace(self._spec, env=env | self._spec.env, secret_names=tuple(asked))
        validate(whole, Launch(secrets=asked))
        placement = replace(placement, proxies=self._session.services.sandboxes.proxies_of(sandbox))
        if live_sandbox and caller.made(live_sandbox.sandbox):
            own = (
                name for name in values if name in live_sandbox.internals.own_secrets or not caller.workspace
            )
            placement = replace(placement, own_secrets=(*placement.own_secrets, *own))
        else:  # masking a short value, such as 1 or true, would spoil all output
            private = (name for name, value in env.items() if len(value) >= MIN_DISTINCTIVE_LENGTH)
            placement = replace(placement, masked_env=tuple(private))
        return (
            replace(run, sandbox=sandbox, env_names=(*env, *values, *run.env_names)),
            replace(placement, env=env, secret_names=tuple(values), staged=self._first is not None),
        )

    def _insert_unless_earlier(self, connection: sqlite3.Connection, rows: list[Row]) -> list[Run]:
        if earlier := self._earlier(connection):
            return earlier
        if self._first:
            self._first(connection)
        caller = self._session.caller
        key = caller.key(self._launch.key)
        detail = ", ".join(filter(None, [self._batch and f"batch {self._batch}", self._detail])) or None
        for run, spec, placement in rows:
            runs.insert(connection, run, spec, placement, key, self._fingerprint if key else "")
            key = None  # a batch's first run holds it
            audit.append(
                connection,
                caller.run_event(
                    run, "run.start", "waiting" if run.status is Status.WAITING else "accepted", detail
                ),
            )
            if run.status.finished:
                audit.append(connection, Caller.run_end_event(run))
        return []

    def _earlier(self, connection: sqlite3.Connection) -> list[Run]:
        caller, key = self._session.caller, self._launch.key
        if not key or not (found := runs.find_by_key(connection, caller.principal, caller.key(key) or key)):
            return []
        run, fingerprint = found
        halves = zip(fingerprint.split(":"), self._fingerprint.split(":"), strict=False)
        if run.command != self._spec.command or any(then and then != now for then, now in halves):
            raise Conflict(
                f"the key {key!r} belongs to run {run.id}, which is a different request; use another key"
            )
        if run.batch:
            return runs.search(connection, ListRuns(batch=run.batch, reverse=True, limit=MAX_BATCH_SIZE))
        return [run]


def _digest(*asked: object) -> str:
    # Defaults are left out of the encoding, so a field added later changes no earlier digest.
    return hashlib.sha256(msgspec.json.encode(asked, order="sorted")).hexdigest()


def _new_id() -> str:
    return secrets.token_hex(6)
