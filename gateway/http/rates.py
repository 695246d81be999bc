"""Counts requests against a rate."""

import time


class Allowance:
    """A token bucket that holds one second's worth."""

    def __init__(self, per_second: int) -> None:
        self.per_second = per_second
        self._left = float(per_second)
        self._counted_at = time.monotonic()

    @property
    def left(self) -> int:
        now = time.monotonic()
        self._left = min(self.per_second, self._left + (now - self._counted_at) * self.per_second)
        self._counted_at = now
        return int(self._left)

    def take(self) -> bool:
        if not self.left:
            return False
        self._left -= 1
        return True
