"""Secrets: where their values are stored, and how they are masked in a run's output."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import msgspec

from runwatch.core import disk
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.runs import MASK

MIN_MASKED_PART = 4  # a part of a secret that a gap cut in two is masked if it is at least this long


class SecretStore:
    """A private file of values for each run or sandbox, so that they are still masked after a recovery."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, owner_id: str, values: Mapping[str, str]) -> None:
        """Write the values, and return once they are on the disk."""
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with open(
                self._folder / owner_id, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                file.write(msgspec.json.encode(values))
                file.flush()
                disk.sync(file.fileno())
        except OSError as error:
            self.delete(owner_id)
            raise StorageFailed(
                f"can't keep a secret in {self._folder} ({error.strerror}); check that disk"
            ) from None

    def load(self, owner_id: str) -> dict[str, str] | None:
        """Return the values, or None if their file is missing or damaged."""
        try:
            return msgspec.json.decode((self._folder / owner_id).read_bytes(), type=dict[str, str])
        except (OSError, msgspec.DecodeError):
            return None

    def delete(self, owner_id: str) -> None:
        (self._folder / owner_id).unlink(missing_ok=True)

    def delete_all_except(self, owner_ids: Collection[str]) -> None:
        for path in self._folder.glob("*"):
            if path.name not in owner_ids:
                path.unlink()


class Masker:
    """Masks secrets in a stream, in the same way however that is cut into chunks."""

    def __init__(self, values: Iterable[str]) -> None:
        self._numbers = {value.encode(): number for number, value in enumerate(values) if value}
        self._secrets = sorted(self._numbers, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._after_gap = False
        self.is_empty = not self._secrets
        self.held = b""  # the last bytes, which may yet turn out to be a secret
        # For each mask in what was last returned: its position, and its value's number, or -1 for a part.
        self.found: list[tuple[int, int]] = []

    def feed(self, data: bytes) -> bytes:
        """Return the next bytes, masked. Whatever could be the start of a secret is held back."""
        if self.is_empty:
            return data
        return self._mask(self.held + data, final=False)

    def flush(self, *, gap: bool = False) -> bytes:
        """Return what was held back, at the end of the stream or before a gap in it."""
        held, self.held, self.found = self.held, b"", []
        if gap and len(held) >= MIN_MASKED_PART:
            visible, self.found = MASK, [(0, -1)]
        else:
            visible = self._mask(held, final=True) if held else b""
        self._after_gap = gap
        return visible

    def _mask(self, data: bytes, *, final: bool) -> bytes:
        visible, start, self.found = bytearray(), 0, []
        if self._after_gap and (start := self._leading_part_length(data)):
            self.found.append((0, -1))
            visible += MASK
        self._after_gap = False
        undecided = len(data) if final else self._start_of_possible_secret(data, start)
        for match in self._pattern.finditer(data, start):
            if match.start() >= undecided:
                break
            visible += data[start : match.start()]
            self.found.append((len(visible), self._numbers[match[0]]))
            visible += MASK
            start = match.end()
            if start > undecided:
                undecided = self._start_of_possible_secret(data, start)
        self.held = data[undecided:]
        return b"".join([visible, data[start:undecided]])

    def _start_of_possible_secret(self, data: bytes, start: int) -> int:
        """Return where the longest suffix of `data` begins that more bytes could turn into a secret."""
        first, view = len(data), memoryview(data)
        for secret in self._secrets:
            at = max(start, len(data) - len(secret) + 1)
            while (at := data.find(secret[:1], at, first)) >= 0:
                if secret.startswith(view[at:]):
                    first = at
                    break
                at += 1
        return first

    def _leading_part_length(self, data: bytes) -> int:
        """Return the length of the longest end of a secret that `data` starts with."""
        return max(
            (
                len(secret) - at
                for secret in self._secrets
                for at in range(1, len(secret) - MIN_MASKED_PART + 1)
                if data.startswith(memoryview(secret)[at:])
            ),
            default=0,
        )


def printed_forms(secrets: Mapping[str, str], *, tty: bool) -> list[str]:
    """Return the texts to mask: each value, and the usual ways in which printing changes it.

    A text's index depends only on the secrets' names, since the log stores it to say which one was masked.
    """
    values = [secrets[name] for name in sorted(secrets)]
    trimmed = [value.strip() for value in values]
    unquoted = [re.sub("[ \t\n]+", " ", value) for value in trimmed]  # as `echo $NAME` prints it
    forms = [*values, *(form if len(form) >= MIN_MASKED_PART else "" for form in trimmed + unquoted)]
    return [*forms, *(form.replace("\n", "\r\n") for form in forms if tty)]  # as a terminal prints them


def masked(text: str, values: Iterable[str]) -> str:
    """Return a whole text with the values masked."""
    masker = Masker(values)
    return (masker.feed(text.encode()) + masker.flush()).decode()
