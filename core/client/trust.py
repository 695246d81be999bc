"""Trusts an SSH host key. The supervisor has no terminal, so a client asks and then writes the line."""

import os
from collections.abc import Mapping
from pathlib import Path

from runwatch.core.model.errors import StorageFailed


def cause_of(message: str) -> str:
    """Of an UnknownHostKey: the server and the fingerprint, without the remedy for clients that can't ask."""
    return message.partition("; ")[0]


def trust_host_key(key: Mapping[str, str]) -> None:
    """`key` is the details of an UnknownHostKey."""
    file, line = Path(key["known_hosts"]), key["line"].strip()
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.seek(max(stream.tell() - 1, 0))
            separator = b"" if stream.read(1) in (b"", b"\n") else b"\n"
            stream.write(separator + line.encode() + b"\n")
    except OSError as error:
        raise StorageFailed(f"can't write {file} ({error.strerror}); add this line to it: {line}") from None
