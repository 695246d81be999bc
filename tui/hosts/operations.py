"""What can be done to a host, with the questions on the way. Each runs in a worker."""

import os
from typing import Any

from textual.app import App, SuspendNotSupported

from runwatch.core.client.aio import AsyncClient
from runwatch.core.client.signing_in import run_login, terminal_helps, trust_host_key
from runwatch.core.model.display import printable
from runwatch.core.model.errors import HostUnreachable, NotAllowed, RunwatchError, Unsupported
from runwatch.core.model.hosts import (
    AddHost,
    BeginLogin,
    CheckHosts,
    EditHost,
    HostInfo,
    LoginCommand,
    RemoveHost,
)
from runwatch.core.model.runs import ListRuns, Status
from runwatch.tui.hosts.questions import MOST_RUNS, ask_to_remove, ask_to_trust


async def save(app: App[Any], client: AsyncClient, request: AddHost | EditHost) -> HostInfo:
    """Send the request, and again once the person has trusted the host's key or signed in."""
    asked: list[dict[str, str]] = []
    while True:
        try:
            return await client.call(request)
        except HostUnreachable as error:
            details = error.details
            if details in asked or not ("line" in details or terminal_helps(details)):
                raise
            asked.append(details)
            if terminal_helps(details):
                await log_in(app, client, BeginLogin(request.name, request.endpoint))
            elif await app.push_screen_wait(ask_to_trust(error.message, details)):
                trust_host_key(details)
            else:
                raise NotAllowed("the host key was not trusted, so nothing was saved") from None


async def log_in(app: App[Any], client: AsyncClient, request: BeginLogin) -> None:
    """Lend the terminal to `ssh` for its questions, unless the host is signed in to already."""
    if not (command := await client.call(request)):
        return
    try:
        # Textual does not take the terminal back if the block raises, so the error is carried out of it.
        with app.suspend():
            failure = _run_login(request.name, command)
    except SuspendNotSupported:
        failure = Unsupported("the dashboard has no terminal to lend; use `runwatch host login`")
    if failure:
        raise failure


def _run_login(name: str, command: LoginCommand) -> RunwatchError | None:
    os.write(1, f"runwatch: signing in to {printable(name)}; Ctrl-C goes back to the dashboard\n".encode())
    try:
        run_login(command)
    except KeyboardInterrupt:
        return NotAllowed("the sign-in was called off")
    except RunwatchError as error:
        os.write(1, b"runwatch: press Enter to go back to the dashboard\n")  # which would hide the reason
        os.read(0, 1024)
        return error
    return None


async def check(app: App[Any], client: AsyncClient, name: str) -> HostInfo:
    asked: set[str] = set()
    while True:
        [host] = [answer async for answer in client.stream(CheckHosts(name))]
        line = host.problem_details.get("line")
        if not line or line in asked:
            return host
        asked.add(line)
        if not await app.push_screen_wait(ask_to_trust(host.problem or "", host.problem_details)):
            return host
        trust_host_key(host.problem_details)


async def remove(app: App[Any], client: AsyncClient, host: HostInfo) -> None:
    statuses = tuple(status for status in Status if not status.finished)
    unfinished = await client.call(ListRuns(statuses, target=f"{host.name}/*", limit=MOST_RUNS))
    if await app.push_screen_wait(ask_to_remove(host, unfinished)):
        await client.call(RemoveHost(host.name))
