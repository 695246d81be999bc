"""What can be done to a host, with the questions on the way. Each runs in a worker."""

from typing import Any

from textual.app import App

from runwatch.core.client.aio import AsyncClient
from runwatch.core.client.trust import trust_host_key
from runwatch.core.model.errors import NotAllowed, UnknownHostKey
from runwatch.core.model.hosts import HostInfo
from runwatch.core.model.requests.hosts import AddHost, CheckHosts, EditHost, RemoveHost
from runwatch.core.model.requests.runs import ListRuns
from runwatch.core.model.runs import Status
from runwatch.tui.hosts.questions import MOST_RUNS, ask_to_remove, ask_to_trust


async def save(app: App[Any], client: AsyncClient, request: AddHost | EditHost) -> HostInfo:
    """Tries again after each key that is trusted: every jump host has its own."""
    asked: set[str] = set()
    while True:
        try:
            return await client.call(request)
        except UnknownHostKey as error:
            if error.details["line"] in asked:
                raise
            asked.add(error.details["line"])
            if not await app.push_screen_wait(ask_to_trust(error.message, error.details)):
                raise NotAllowed("the host key was not trusted, so nothing was saved") from None
            trust_host_key(error.details)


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
