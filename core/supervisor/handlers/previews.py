"""Opens, lists and closes previews."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from runwatch.core.access import refusals_recorded
from runwatch.core.model.access import Permission
from runwatch.core.model.errors import InvalidInput, NotAllowed
from runwatch.core.model.previews import (
    HIGHEST_PORT,
    ClosePreview,
    ListPreviews,
    OpenPreview,
    Preview,
    WatchPreviews,
)
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session

LONGEST_TARGET = 4096


@handles(OpenPreview, changes=True)
async def open_preview(session: Session, request: OpenPreview) -> Preview:
    services, caller = session.services, session.caller
    event = caller.event("preview.open", target=request.target[:LONGEST_TARGET])
    async with refusals_recorded(services.database, event):
        for field, port in (("port", request.port), ("local_port", request.local_port)):
            if port is not None and not 0 < port <= HIGHEST_PORT:
                raise InvalidInput(f"{port} is not a port; give one from 1 to {HIGHEST_PORT}", field=field)
        if request.local_port is not None and Permission.MANAGE not in caller.permissions:
            raise NotAllowed(
                "only the owner chooses a port of the server; leave that out", field="local_port"
            )
        host, target = await session.find_target(request.target, request.service)
    async with refusals_recorded(services.database, replace(event, target=target.target)):
        return await services.previews.open(
            caller, host, target, request.port, request.local_port, all_accounts=request.all_accounts
        )


@handles(ListPreviews, needs_settings=False)
async def list_previews(session: Session, request: ListPreviews) -> list[Preview]:
    return list(filter(session.caller.sees, session.services.previews.all()))


@handles(WatchPreviews, needs_settings=False)
async def watch_previews(session: Session, request: WatchPreviews) -> AsyncGenerator[list[Preview], None]:
    sent = None
    async with aclosing(session.services.previews.watch()) as changes:
        async for previews in changes:
            if (own := list(filter(session.caller.sees, previews))) != sent:
                sent = own
                yield own


@handles(ClosePreview, changes=True, needs_settings=False)
async def close_preview(session: Session, request: ClosePreview) -> Preview:
    return await session.services.previews.close_one(session.caller, request.preview)
