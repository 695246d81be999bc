"""The supervisor's life: it recovers what the last one left, listens, and shuts down when told to or idle."""

import asyncio
import itertools
import logging
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from runwatch.core import wire
from runwatch.core.access import Caller
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.runs import Prune
from runwatch.core.model.settings import Retention
from runwatch.core.paths import Paths, socket_address
from runwatch.core.store import audit
from runwatch.core.store.restore_check import RestoreCheck
from runwatch.core.store.run_state import Staleness
from runwatch.core.supervisor import spools
from runwatch.core.supervisor.connection import Connection
from runwatch.core.supervisor.handlers.prune import prune
from runwatch.core.supervisor.services import Services, Session
from runwatch.core.tasks import background_tasks

HOUSEKEEPING_SECONDS = 60
VACUUM_EVERY = 60  # rounds of housekeeping; a vacuum holds up the start of runs, so it is rare

logger = logging.getLogger(__name__)


async def serve(paths: Paths, on_ready: Callable[[], None], *, exit_when_idle: bool) -> None:
    """Run the supervisor until it shuts down. `on_ready` is called once clients can connect."""
    wire.build()  # this is cached now, before an upgrade can change the files
    services = Services(paths)
    paths.hold(paths.database)
    restore_check = RestoreCheck(paths, services.database)
    connections: set[asyncio.Task[None]] = set()
    last_busy = time.monotonic()

    def on_closed(task: asyncio.Task[None]) -> None:
        nonlocal last_busy
        last_busy = time.monotonic()
        connections.discard(task)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(Connection(services, reader, writer).serve())
        connections.add(task)
        task.add_done_callback(on_closed)

    async def shut_down_when_idle() -> None:
        nonlocal last_busy
        while not paths.is_replaced():
            if connections or services.busy:
                last_busy = time.monotonic()
            limit = services.settings.supervisor.idle_exit / 1000
            if exit_when_idle and time.monotonic() - last_busy > limit:
                break
            await asyncio.sleep(min(limit / 4, 1))
        services.shutdown.set()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, services.shutdown.set)
    try:
        await _recover(services, restore_check)
        if paths.is_replaced():  # binding would remove the socket of the next supervisor
            raise StorageFailed(f"{paths.state_dir} was deleted as the supervisor started; try again")
        with socket_address(paths.socket) as address:
            server = await asyncio.start_unix_server(accept, address, backlog=1024, limit=1 << 20)
        paths.hold(paths.socket)
        on_ready()
        async with background_tasks(shut_down_when_idle(), _housekeeping(services, restore_check)):
            await services.shutdown.wait()
        server.close()
        if not paths.is_replaced(paths.socket):
            paths.socket.unlink(missing_ok=True)
        await restore_check.renew_stamp()
    finally:
        # The runs go first, so that none is stopped because its client's connection closes.
        await services.runs.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)
        await services.close()


async def _recover(services: Services, restore_check: RestoreCheck) -> None:
    """Take over the runs, sandboxes and previews of the last supervisor, and clear its temporary files."""
    stale = await restore_check.run()
    spools.sweep(services.paths)
    with suppress(StorageFailed):  # it must start on a full disk too, and the next one tries again
        await services.database.write(audit.close_abandoned_shells, durable=False)
    await services.access.load(restored=stale is Staleness.RESTORED)
    await services.sandboxes.load()
    await services.runs.recover(stale)
    services.sandboxes.resume()
    await services.previews.recover(restored=stale is Staleness.RESTORED)


async def _housekeeping(services: Services, restore_check: RestoreCheck) -> None:
    """Apply the retention settings and do the other periodic chores, for as long as the supervisor runs."""
    session = Session(services, Caller(via="supervisor"))
    for turn in itertools.count():
        if services.paths.is_replaced():
            return
        await asyncio.to_thread(services.database.restore_reserve)
        if services.last_good_settings().retention != Retention() and not services.settings_error:
            try:
                await prune(session, Prune(), vacuum=turn % VACUUM_EVERY == 0)
            except StorageFailed as error:
                logger.warning("retention: %s", error)
        with suppress(StorageFailed):
            await services.sandboxes.snapshots.sweep()
        await asyncio.sleep(HOUSEKEEPING_SECONDS)
        if services.runs.active:
            await restore_check.renew_stamp()
