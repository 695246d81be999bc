"""Asks about an SSH host key that is not known yet, which the supervisor has no terminal to do."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from runwatch.cli import console
from runwatch.cli.connection import connect
from runwatch.core.model.errors import StorageFailed, UnknownHostKey
from runwatch.core.model.hosts import HostInfo
from runwatch.core.model.requests import CheckHosts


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
                    f"the host key of {_server(key)} is not known ({key['fingerprint']}); run this on a "
                    f"terminal to be asked, or check it and add this line to {key['known_hosts']}: "
                    + key["line"].strip(),
                    **key,
                ) from None
            asked.add(key["line"])
            if not _offer(key):
                raise console.Declined("the host key was not trusted, so nothing was saved") from None


def settled(host: HostInfo) -> HostInfo:
    """The host as it is once the person at the terminal has answered for any unknown keys."""
    asked: set[str] = set()
    while (line := host.problem_details.get("line")) and line not in asked and console.can_ask():
        asked.add(line)
        if _offer(host.problem_details):
            with connect() as client:
                [host] = client.stream(CheckHosts(host.name))
    return host


def _offer(key: Mapping[str, str]) -> bool:
    console.say(f"the host key of {_server(key)} is not known. Its fingerprint is {key['fingerprint']}")
    if not console.ask(f"trust it, and add it to {key['known_hosts']}?"):
        return False
    _append_line(Path(key["known_hosts"]), key["line"])
    return True


def _server(key: Mapping[str, str]) -> str:
    return key.get("host") or key["line"].split()[0]


def _append_line(file: Path, line: str) -> None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.seek(max(stream.tell() - 1, 0))
            separator = b"" if stream.read(1) in (b"", b"\n") else b"\n"
            stream.write(separator + line.strip().encode() + b"\n")
    except OSError as error:
        raise StorageFailed(f"can't write {file} ({error.strerror}); add this line to it: {line}") from None
