"""Which credential this process presents. A credential can only narrow what the owner's account may do."""

import os
from collections.abc import Iterable

from runwatch.core.model.errors import NotAuthenticated
from runwatch.core.wire import Claim

TOKEN_VARIABLE = "RUNWATCH_TOKEN"
SSH_KEY_VARIABLE = "RUNWATCH_SSH_KEY"  # NAME or NAME:ID, set by `ssh-entry` for its own process


class _Agent(str):
    """The type of AGENT, so that it is an object of its own."""


# Passed as a `token`, this connects as the built-in `agent`. It is compared by identity, so that no text from
# outside can pass for it.
AGENT = _Agent("agent")


def claim(token: str | None = None) -> Claim | None:
    """Return the credential for a connection's greeting, or None to connect as the owner.

    The SSH key of `ssh-entry` wins over `token`, which wins over RUNWATCH_TOKEN.
    """
    if SSH_KEY_VARIABLE in os.environ:
        name, _, key_id = os.environ[SSH_KEY_VARIABLE].partition(":")
        return Claim(ssh_key=name, key_id=key_id or None)
    if token is AGENT:
        return Claim(agent=True)
    if (token := os.environ.get(TOKEN_VARIABLE) if token is None else token) is None:
        return None
    if not token.isascii():
        raise NotAuthenticated("that is not a token of runwatch; copy it again")
    return Claim(token=token.strip()[:1024])


def is_remote() -> bool:
    """Return whether the user came by `ssh-entry`, and so may not use our files or variables."""
    return SSH_KEY_VARIABLE in os.environ


def secrets_from_environment(names: Iterable[str]) -> dict[str, str]:
    """Return the named variables that are set. The supervisor takes the rest from grants."""
    return {} if is_remote() else {name: os.environ[name] for name in names if name in os.environ}
