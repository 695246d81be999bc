"""Requests about interactive shells: open one, and pass on its keys and its size. Keys are never stored."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from runwatch.core.access import record, record_if_possible, refusals_recorded
from runwatch.core.model.errors import HostFailed, HostUnreachable, InvalidInput, NotFound
from runwatch.core.model.hosts import OpenShell, ShellOutput, WriteShell
from runwatch.core.runs import shell as shells
from runwatch.core.runs.shell import Shell
from runwatch.core.store.audit import AuditEvent
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session

MAX_TERMINAL_SIDE = 65535
MAX_OPTION_LENGTH = 4096

_open_shells: dict[tuple[str, str], Shell] = {}  # by principal and name


@handles(OpenShell)
async def open_shell(session: Session, request: OpenShell) -> AsyncGenerator[ShellOutput]:
    """Open a shell and stream its output until it ends. An empty first reply says that it is open."""
    services, name = session.services, secrets.token_hex(8)
    opening = asyncio.create_task(_start(session, request))
    code, ending = None, None
    try:
        shell, event, began = await asyncio.shield(opening)
        _open_shells[session.caller.principal, name] = shell
        yield ShellOutput(name)
        while data := await shell.read():
            yield ShellOutput(name, data)
        if (code := await shell.exit_code()) is None:
            raise HostUnreachable(
                f"the shell in {event.target} was lost with its link or its container; open another"
            )
        ending = f"exit {code}"
    except HostFailed as error:
        ending = f"lost: {error.message}"
        raise
    finally:
        _open_shells.pop((session.caller.principal, name), None)
        await asyncio.wait([opening])
        if not opening.cancelled() and not opening.exception():
            shell, event, began = opening.result()
            ending = (
                ending
                or f"hung up, as {'the supervisor' if services.shutdown.is_set() else 'its client'} left"
            )
            closed = replace(
                event,
                action="shell.close",
                outcome="done",
                detail=f"after {time.monotonic() - began:.1f}s, {ending}",
            )
            await shell.close()
            await record_if_possible(services.database, closed)
    yield ShellOutput(name, ended=True, exit_code=code)


@handles(WriteShell, needs_settings=False)
async def write_shell(session: Session, request: WriteShell) -> None:
    """Pass keys, or a new terminal size, to one of the caller's open shells."""
    if not (shell := _open_shells.get((session.caller.principal, request.shell))):
        raise NotFound("that shell is not open; open another with `runwatch shell`")
    if request.size:
        _check_size(*request.size)
        await shell.resize(*request.size)
    if request.data:
        await shell.write(request.data)


async def _start(session: Session, request: OpenShell) -> tuple[Shell, AuditEvent, float]:
    """Open the shell and audit that. Return it, with its audit event and the time at which it opened."""
    services, caller = session.services, session.caller
    event = caller.event("shell.open", "accepted", target=request.target[:MAX_OPTION_LENGTH])
    async with refusals_recorded(services.database, event):
        _validate(request)
        host, target = await session.find_target(request.target, request.service)
    options = [f"{word} {value}" for word, value in (("as", request.user), ("in", request.workdir)) if value]
    event = replace(event, target=target.target, detail=" ".join(options) or None)
    async with refusals_recorded(services.database, event):
        await services.hosts.require_writable(host)
        env, secret_values = services.sandboxes.variables_and_secrets(target.sandbox)
        env = services.sandboxes.proxies_of(target.sandbox) | env | secret_values
        shell = await shells.open_shell(services.pool, host, target, request, env)
    event = replace(event, command=(shell.program,))
    try:
        await record(services.database, event)  # before anything can be typed
    except BaseException:
        await shell.close()
        raise
    return shell, event, time.monotonic()


def _validate(request: OpenShell) -> None:
    _check_size(request.rows, request.columns)
    if not re.fullmatch(r"[\w.+-]{1,64}", request.term, re.ASCII):
        raise InvalidInput("that is not the name of a terminal; set TERM to one, such as xterm")
    for option, value in (("--user", request.user), ("--workdir", request.workdir)):
        if value and ("\0" in value or len(value) > MAX_OPTION_LENGTH):
            raise InvalidInput(f"{option} has a NUL or over {MAX_OPTION_LENGTH:,} characters; correct it")


def _check_size(rows: int, columns: int) -> None:
    if not (0 < rows <= MAX_TERMINAL_SIDE and 0 < columns <= MAX_TERMINAL_SIDE):
        raise InvalidInput(f"a terminal has 1 to {MAX_TERMINAL_SIDE:,} rows and columns; give such a size")
