"""The open previews, in a file, so that the next supervisor gives them the same URLs."""

import logging
from pathlib import Path

import msgspec
from msgspec import Struct

from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.previews import Preview
from runwatch.core.settings.writing import write_private

FILE_NAME = "previews.json"

logger = logging.getLogger(__name__)


class Saved(Struct, frozen=True, kw_only=True):
    """A stored format."""

    preview: Preview
    local_port: int
    host: str
    endpoint: Endpoint
    target_id: str
    incarnation: str


def load(file: Path) -> list[Saved]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=list[Saved])
    except FileNotFoundError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        logger.warning("the previews in %s are not reopened: %s", file, error)
        return []


def save(file: Path, previews: list[Saved]) -> None:
    if previews:
        write_private(file, msgspec.json.encode(previews))
    else:
        file.unlink(missing_ok=True)
