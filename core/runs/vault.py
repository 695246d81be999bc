"""Secrets' values, kept privately until their run ends, so that they are still masked after a recovery."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from runwatch.core import disk
from runwatch.core.model.errors import StorageFailed


class Vault:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, run_id: str, values: Mapping[str, str]) -> None:
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with open(
                self._folder / run_id, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                file.write(msgspec.json.encode(values))
                file.flush()
                disk.sync(file.fileno())
        except OSError as error:
            self.forget(run_id)
            raise StorageFailed(
                f"can't keep a secret in {self._folder} ({error.strerror}); check that disk"
            ) from None

    def recall(self, run_id: str) -> dict[str, str] | None:
        try:
            return msgspec.json.decode((self._folder / run_id).read_bytes(), type=dict[str, str])
        except (OSError, msgspec.DecodeError):
            return None

    def forget(self, run_id: str) -> None:
        (self._folder / run_id).unlink(missing_ok=True)

    def forget_all_but(self, run_ids: Collection[str]) -> None:
        for path in self._folder.glob("*"):
            if path.name not in run_ids:
                path.unlink()
