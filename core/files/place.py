"""A path in a target, and the words for what goes wrong there."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import (
    Conflict,
    HostFailed,
    HostUnreachable,
    NotAllowed,
    NotFound,
    RunwatchError,
    Unsupported,
)
from runwatch.core.model.hosts import Capability, Target

DISK_FULL = re.compile("no space left|quota exceeded|short write|wrote only", re.IGNORECASE)
_SUMMARY = re.compile("previous errors|error exit delayed", re.IGNORECASE)


def faults_in(complaint: str) -> list[str]:
    return [line for line in complaint.splitlines() if line.strip() and not _SUMMARY.search(line)]


class Place(NamedTuple):
    host: Host
    target: Target
    path: str
    user: str | None = None

    def __str__(self) -> str:
        return f"{self.target.target}:{one_line(self.path)}"

    def at(self, path: str) -> "Place":
        return self._replace(path=str(PurePosixPath(path))) if path else self

    def cut_off(self) -> HostUnreachable:
        return HostUnreachable(f"contact with {self} was lost, with its link or its container; try again")

    def failure(self, code: str, subject: str, complaint: str) -> RunwatchError:
        """From a script's `fail CODE SUBJECT`, and what its tools said."""
        place = self.at(subject)
        match code:
            case "tool":
                return Unsupported(
                    f"{self.target.target} has no `{one_line(subject)}`, which is needed; add it to the image"
                )
            case "is_folder":
                return Conflict(f"{place} is a folder, where a file is needed; name a file")
            case "not_folder":
                return Conflict(f"{place} is not a folder, where one is needed; check the path")
            case "special":
                return Conflict(f"{place} is a device, a FIFO or a socket; use `runwatch exec` for it")
            case "dangling":
                return NotFound(f"{place} is a link that leads nowhere; name the file itself")
            case "denied":
                return place._explained("read", "permission denied")
        return place._explained(one_line(code), complaint)

    def _explained(self, verb: str, complaint: str) -> RunwatchError:
        last = one_line(["", *faults_in(complaint)][-1])  # of the last way that was tried
        cannot = f"can't {verb} {self}"
        if DISK_FULL.search(complaint):
            return HostFailed(f"{cannot}: its disk is full; free some space there, or choose another folder")
        if re.search("read-only file system", last, re.IGNORECASE):
            return NotAllowed(f"{cannot}: the file system is read-only; choose a path on a writable mount")
        if re.search("permission denied|not permitted", last, re.IGNORECASE):
            as_root = Capability.USER in self.host.capabilities and self.user not in ("root", "0")
            advice = "try as another user, such as --user root" if as_root else "check its permissions"
            return NotAllowed(f"{cannot}: permission denied; {advice}")
        if verb == "read" and re.search("no such file|not a directory|nonexistent", last, re.IGNORECASE):
            return NotFound(f"there is no {self}; check the path")
        return HostFailed(f"{cannot}: {last or 'no reason was given'}; check the target, and try again")
