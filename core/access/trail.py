"""Writes to the audit trail."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from runwatch.core.model.errors import RunwatchError, StorageFailed
from runwatch.core.store import audit
from runwatch.core.store.audit import Act
from runwatch.core.store.database import Database

logger = logging.getLogger(__name__)


async def record(database: Database, act: Act, *, urgent: bool = False) -> None:
    await database.write(lambda connection: audit.append(connection, act), urgent=urgent)


async def record_if_possible(database: Database, act: Act, *, urgent: bool = True) -> None:
    """For what has happened already, or must work on a full disk too."""
    try:
        await record(database, act, urgent=urgent)
    except StorageFailed as error:
        logger.error("%s (%s) has no audit entry: %s", act.action, act.target or act.detail, error)


async def record_refusal(database: Database, act: Act, error: RunwatchError) -> None:
    """Once for each error, however many layers it passes."""
    if not error.audited:
        error.audited = True
        with suppress(StorageFailed):  # the caller is better served by the first error
            await record(database, replace(act, outcome="refused", detail=error.message))


@asynccontextmanager
async def refusals_recorded(database: Database, act: Act) -> AsyncIterator[None]:
    """An error in the block is audited as a refusal of `act`, and passed on."""
    try:
        yield
    except RunwatchError as error:
        await record_refusal(database, act, error)
        raise
