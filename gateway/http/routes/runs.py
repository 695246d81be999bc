"""Starts, lists, shows and cancels runs."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import (
    DEFAULT_GRACE_MS,
    CancelRun,
    GetRun,
    Launch,
    ListRuns,
    Run,
    RunSpec,
    StartRun,
    Status,
)
from runwatch.core.model.units import parse_duration
from runwatch.gateway.http.inputs import Input
from runwatch.gateway.http.routing import KEY_HEADER, Asked, Route
from runwatch.gateway.http.shared import shared


class Start(Input, frozen=True, kw_only=True):
    target: Annotated[str, Meta(description="HOST/NAME, a name, a sandbox's id or a Compose project")]
    command: Annotated[tuple[str, ...], Meta(description='Shell text is ["sh", "-c", TEXT]')]
    service: str | None = None
    user: str | None = None
    workdir: str | None = None
    env: dict[str, str] = msgspec.field(default_factory=dict)
    secrets: Annotated[tuple[str, ...], Meta(description="Names that the workspace is granted")] = ()
    stdin: str | None = None
    timeout_ms: int | None = None
    idle_timeout_ms: int | None = None
    grace_ms: int = DEFAULT_GRACE_MS
    max_bytes: int | None = None
    no_log: bool = False
    tty: bool = False
    bridge: bool = False


class Filters(Input, frozen=True):
    status: Annotated[str, Meta(description="One, or several with commas between")] | None = None
    target: Annotated[str, Meta(description="HOST/NAME or NAME; either may be a glob")] | None = None
    since: Annotated[str, Meta(description="An RFC 3339 time, or how long ago, as 10m")] | None = None
    principal: str | None = None
    before: Annotated[str, Meta(description="A run's id: the page after it")] | None = None
    limit: int = 50


class Cancellation(Input, frozen=True):
    reason: str | None = None


async def start_run(asked: Asked, body: Start) -> Run:
    """Start a run, without waiting for it."""
    fields = msgspec.structs.asdict(body)
    spec = RunSpec(secret_names=fields.pop("secrets"), stdin=fields.pop("stdin") is not None, **fields)
    if body.stdin is None:
        return await asked.client.call(StartRun(spec, Launch(key=asked.key)))
    stdin = body.stdin.encode()
    launch = Launch(key=asked.key, input_digest=asked.key and hashlib.sha256(stdin).hexdigest())
    return await shared(asked.connection.scope).feeder.start(asked.client, StartRun(spec, launch), stdin)


async def list_runs(asked: Asked, query: Filters) -> list[Run]:
    """List the workspace's runs, newest first."""
    request = ListRuns(
        _statuses(query.status) if query.status else (),
        query.target,
        _moment(query.since) if query.since else None,
        query.limit,
        query.before,
        query.principal,
    )
    return await asked.client.call(request)


async def get_run(asked: Asked, id: str) -> Run:
    """Show a run."""
    return await asked.client.call(GetRun(id))


async def cancel_run(asked: Asked, id: str, body: Cancellation) -> Run:
    """Ask for a run to be stopped. It is `stopping` until that is confirmed; a finished one is unchanged."""
    return await asked.client.call(CancelRun(id, body.reason))


def _statuses(text: str) -> tuple[Status, ...]:
    try:
        return tuple(dict.fromkeys(map(Status, text.split(","))))
    except ValueError:
        raise InvalidInput(f"{text[:100]!r} is not a status; give any of {', '.join(Status)}") from None


def _moment(text: str) -> datetime:
    try:
        if ":" not in text and "-" not in text:
            return datetime.now(UTC) - timedelta(milliseconds=parse_duration(text))
        moment: datetime = msgspec.convert(text, Annotated[datetime, Meta(tz=True)])
        return moment.astimezone(UTC)
    except (msgspec.ValidationError, OverflowError):
        raise InvalidInput(
            f"{text[:100]!r} is not a time; write one as 2030-01-31T12:00:00Z, or as 10m"
        ) from None


ROUTES = [
    Route("POST", "/api/runs", start_run, 202, headers=[KEY_HEADER]),
    Route("GET", "/api/runs", list_runs),
    Route("GET", "/api/runs/{id}", get_run),
    Route("POST", "/api/runs/{id}/cancel", cancel_run),
]
