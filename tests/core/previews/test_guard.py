import asyncio

import pytest

from runwatch.core.model.output import Stream
from runwatch.core.previews.guard import Guard


class Scripted:
    """A real guard's answer can't be made to arrive in a given turn of the loop."""

    def __init__(self):
        self.output = asyncio.Queue()

    async def read(self):
        return await self.output.get()

    async def write(self, data):
        pass

    def close(self):
        self.output.put_nowait(None)


@pytest.mark.parametrize("turns", range(4))
def test_a_cancel_that_comes_with_an_answer_is_kept(turns):
    async def keep_asking(guard):
        while True:
            await guard.ask("rows", "any")

    async def cancelled():
        process = Scripted()
        guard = Guard(process)
        asking = asyncio.create_task(keep_asking(guard))
        await asyncio.sleep(0)
        process.output.put_nowait((Stream.STDOUT, b".\n"))
        for _ in range(turns):
            await asyncio.sleep(0)
        asking.cancel()
        await asyncio.wait([asking], timeout=5)
        await guard.close()
        return asking.cancelled()

    assert asyncio.run(cancelled())
