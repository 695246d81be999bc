"""The labels that make a container a sandbox, for any machine that reaches its engine."""

import re
from typing import NamedTuple

import msgspec

from runwatch.core.model.sandboxes import SANDBOX_ID, SANDBOX_NAME, Sandbox

SANDBOX = "runwatch.sandbox"
NAME = "runwatch.name"
IMAGE = "runwatch.image"
IMAGE_ID = "runwatch.image-id"
RECORD = "runwatch.record"
WORKER, FIREWALL = "runwatch-flatten.", "runwatch-firewall."  # begin the names of runwatch's own containers
HELPER = re.compile(r"/?runwatch-(flatten\.snap-|firewall\.(sb-)?)[0-9a-f]{12}")  # which are never targets
BLANKED = dict.fromkeys((SANDBOX, NAME, IMAGE, IMAGE_ID, RECORD), "")  # a commit can't drop a label


class Marks(NamedTuple):
    id: str
    name: str
    image: str | None


def labels_for(sandbox: Sandbox, image_id: str) -> dict[str, str]:
    return {
        SANDBOX: sandbox.id,
        NAME: sandbox.name,
        IMAGE: sandbox.image or "",
        IMAGE_ID: _bare(image_id),
        RECORD: msgspec.json.encode(sandbox).decode(),
    }


def marks_of(labels: dict[str, str], image_id: str) -> Marks | None:
    """An image hands its labels down, but can't hold its own id: inherited ones name another image."""
    marks = Marks(labels.get(SANDBOX, ""), labels.get(NAME, ""), labels.get(IMAGE))
    own = labels.get(IMAGE_ID) == _bare(image_id)
    return marks if own and SANDBOX_ID.fullmatch(marks.id) and SANDBOX_NAME.fullmatch(marks.name) else None


def record_in(labels: dict[str, str]) -> Sandbox | None:
    try:
        return msgspec.json.decode(labels.get(RECORD, ""), type=Sandbox)
    except msgspec.DecodeError:
        return None


def container_name(name: str) -> str:
    """An engine wants two characters at least."""
    return name if len(name) > 1 else f"{name}.sandbox"


def _bare(image_id: str) -> str:
    return image_id.removeprefix("sha256:")
