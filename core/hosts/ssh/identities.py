"""The keys to sign in with, from the caller's agent and from files."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import asyncssh

from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.model.errors import NeedsSignIn
from runwatch.core.model.hosts import Ambient


@dataclass
class Identities:
    keys: list[asyncssh.SSHKeyPair] = field(default_factory=list)
    public: set[bytes] = field(default_factory=set)  # of every key file, usable or not
    locked: list[Path] = field(default_factory=list)
    agent: str | None = None

    def refusal(self, server: ServerConfig) -> NeedsSignIn:
        who = f"{server.user}@{server.host}"
        if self.locked:
            why = f"{self.locked[0]} has a passphrase or can't be read"
            remedy = f"`ssh-add {self.locked[0]}`"
        else:
            why = "it accepts none of your keys" if self.keys else "there is no key to offer"
            remedy = "`ssh-add` a key that it accepts"
        return NeedsSignIn(
            f"{who} needs sign-in: {why}; {remedy}, or add the host with --identity;"
            " `runwatch host check` tries again"
        )


@asynccontextmanager
async def identities(server: ServerConfig, ambient: Ambient, first: str | None) -> AsyncIterator[Identities]:
    """The agent stays connected while the block lasts, as it does the signing."""
    files = [Path(first)] if first else []
    found = await asyncio.to_thread(
        _load, files + server.files("identityfile"), server.files("certificatefile")
    )
    path = found.agent = _agent_path(server, ambient)
    agent = asyncssh.SSHAgentClient(path) if path else None
    try:
        try:
            held = list(await agent.get_keys()) if agent else []
        except (OSError, ValueError):
            held = []  # the agent went with its login; key files may still do
        named = [key for key in held if key.key_public_data in found.public]
        others = [] if server.enabled("identitiesonly") else [key for key in held if key not in named]
        # A server allows few tries, so the keys that were chosen for it go first.
        spare = [key for key in found.keys if all(key.public_data != one.public_data for one in named)]
        found.keys = spare + named + others if first else named + spare + others
        yield found
    finally:
        if agent:
            agent.close()


def _agent_path(server: ServerConfig, ambient: Ambient) -> str | None:
    setting = server.options.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if setting == "SSH_AUTH_SOCK" or setting.startswith("$"):
        return ambient.env.get(setting.strip("${}"))
    return next((str(path) for path in server.files("identityagent")), None)


def _load(files: list[Path], certificates: list[Path]) -> Identities:
    found = Identities()
    usable = [str(file) for file in certificates if os.access(file, os.R_OK)]
    for file in dict.fromkeys(files):
        for source in (f"{file}.pub", file):
            try:
                found.public.add(asyncssh.read_public_key(source).public_data)
                break
            except (OSError, ValueError):
                continue
        try:
            found.keys += asyncssh.load_keypairs([str(file)], certlist=usable)
        except FileNotFoundError:
            continue  # `ssh` lists every default name
        except (OSError, ValueError):
            if file.suffix != ".pub":  # which only picks one of the agent's keys
                found.locked.append(file)
    return found
