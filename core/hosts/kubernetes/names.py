"""What pods and their containers are called, as targets and in the cluster."""

import hashlib
import re
from typing import NamedTuple

# Anything else names no pod, and must not become part of a request's path.
NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_POD_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")


class Identity(NamedTuple):
    """A target's id. Requests name a pod, but a later pod can have the same name."""

    uid: str
    pod: str
    container: str

    @classmethod
    def parse(cls, text: str) -> "Identity | None":
        parts = text.split(":")
        return cls(*parts) if len(parts) == 3 and all(map(NAME.fullmatch, parts)) else None

    def __str__(self) -> str:
        return ":".join(self)


def pod_name(name: str) -> str:
    """The name itself, unless it is a sandbox's that no pod can have, as one with capitals."""
    if _POD_NAME.fullmatch(name):
        return name
    return f"{re.sub('[^a-z0-9]', '-', name.lower())}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
