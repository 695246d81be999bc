"""The keys to sign in with, from the caller's agent and from files."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import asyncssh

from runwatch.core.hosts.environments import AGENT
from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.hosts.ssh.connection import SIGN_IN_SECONDS


@dataclass
class Identities:
    keys: list[asyncssh.SSHKeyPair] = field(default_factory=list)  # in the order to offer them
    # Each key file that asyncssh can't use, such as one with a passphrase, and its public key.
    locked: dict[Path, bytes | None] = field(default_factory=dict)
    certificates: list[bytes] = field(default_factory=list)
    agent_refused: bool = False

    def suit_asyncssh(self) -> bool:
        """Say whether all are plain keys, with no certificate, hardware or passphrase."""
        special = any(key.has_cert or key.algorithm.startswith(b"sk-") for key in self.keys)
        return not (special or self.locked or self.certificates)

    def fingerprint(self) -> object:
        """Return a value that changes once another sign-in could fare better."""
        return frozenset(key.public_data for key in self.keys), (*self.locked.items(), *self.certificates)


class _Agent(asyncssh.SSHAgentClient):
    """It notes a refusal to sign, which asyncssh passes over."""

    def __init__(self, path: str, found: Identities) -> None:
        super().__init__(path)
        self._found = found

    async def sign(self, key_blob: bytes, data: bytes, flags: int = 0) -> bytes:
        try:
            return await super().sign(key_blob, data, flags)
        except ValueError:
            self._found.agent_refused = True
            raise


@asynccontextmanager
async def identities(server: ServerConfig) -> AsyncIterator[Identities]:
    """Find the keys that `ssh` would offer. The agent, which signs, stays connected for the block."""
    found, named = await asyncio.to_thread(_load, server)
    path = _agent_path(server)
    agent = _Agent(path, found) if path else None
    try:
        held: list[asyncssh.SSHKeyPair] = []
        with suppress(OSError, ValueError):  # the agent went with its login; key files may still do
            async with asyncio.timeout(SIGN_IN_SECONDS):  # a password manager may ask to be unlocked
                held = list(await agent.get_keys()) if agent else []
        in_agent = {key.key_public_data for key in held}
        # A server allows few tries, so the keys that were chosen for it go first.
        chosen = {key.public_data: key for key in (*found.keys, *held) if key.key_public_data in named}
        others = [key for key in held if key.key_public_data not in named]
        found.keys = sorted(chosen.values(), key=lambda key: named.index(key.key_public_data))
        found.keys += [] if server.enabled("identitiesonly") else others
        found.locked = {file: public for file, public in found.locked.items() if public not in in_agent}
        yield found
    finally:
        if agent:
            agent.close()


def _agent_path(server: ServerConfig) -> str | None:
    if server.options.get("identityagent", [AGENT]) == [AGENT]:
        return server.environment.variables.get(AGENT)
    return next(map(str, server.files("identityagent")), None)


def _load(server: ServerConfig) -> tuple[Identities, list[bytes]]:
    """Return what the config's files hold, and the public key of each."""
    found, named = Identities(), []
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
    beside = [Path(f"{str(file).removesuffix('.pub')}-cert.pub") for file in files]
    for file in (*beside, *server.files("certificatefile")):
        with suppress(OSError):
            found.certificates.append(file.read_bytes())
    return found, named


def _public_key(file: str) -> bytes | None:
    try:
        return asyncssh.read_public_key(file).public_data
    except (OSError, ValueError):
        return None
