"""An open preview: it serves its port for as long as its target runs."""

import asyncio
import socket
from functools import partial

from msgspec.structs import replace

from runwatch.core.hosts.base import Inspection
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.previews import Preview
from runwatch.core.previews.listener import serve
from runwatch.core.previews.route import Route
from runwatch.core.previews.saved import Saved
from runwatch.core.tasks import background_tasks

LOOK_SECONDS, LONGEST_PAUSE = 1, 15


class LivePreview:
    def __init__(self, saved: Saved, listener: socket.socket, route: Route) -> None:
        self.saved, self.listener, self.route = saved, listener, route
        self._ending: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self.released = asyncio.Event()

    @property
    def preview(self) -> Preview:
        return replace(self.saved.preview, relay=self.route.way)

    async def serve(self, hosts: HostRegistry) -> str | None:
        """Returns what became of the target, or None if it was told to end."""
        try:
            permit = partial(hosts.require_writable, self.route.host)
            async with background_tasks(
                serve(self.listener, self.route, permit, self.saved.preview.all_accounts)
            ):
                watching = asyncio.create_task(self._outlast_target())
                try:
                    await asyncio.wait([watching, self._ending], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    watching.cancel()
                    await asyncio.wait([watching])
            return None if watching.cancelled() else watching.result()
        finally:
            self.listener.close()
            await self.route.close()
            self.released.set()

    async def end(self) -> None:
        if not self._ending.done():
            self._ending.set_result(None)
        await self.released.wait()

    def fate(self, now: Inspection | None) -> str | None:
        """None while the target that it was opened for runs."""
        if now is None:
            return "its target was removed"
        if now.state not in (TargetState.RUNNING, TargetState.PAUSED):
            return "its target stopped"
        return "its target was restarted" if now.incarnation != self.saved.incarnation else None

    async def _outlast_target(self) -> str | None:
        pause = LOOK_SECONDS
        while True:
            try:
                if fate := self.fate(await self.route.host.inspect(self.saved.target_id)):
                    return fate
                pause = LOOK_SECONDS
            except HostFailed:  # a broken link says nothing of the target
                pause = min(pause * 2, LONGEST_PAUSE)
            await asyncio.sleep(pause)
