"""The first step of a run's life: the request is checked, stored with its audit entry, and then started."""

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
from runwatch.core.runs.approval import WAITING_REASON
from runwatch.core.runs.command import MIN_DISTINCTIVE_LENGTH, validate
from runwatch.core.runs.live import process_identity
from runwatch.core.runs.secrets import masked
from runwatch.core.store import audit, runs
from runwatch.core.store.database import Query
from runwatch.core.store.run_state import ApprovalRequest, ClientProcess, Location, RunState, Variables
from runwatch.core.supervisor.services import Session

MAX_BATCH_SIZE = 1000
MAX_AUDITED_WORDS, MAX_AUDITED_LENGTH = 64, 1024  # how much of a refused command is audited


class MissingTarget(NamedTuple):
    """A batch's target that could not be found. Its run is recorded as not started."""

    target: str
    reason: str


Destination = tuple[Host, Target] | MissingTarget
Row = tuple[Run, RunSpec, RunState]


class Submission:
    """One request to run a command, in one target or in each target of a batch.

    Find the targets and call `record` inside `async with submission.audited()`, and then read `runs`.
    """

    def __init__(
        self,
        session: Session,
        spec: RunSpec,
        launch: Launch,
        *,
        batch_of: Sequence[str] = (),
        parallel: int | None = None,
        detail: str | None = None,
        fingerprint_extras: Sequence[object] = (),
        other_secrets: Iterable[str] = (),
    ) -> None:
        """Describe the request.

        `batch_of` names a batch's targets, and `detail` goes into the audit entry. `fingerprint_extras` is
        whatever else must match for a request with the same key to count as a repeat. `other_secrets` has
        more values to mask if a refused command is audited.
        """
        self._session, self._spec, self._launch = session, spec, launch
        self._given_secrets = launch.secrets  # before any grants are added
        needs_client = launch.attach or spec.stdin or launch.secrets
        self._client = process_identity(session.pid) if needs_client else None
        self._batch = _new_id() if batch_of else None
        self._parallel, self._detail, self._other_secrets = parallel, detail, other_secrets
        self._targets = ",".join(batch_of) or spec.target
        self._fingerprint = ""
        if launch.key:  # the fingerprint tells a repeat of this request from another with the same key
            also_input = [launch.input_digest] if launch.input_digest else []
            whole = _digest(spec, sorted(batch_of), *fingerprint_extras, *also_input)
            # Values could be guessed from the first half, so that is deleted with them.
            without_values = _digest(replace(spec, env=dict.fromkeys(spec.env, "")), sorted(batch_of))
            self._fingerprint = f"{whole}:{without_values}"
        self._secrets: dict[str, dict[str, str]] = {}  # by run id, with those of the run's sandbox
        self._insert_sandbox: Query[object] | None = None
        self.runs: list[Run] = []  # the result

    @asynccontextmanager
    async def audited(self) -> AsyncIterator[None]:
        """Validate the request, and audit any refusal of it that the block raises.

        A repeat of an earlier request gets that one's runs instead, even if the targets are gone by now.
        """
        session = self._session
        with suppress(RunwatchError):  # it is refused below, once the command can be shown safely
            self._launch = session.with_secrets(self._launch, self._spec.secret_names)
        values = [
            *self._launch.secrets.values(),
            *self._other_secrets,
            *session.services.sandboxes.secrets_of(session.caller.workspace),
        ]
        command = tuple(
            masked(word, values)[:MAX_AUDITED_LENGTH] for word in self._spec.command[:MAX_AUDITED_WORDS]
        )
        refusal = session.caller.event(
            "run.start", target=self._targets[:MAX_AUDITED_LENGTH], command=command
        )
        async with refusals_recorded(session.services.database, refusal):
            validate(self._spec, session.with_secrets(self._launch, self._spec.secret_names))
            try:
                yield
            except Exception:
                if not (earlier := await session.services.database.read(self._find_earlier)):
                    raise
                self.runs = earlier
        self.runs = [session.services.runs.current(run) for run in self.runs]

    async def record(
        self, destinations: Sequence[Destination], *, insert_sandbox: Query[object] | None = None
    ) -> None:
        """Store a run for each destination, all or none, and hand them to the manager.

        `insert_sandbox` stores the sandbox that is to be made for the run, in the same transaction.
        """
        services, self._insert_sandbox = self._session.services, insert_sandbox
        manager = services.runs
        hosts = Counter(found[0] for found in destinations if not isinstance(found, MissingTarget))
        for host in hosts:
            await services.hosts.require_writable(host)
        for host, count in hosts.items():  # nothing may be awaited between this check and the claims below
            self._check_host(host, count)
        for found in destinations:
            if not isinstance(found, MissingTarget) and found[1].state is not TargetState.RUNNING:
                services.pool.dismiss_idle(found[0], found[1].id)
        rows = [self._new_row(destination) for destination in destinations]
        to_start = [row for row in rows if not row[0].status.finished]
        for host, count in hosts.items():
            manager.slots(host.endpoint).claims += count
        recorded = False
        try:
            for run, _, _ in to_start:
                if values := self._secrets[run.id]:
                    await asyncio.to_thread(manager.secrets.save, run.id, values)
            earlier = await services.database.write(lambda db: self._insert_unless_earlier(db, rows))
            self.runs, recorded = earlier or [run for run, _, _ in rows], not earlier
        finally:
            for run, spec, state in to_start:
                if recorded:
                    manager.add(run, spec, state, self._secrets[run.id], recovered=False)
                else:
                    manager.slots(state.location.endpoint).claims -= 1
                    manager.secrets.delete(run.id)

    def _check_host(self, host: Host, count: int) -> None:
        """Raise an error if the host can't do what is asked, or has no room to queue `count` more runs."""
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

    def _new_row(self, destination: Destination) -> Row:
        """Return the record, the spec and the first state of a new run, and note its secrets."""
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
        state = RunState(
            location=Location(host="", endpoint=Endpoint(url=""), target_id=""),
            client=ClientProcess(self._client, self._launch.attach),
            variables=Variables(own_secrets=own_names(self._given_secrets, self._launch.secrets)),
            parallel=self._parallel,
        )
        if isinstance(destination, MissingTarget):
            run = replace(run, status=Status.NOT_STARTED, reason=destination.reason, finished_at=now)
        else:
            host, target = destination
            owns_sandbox = bool(target.sandbox and self._insert_sandbox)
            location = Location(host.name, host.endpoint, target.id, target.project, owns_sandbox)
            run = replace(run, missing_guarantees=() if target.isolated else (Guarantee.ISOLATION,))
            variables, self._secrets[run.id] = state.variables, self._launch.secrets
            if target.sandbox:
                run, variables = self._add_sandbox_variables(target.sandbox, run, variables)
            state = replace(state, location=location, variables=variables)
            whole = replace(spec, env=variables.env | spec.env, secret_names=tuple(self._secrets[run.id]))
            if caller.membership and needs_approval(caller.membership.resolved.workspace, whole):
                expiry = timedelta(milliseconds=self._session.services.settings.approvals.expiry)
                run = replace(run, status=Status.WAITING, reason=WAITING_REASON)
                state = replace(state, approval=ApprovalRequest(now + expiry))
        return run, replace(spec, target=run.target, service=None), state

    def _add_sandbox_variables(self, sandbox: str, run: Run, variables: Variables) -> tuple[Run, Variables]:
        """Add the sandbox's variables and secrets to a run. Where names clash, the run's own win."""
        env, values = (
            {name: value for name, value in given.items() if name not in run.env_names}
            for given in self._session.services.sandboxes.variables_and_secrets(sandbox)
        )
        self._secrets[run.id] = values | self._launch.secrets
        caller, live_sandbox = self._session.caller, self._session.services.sandboxes.live.get(sandbox)
        # Nobody asked for a proxy to be a secret, so a command that names it too is not refused.
        proxy_secrets = live_sandbox.internals.proxy_secrets if live_sandbox else ()
        asked = {
            name: value for name, value in values.items() if name not in proxy_secrets
        } | self._launch.secrets
        whole = replace(self._spec, env=env | self._spec.env, secret_names=tuple(asked))
        validate(whole, Launch(secrets=asked))
        variables = replace(variables, proxies=self._session.services.sandboxes.proxies_of(sandbox))
        if live_sandbox and caller.made(live_sandbox.sandbox):
            own = (
                name for name in values if name in live_sandbox.internals.own_secrets or not caller.workspace
            )
            variables = replace(variables, own_secrets=(*variables.own_secrets, *own))
        else:  # masking a short value, such as 1 or true, would spoil all output
            private = (name for name, value in env.items() if len(value) >= MIN_DISTINCTIVE_LENGTH)
            variables = replace(variables, masked_env=tuple(private))
        return (
            replace(run, sandbox=sandbox, env_names=(*env, *values, *run.env_names)),
            replace(variables, env=env, secret_names=tuple(values)),
        )

    def _insert_unless_earlier(self, connection: sqlite3.Connection, rows: list[Row]) -> list[Run]:
        """Insert the runs, unless the key has been used for this request before. Then return those runs."""
        if earlier := self._find_earlier(connection):
            return earlier
        if self._insert_sandbox:
            self._insert_sandbox(connection)
        caller = self._session.caller
        key = caller.key(self._launch.key)
        detail = ", ".join(filter(None, [self._batch and f"batch {self._batch}", self._detail])) or None
        for run, spec, state in rows:
            runs.insert(connection, run, spec, state, key, self._fingerprint if key else "")
            key = None  # only a batch's first run holds the key
            audit.append(
                connection,
                caller.run_event(
                    run, "run.start", "waiting" if run.status is Status.WAITING else "accepted", detail
                ),
            )
            if run.status.finished:
                audit.append(connection, Caller.run_end_event(run))
        return []

    def _find_earlier(self, connection: sqlite3.Connection) -> list[Run]:
        """Return the runs that this key has started. Raise Conflict if that was for a different request."""
        caller, key = self._session.caller, self._launch.key
        if not key or not (found := runs.find_by_key(connection, caller.principal, caller.key(key) or key)):
            return []
        run, fingerprint = found
        halves = zip(fingerprint.split(":"), self._fingerprint.split(":"), strict=False)
        if run.command != self._spec.command or any(
            stored_half and stored_half != half for stored_half, half in halves
        ):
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
