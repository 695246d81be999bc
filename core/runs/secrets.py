"""A run's secrets: where their values are stored, and how they are masked in its output."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import msgspec

from runwatch.core import disk
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.runs import MASK


class SecretStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, run_id: str, values: Mapping[str, str]) -> None:
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with open(
                self._folder / run_id, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                file.write(msgspec.json.encode(values))
                file.flush()
                disk.sync(file.fileno())
        except OSError as error:
            self.delete(run_id)
            raise StorageFailed(
                f"can't keep a secret in {self._folder} ({error.strerror}); check that disk"
            ) from None

    def load(self, run_id: str) -> dict[str, str] | None:
        try:
            return msgspec.json.decode((self._folder / run_id).read_bytes(), type=dict[str, str])
        except (OSError, msgspec.DecodeError):
            return None

    def delete(self, run_id: str) -> None:
        (self._folder / run_id).unlink(missing_ok=True)

    def delete_all_except(self, run_ids: Collection[str]) -> None:
        for path in self._folder.glob("*"):
            if path.name not in run_ids:
                path.unlink()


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
