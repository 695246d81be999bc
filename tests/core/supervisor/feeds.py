"""A feed that is read in the background, so that a test can act and then wait for the effect."""

import asyncio
import threading
from contextlib import aclosing, suppress

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.errors import RunwatchError
from tests.waiting import until


class Feed:
    def __init__(self, home, request, token=None):
        self._token = token
        self.replies, self.error, self.ended = [], None, False
        self._task = None
        self._thread = threading.Thread(target=asyncio.run, args=[self._read(home, request)], daemon=True)

    def __enter__(self):
        self._thread.start()
        until(lambda: self._task)
        return self

    def __exit__(self, *_):
        with suppress(RuntimeError):  # it has ended by itself
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    def until(self, condition, seconds=30):
        def holds():
            ended = self.ended
            value = condition()
            assert value or not ended, f"the feed ended: {self.error!r} {self.replies[-3:]}"
            return value

        try:
            return until(holds, seconds=seconds)
        except AssertionError as failure:
            failure.add_note(f"the last replies: {self.replies[-3:]}"[-3000:])
            raise

    async def _read(self, home, request):
        self._task = asyncio.current_task()
        try:
            async with (
                AsyncSupervisorClient(home, token=self._token) as client,
                aclosing(client.stream(request)) as replies,
            ):
                async for reply in replies:
                    self.replies.append(reply)
        except RunwatchError as error:
            self.error = error
        except asyncio.CancelledError:
            return
        finally:
            self.ended = True
