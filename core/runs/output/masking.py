"""Masks secrets in a stream, the same way however it is cut into chunks."""

import re
from collections.abc import Iterable, Mapping

from runwatch.core.model.runs import MASK

SHORTEST_PART = 4  # of a secret that a gap cut in two, for it to be masked too


class Masker:
    def __init__(self, values: Iterable[str]) -> None:
        self._numbers = {value.encode(): number for number, value in enumerate(values) if value}
        self._secrets = sorted(self._numbers, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._after_gap = False
        self.idle = not self._secrets
        self.held = b""  # what may yet turn out to be a secret
        self.found: list[tuple[int, int]] = []  # each mask in what was last returned: where, and which value

    def feed(self, data: bytes) -> bytes:
        if self.idle:
            return data
        return self._mask(self.held + data, final=False)

    def flush(self, *, gap: bool = False) -> bytes:
        held, self.held, self.found = self.held, b"", []
        if gap and len(held) >= SHORTEST_PART:
            shown, self.found = MASK, [(0, -1)]
        else:
            shown = self._mask(held, final=True) if held else b""
        self._after_gap = gap
        return shown

    def _mask(self, data: bytes, *, final: bool) -> bytes:
        shown, start, self.found = bytearray(), 0, []
        if self._after_gap and (start := self._leading_part(data)):
            self.found.append((0, -1))
            shown += MASK
        self._after_gap = False
        undecided = len(data) if final else self._first_open_prefix(data, start)
        for match in self._pattern.finditer(data, start):
            if match.start() >= undecided:
                break
            shown += data[start : match.start()]
            self.found.append((len(shown), self._numbers[match[0]]))
            shown += MASK
            start = match.end()
            if start > undecided:
                undecided = self._first_open_prefix(data, start)
        self.held = data[undecided:]
        return b"".join([shown, data[start:undecided]])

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


def printed_forms(secrets: Mapping[str, str], *, tty: bool) -> list[str]:
    """Returns the texts to mask. Each one's place in the list depends only on the secrets' names."""
    values = [secrets[name] for name in sorted(secrets)]
    trimmed = [value.strip() for value in values]
    unquoted = [re.sub("[ \t\n]+", " ", value) for value in trimmed]  # as `echo $NAME` prints it
    forms = [*values, *(form if len(form) >= SHORTEST_PART else "" for form in trimmed + unquoted)]
    return [*forms, *(form.replace("\n", "\r\n") for form in forms if tty)]  # as a terminal prints them


def masked(text: str, values: Iterable[str]) -> str:
    masker = Masker(values)
    return (masker.feed(text.encode()) + masker.flush()).decode()
