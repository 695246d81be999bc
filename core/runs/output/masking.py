"""Masks secrets in a stream, the same way however it is cut into chunks."""

import re
from collections.abc import Iterable

MASK = b"***"
SHORTEST_PART = 4  # of a secret that a gap cut in two, for it to be masked too


class Masker:
    def __init__(self, values: Iterable[str]) -> None:
        self._secrets = sorted({value.encode() for value in values if value}, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._after_gap = False
        self.idle = not self._secrets
        self.held = b""  # what may yet turn out to be a secret

    def feed(self, data: bytes) -> bytes:
        if self.idle:
            return data
        data, parts, start = self.held + data, [], 0
        if self._after_gap and (start := self._leading_part(data)):
            parts.append(MASK)
        self._after_gap = False
        undecided = self._first_open_prefix(data, start)
        for match in self._pattern.finditer(data, start):
            if match.start() >= undecided:
                break
            parts += (data[start : match.start()], MASK)
            start = match.end()
            if start > undecided:
                undecided = self._first_open_prefix(data, start)
        self.held = data[undecided:]
        return b"".join([*parts, data[start:undecided]])

    def flush(self, *, gap: bool = False) -> bytes:
        held, self.held, self._after_gap = self.held, b"", gap
        if gap and len(held) >= SHORTEST_PART:
            return MASK
        return self._pattern.sub(MASK, held) if held else b""

    def _first_open_prefix(self, data: bytes, start: int) -> int:
        """Where the longest ending of `data` begins that more bytes could make a secret."""
        first, view = len(data), memoryview(data)
        for secret in self._secrets:
            at = max(start, len(data) - len(secret) + 1)
            while (at := data.find(secret[:1], at, first)) >= 0:
                if secret.startswith(view[at:]):
                    first = at
                    break
                at += 1
        return first

    def _leading_part(self, data: bytes) -> int:
        return max(
            (
                len(secret) - at
                for secret in self._secrets
                for at in range(1, len(secret) - SHORTEST_PART + 1)
                if data.startswith(memoryview(secret)[at:])
            ),
            default=0,
        )


def masked(text: str, values: Iterable[str]) -> str:
    masker = Masker(values)
    return (masker.feed(text.encode()) + masker.flush()).decode()
