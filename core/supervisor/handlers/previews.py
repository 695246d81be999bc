"""Opens, lists and closes previews."""

from collections.abc import AsyncGenerator

from msgspec.structs import replace

from runwatch.core.access import refusals_recorded
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.previews import HIGHEST_PORT, Preview
from runwatch.core.model.requests.previews import ClosePreview, ListPreviews, OpenPreview, WatchPreviews
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session

LONGEST_TARGET = 4096


@handles(OpenPreview, changes=True)
async def open_preview(session: Session, request: OpenPreview) -> Preview:
    services, caller = session.services, session.caller
    act = caller.act("preview.open", target=request.target[:LONGEST_TARGET])
    async with refusals_recorded(services.database, act):
        for field, port in (("port", request.port), ("local_port", request.local_port)):
            if port is not None and not 0 < port <= HIGHEST_PORT:
                raise InvalidInput(f"{port} is not a port; give one from 1 to {HIGHEST_PORT}", field=field)
        host, target = await session.find_target(request.target, request.service)
    async with refusals_recorded(services.database, replace(act, target=target.target)):
        return await services.previews.open(caller, host, target, request.port, request.local_port)


@handles(ListPreviews, needs_settings=False)
async def list_previews(session: Session, request: ListPreviews) -> list[Preview]:
    return session.services.previews.all()


@handles(WatchPreviews, needs_settings=False)
def watch_previews(session: Session, request: WatchPreviews) -> AsyncGenerator[list[Preview], None]:
    return session.services.previews.watch()


@handles(ClosePreview, changes=True, needs_settings=False)
async def close_preview(session: Session, request: ClosePreview) -> Preview:
    return await session.services.previews.close_one(session.caller, request.preview)
