"""Deciding whether a server is the one it claims to be."""

import base64
import hmac
import os
import re
from pathlib import Path

import asyncssh
from asyncssh.public_key import get_public_key_algs

from runwatch.core.hosts.base import HostKeyRefused
from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.model.errors import HostFailed, UnknownHostKey


class KnownHost:
    """What the known_hosts files say about one server."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        alias = server.get("hostkeyalias")
        host, port = alias or server.host, None if alias or server.port == 22 else server.port
        self._name = f"[{host}]:{port}" if port else host
        self._source: Path | None = None
        self._refusal: HostFailed | None = None
        self.keys: list[asyncssh.SSHKey] = []
        self.suits_asyncssh = True  # authorities and revocations are left to `ssh`
        # A key that is known for the usual port is accepted on any other, but does not rule another out.
        self._on_usual_port: list[asyncssh.SSHKey] = []
        for file in server.files("userknownhostsfile") + server.files("globalknownhostsfile"):
            entries = _read(file)
            keys, authorities, revoked = entries.match(self._name, "", None)[:3]
            self.keys += keys
            self._source = self._source or (file if keys else None)
            usual_keys, usual_authorities, usual_revoked = entries.match(host, "", None)[:3]
            self._on_usual_port += usual_keys
            self.suits_asyncssh &= not (authorities or revoked or usual_authorities or usual_revoked)

    def algorithms(self) -> list[str]:
        """Return those that `ssh` allows, with the known ones first, so that a server shows a known key."""
        known = {name.decode() for key in self.keys + self._on_usual_port for name in key.sig_algorithms}
        allowed = (self._server.get("hostkeyalgorithms") or "").split(",")
        usable = [name for name in allowed if name.encode() in get_public_key_algs()]
        return sorted(usable, key=lambda name: name not in known)

    def accepts(self, key: asyncssh.SSHKey) -> bool:
        """Asked about a key that is not among `keys`."""
        if not self.keys and key in self._on_usual_port:
            return True
        policy, fingerprint = self._server.get("stricthostkeychecking"), key.get_fingerprint()
        files = self._server.files("userknownhostsfile")
        if self.keys:
            self._refusal = HostKeyRefused(
                f"the host key of {self._name} has changed, to {fingerprint}, so this may be another machine;"
                f" if its owner confirms the key, run: ssh-keygen -R '{self._name}' -f '{self._source}'"
            )
        elif policy == "accept-new":
            self._refusal = _append(files[0], self._line(key)) if files else None
        elif policy == "true" or not files:
            self._refusal = HostKeyRefused(
                f"the host key of {self._name} ({fingerprint}) is not known, and your SSH config forbids"
                " asking about it; add it to known_hosts"
            )
        else:
            self._refusal = UnknownHostKey(
                f"the host key of {self._name} ({fingerprint}) is not known;"
                " `runwatch host check` on a terminal asks you to trust it",
                fingerprint=fingerprint,
                line=self._line(key),
                known_hosts=str(files[0]),
            )
        return self._refusal is None

    def refusal(self, error: Exception) -> HostFailed:
        return self._refusal or HostKeyRefused(
            f"the host key of {self._name} is refused: {cause(error)}; ask the server's owner"
        )

    def _line(self, key: asyncssh.SSHKey) -> str:
        name = self._name
        if self._server.enabled("hashknownhosts"):
            salt = os.urandom(20)
            parts = salt, hmac.digest(salt, name.encode(), "sha1")
            name = "|1|" + "|".join(base64.b64encode(part).decode() for part in parts)
        return f"{name} {key.get_algorithm()} {base64.b64encode(key.public_data).decode()}"


def _read(file: Path) -> asyncssh.SSHKnownHosts:
    """Like `ssh`, it passes over a file that it can't read and a line that it can't parse."""
    entries = asyncssh.SSHKnownHosts()
    try:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError:
        return entries
    for line in lines:
        try:
            # Names match in any case for `ssh`, and only as they are for asyncssh.
            entries.load(re.sub(r"^\s*(@\S+\s+)?[^|\s@]\S*", lambda names: names[0].lower(), line))
        except ValueError:
            continue
    return entries


def _append(file: Path, line: str) -> HostFailed | None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
        with file.open("a") as stream:
            stream.write("\n" * unfinished + line + "\n")
    except OSError as error:
        return HostFailed(f"a new host key can't be saved in {file}: {cause(error)}; make it writable")
    return None
