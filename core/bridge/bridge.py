"""One run's bridge, from before its command starts until that has ended, through any number of breaks."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from runwatch.core.bridge.link import Link
from runwatch.core.bridge.protocol import Server
from runwatch.core.bridge.toolbox import Outside, Toolbox
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.runs import Status
from runwatch.core.runs.context import RunContext, backoff
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.link.orders import CONFIG_VARIABLE
from runwatch.core.tasks import beside

MOST_UNANSWERED = 64
KEPT_ANSWERS, KEPT_BYTES = 256, 16 << 20  # to give again, should a break have swallowed them
START_SECONDS, CLOSE_SECONDS = 30, 5

logger = logging.getLogger(__name__)


@asynccontextmanager
async def bridged(outside: Outside, context: RunContext) -> AsyncIterator[Ending | None]:
    """Gives an ending if the command must not start. A supervisor that leaves lets the files be."""
    bridge = _Bridge(context, Server(Toolbox(context, outside)))
    try:
        if not (ending := await bridge.prepare()):
            async with beside(bridge.serve(), bridge.abort_when_stopped()):
                yield None
            await bridge.remove_files()
        else:
            yield ending
    finally:
        await bridge.close()


class _Bridge:
    def __init__(self, context: RunContext, server: Server) -> None:
        self._context, self._live, self._server = context, context.live, server
        # Named as a journal is, so that what a break leaves is swept as one.
        self._name = f"{context.pool.journal_prefix}b-{context.live.id}"
        self._link: Link | None = None
        self._working: dict[str, asyncio.Task[None]] = {}
        self._answers: OrderedDict[str, bytes] = OrderedDict()

    async def prepare(self) -> Ending | None:
        live, delays = self._live, backoff()
        give_up_at = asyncio.get_running_loop().time() + START_SECONDS
        while CONFIG_VARIABLE not in live.placement.env:
            try:
                self._link = await Link.open(self._context.place, self._name)
            except HostFailed as error:
                if not isinstance(error, HostUnreachable) or asyncio.get_running_loop().time() > give_up_at:
                    return Ending(Status.NOT_STARTED, f"its bridge could not be opened: {error.message}")
                await asyncio.sleep(next(delays))
            else:  # stored with its start
                live.placement = replace(
                    live.placement, env=live.placement.env | {CONFIG_VARIABLE: self._link.config_path}
                )
        return None

    async def serve(self) -> None:
        delays = backoff()
        while True:
            try:
                link = self._link = self._link or await Link.open(self._context.place, self._name)
                async with beside(self._fail_with_the_run()):
                    while True:
                        await self._take(*await link.receive())
                        delays = backoff()
            except HostFailed as error:
                logger.info("run %s: %s", self._live.id, error)
                self._drop_link()
            await asyncio.sleep(next(delays))

    async def abort_when_stopped(self) -> None:
        await self._live.until(lambda: self._live.run.stopping)
        self._server.abort_calls()

    async def remove_files(self) -> None:
        await self._end_calls()
        with suppress(HostFailed, TimeoutError):  # they go at the next contact
            async with asyncio.timeout(CLOSE_SECONDS):
                self._link = self._link or await Link.open(self._context.place, self._name)
                await self._link.remove_files()

    async def close(self) -> None:
        self._drop_link()
        await self._end_calls()

    async def _fail_with_the_run(self) -> None:
        """The run's own link is the one that notices silence."""
        await self._live.until(lambda: self._live.run.connected)
        await self._live.until(lambda: not self._live.run.connected)
        raise HostUnreachable("the run's link broke")

    async def _take(self, message_id: str, text: bytes) -> None:
        if message_id in self._answers:
            await self._deliver(message_id)
        elif message_id not in self._working:
            while len(self._working) >= MOST_UNANSWERED:
                await asyncio.wait(self._working.values(), return_when=asyncio.FIRST_COMPLETED)
            self._working[message_id] = asyncio.create_task(self._work(message_id, text))

    async def _work(self, message_id: str, text: bytes) -> None:
        try:
            self._answers[message_id] = await self._server.answer(message_id, text)
            await self._deliver(message_id)
            while len(self._answers) > KEPT_ANSWERS or sum(map(len, self._answers.values())) > KEPT_BYTES:
                self._answers.popitem(last=False)
        except Exception:
            logger.exception("run %s: a message over its bridge failed", self._live.id)
        finally:
            del self._working[message_id]

    async def _deliver(self, message_id: str) -> None:
        if link := self._link:
            with suppress(HostFailed):  # the next relay asks again
                await link.answer(message_id, self._answers[message_id])

    async def _end_calls(self) -> None:
        working = list(self._working.values())
        for task in working:
            task.cancel()
        await asyncio.gather(*working, return_exceptions=True)

    def _drop_link(self) -> None:
        if self._link:
            self._link.close()
            self._link = None
