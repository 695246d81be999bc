"""Background tasks that last as long as a block."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def background_tasks(*coroutines: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run the coroutines while the block runs, and cancel them when it ends.

    The first failure, of the block or of a task, ends the others and is raised as it is, not in a group.
    If the caller is cancelled at the same time, that is raised instead. A bare TaskGroup would drop the
    cancel, and the caller might go on to try again.
    """
    owner = asyncio.current_task()
    assert owner
    cancels = owner.cancelling()
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
            yield
            for task in tasks:
                task.cancel()
            if tasks:  # not left to the group, which on Python 3.11 would count a failure now as a cancel
                await asyncio.wait(tasks)
    except ExceptionGroup as failures:
        if owner.cancelling() > cancels:
            raise asyncio.CancelledError from failures.exceptions[0]
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
