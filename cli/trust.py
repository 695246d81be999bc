"""Asks about an SSH host key that is not known yet, which the supervisor has no terminal to do."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from runwatch.cli import console
from runwatch.cli.connection import connect
from runwatch.core.model.errors import StorageFailed, UnknownHostKey
from runwatch.core.model.hosts import HostInfo
from runwatch.core.model.requests.hosts import CheckHosts


def with_trust(attempt: Callable[[], HostInfo]) -> HostInfo:
    """Tries again after each key that is accepted: every jump host has its own."""
    asked: set[str] = set()
    while True:
        try:
            return attempt()
        except UnknownHostKey as error:
            key = error.details
            if key["line"] in asked:
                raise
            if not console.can_ask():
                raise UnknownHostKey(
                    f"{_cause(error.message)}; run this on a terminal to be asked, or check the key and add "
                    f"this line to {key['known_hosts']}: {key['line'].strip()}",
                    **key,
                ) from None
            asked.add(key["line"])
            if not _offer(error.message, key):
                raise console.Declined("the host key was not trusted, so nothing was saved") from None


def settled(host: HostInfo) -> HostInfo:
    """The host as it is once the person at the terminal has answered for any unknown keys."""
    asked: set[str] = set()
    while (line := host.problem_details.get("line")) and line not in asked and console.can_ask():
        asked.add(line)
        if _offer(host.problem or "", host.problem_details):
            with connect() as client:
                [host] = client.stream(CheckHosts(host.name))
    return host


def _offer(message: str, key: Mapping[str, str]) -> bool:
    console.say(_cause(message))
    if not console.ask(f"trust it, and add it to {key['known_hosts']}?"):
        return False
    _append_line(Path(key["known_hosts"]), key["line"])
    return True


def _cause(message: str) -> str:
    """It names the server and the fingerprint. Its remedy is for clients that can't ask."""
    return message.partition("; ")[0]


def _append_line(file: Path, line: str) -> None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.seek(max(stream.tell() - 1, 0))
            separator = b"" if stream.read(1) in (b"", b"\n") else b"\n"
            stream.write(separator + line.strip().encode() + b"\n")
    except OSError as error:
        raise StorageFailed(f"can't write {file} ({error.strerror}); add this line to it: {line}") from None
