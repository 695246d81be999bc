"""A cancel is never lost, whatever it coincides with: the loops that retry would go on for ever."""

import asyncio
from contextlib import suppress

import pytest

from runwatch.core.tasks import background_tasks

MOMENTS = range(8)  # turns of the loop, from before a failure until after it is raised


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def fail():
    await turns(2)
    raise OSError("broken")


async def idle():
    await asyncio.Event().wait()


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize(("side", "block"), [(fail, idle), (idle, fail)], ids=["task", "block"])
def test_a_cancel_that_comes_with_a_failure_is_kept(side, block, moment):
    async def persist():
        with suppress(OSError):
            async with background_tasks(side()):
                await block()
        await idle()

    async def cancelled():
        task = asyncio.create_task(persist())
        await turns(moment)
        task.cancel()
        await turns(20)
        return task.cancelled()

    assert asyncio.run(cancelled())


def test_a_failure_as_the_block_ends_is_raised_and_not_taken_for_a_cancel():
    async def fail_when_cancelled():
        try:
            await idle()
        finally:
            raise OSError("broken")

    async def use():
        with pytest.raises(OSError, match="broken"):
            async with background_tasks(fail_when_cancelled()):
                await turns(1)
        return asyncio.current_task().cancelling()

    assert asyncio.run(use()) == 0
