"""The way into the namespaces of a first process."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from runwatch.core.hosts.local.linux import pidfd_open


class WayIn(NamedTuple):
    descriptors: dict[str, int]  # for each of bubblewrap's options that enters a namespace
    prefix: Sequence[str] = ()  # what runs bubblewrap, to enter those that it has no option for


def open_namespaces(pid: int, held: ExitStack) -> dict[str, int]:
    """Bubblewrap leaves these open in the command, unless one is also its --block-fd."""

    def hold(descriptor: int) -> int:
        held.callback(os.close, descriptor)
        return descriptor

    if os.getuid() and _kernel() >= (5, 8):  # one pidfd stands for both
        return dict.fromkeys(("--userns", "--pidns", "--block-fd"), hold(pidfd_open(pid)))
    namespaces = dict.fromkeys(("--pidns", "--block-fd"), hold(os.open(f"/proc/{pid}/ns/pid", os.O_RDONLY)))
    if os.getuid():
        namespaces["--userns"] = hold(os.open(f"/proc/{pid}/ns/user", os.O_RDONLY))
    return namespaces


def network_options(pid: int) -> list[str]:
    """For nsenter. The network belongs to the user namespace of the process's parent."""
    parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1].decode()
    user = [f"--user=/proc/{parent}/ns/user", "--preserve-credentials"] if os.getuid() else []
    return [*user, f"--net=/proc/{pid}/ns/net", "--"]


def _kernel() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
