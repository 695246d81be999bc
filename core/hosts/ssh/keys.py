"""Both sides' keys for a sign-in by asyncssh: the user's own, and the host keys that the user trusts."""

import asyncio
import base64
import hmac
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import asyncssh
from asyncssh.public_key import get_public_key_algs

from runwatch.core.hosts.base import HostKeyRefused
from runwatch.core.hosts.environment import AGENT_VARIABLE
from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.hosts.ssh.connection import SIGN_IN_SECONDS
from runwatch.core.model.errors import HostFailed, UnknownHostKey


@dataclass
class ClientKeys:
    """The keys that `ssh` would offer a server, from the caller's agent and from files."""

    keys: list[asyncssh.SSHKeyPair] = field(default_factory=list)  # in the order to offer them
    # Each key file that asyncssh can't use, such as one with a passphrase, and its public key.
    locked: dict[Path, bytes | None] = field(default_factory=dict)
    certificates: list[bytes] = field(default_factory=list)
    agent_refused: bool = False

    def suit_asyncssh(self) -> bool:
        """Return whether all are plain keys, with no certificate, hardware or passphrase."""
        special = any(key.has_cert or key.algorithm.startswith(b"sk-") for key in self.keys)
        return not (special or self.locked or self.certificates)

    def fingerprint(self) -> object:
        """Return a value that changes once another sign-in could fare better."""
        return frozenset(key.public_data for key in self.keys), (*self.locked.items(), *self.certificates)


@asynccontextmanager
async def client_keys(server: ServerConfig) -> AsyncIterator[ClientKeys]:
    """Yield the keys that `ssh` would offer. The agent, which signs, stays connected during the block."""
    found, named = await asyncio.to_thread(_load_key_files, server)
    path = _agent_path(server)
    agent = _Agent(path, found) if path else None
    try:
        from_agent: list[asyncssh.SSHKeyPair] = []
        with suppress(OSError, ValueError):  # the agent went with its login; key files may still do
            async with asyncio.timeout(SIGN_IN_SECONDS):  # a password manager may ask to be unlocked
                from_agent = list(await agent.get_keys()) if agent else []
        in_agent = {key.key_public_data for key in from_agent}
        # A server allows few tries, so the keys that were chosen for it go first.
        chosen = {key.public_data: key for key in (*found.keys, *from_agent) if key.key_public_data in named}
        others = [key for key in from_agent if key.key_public_data not in named]
        found.keys = sorted(chosen.values(), key=lambda key: named.index(key.key_public_data))
        found.keys += [] if server.enabled("identitiesonly") else others
        found.locked = {file: public for file, public in found.locked.items() if public not in in_agent}
        yield found
    finally:
        if agent:
            agent.close()


def _agent_path(server: ServerConfig) -> str | None:
    """Return the socket of the agent that `ssh` would use, if any."""
    if server.options.get("identityagent", [AGENT_VARIABLE]) == [AGENT_VARIABLE]:
        return server.environment.variables.get(AGENT_VARIABLE)
    return next(map(str, server.files("identityagent")), None)


def _load_key_files(server: ServerConfig) -> tuple[ClientKeys, list[bytes]]:
    """Return the keys in the files that the config names, and the public key of each file."""
    found, named = ClientKeys(), []
    files = list(dict.fromkeys(server.files("identityfile")))
    for file in files:
        if public := _public_key(f"{file}.pub") or _public_key(str(file)):
            named.append(public)
        try:
            key = asyncssh.read_private_key(file)
        except FileNotFoundError:
            continue  # `ssh` lists every default name
        except (OSError, ValueError):
            if file.suffix != ".pub":  # which only picks one of the agent's keys
                found.locked[file] = public
        else:
            named.append(key.public_data)
            found.keys += asyncssh.load_keypairs([key])
    adjacent = [Path(f"{str(file).removesuffix('.pub')}-cert.pub") for file in files]
    for file in (*adjacent, *server.files("certificatefile")):
        with suppress(OSError):
            found.certificates.append(file.read_bytes())
    return found, named


def _public_key(file: str) -> bytes | None:
    try:
        return asyncssh.read_public_key(file).public_data
    except (OSError, ValueError):
        return None


class _Agent(asyncssh.SSHAgentClient):
    """An agent's client that notes a refusal to sign, which asyncssh would ignore."""

    def __init__(self, path: str, found: ClientKeys) -> None:
        super().__init__(path)
        self._found = found

    async def sign(self, key_blob: bytes, data: bytes, flags: int = 0) -> bytes:
        try:
            return await super().sign(key_blob, data, flags)
        except ValueError:
            self._found.agent_refused = True
            raise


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
            entries = _read_known_hosts(file)
            keys, authorities, revoked = entries.match(self._name, "", None)[:3]
            self.keys += keys
            self._source = self._source or (file if keys else None)
            usual_keys, usual_authorities, usual_revoked = entries.match(host, "", None)[:3]
            self._on_usual_port += usual_keys
            self.suits_asyncssh &= not (authorities or revoked or usual_authorities or usual_revoked)

    def algorithms(self) -> list[str]:
        """Return the host key algorithms to offer, known ones first, so that the server shows a known key."""
        known = {name.decode() for key in self.keys + self._on_usual_port for name in key.sig_algorithms}
        allowed = (self._server.get("hostkeyalgorithms") or "").split(",")
        usable = [name for name in allowed if name.encode() in get_public_key_algs()]
        return sorted(usable, key=lambda name: name not in known)

    def accepts(self, key: asyncssh.SSHKey) -> bool:
        """Decide about a host key that is not among `keys`, as `ssh` would. `refusal` then says why not."""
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
            self._refusal = _append_known_host(files[0], self._line(key)) if files else None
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
        """Return the error for a host key that was not accepted."""
        return self._refusal or HostKeyRefused(
            f"the host key of {self._name} is refused: {cause(error)}; ask the server's owner"
        )

    def _line(self, key: asyncssh.SSHKey) -> str:
        """Return the known_hosts line for a key."""
        name = self._name
        if self._server.enabled("hashknownhosts"):
            salt = os.urandom(20)
            parts = salt, hmac.digest(salt, name.encode(), "sha1")
            name = "|1|" + "|".join(base64.b64encode(part).decode() for part in parts)
        return f"{name} {key.get_algorithm()} {base64.b64encode(key.public_data).decode()}"


def _read_known_hosts(file: Path) -> asyncssh.SSHKnownHosts:
    """Read a known_hosts file. Like `ssh`, skip an unreadable file and any line that can't be parsed."""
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


def _append_known_host(file: Path, line: str) -> HostFailed | None:
    """Add a line to a known_hosts file, and return the error if that fails."""
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
        with file.open("a") as stream:
            stream.write("\n" * unfinished + line + "\n")
    except OSError as error:
        return HostFailed(f"a new host key can't be saved in {file}: {cause(error)}; make it writable")
    return None
