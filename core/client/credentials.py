"""As whom this process asks. Anything here can only narrow what the owner's account could do."""

import os
from collections.abc import Iterable

from runwatch.core.model.errors import NotAuthenticated
from runwatch.core.wire import Claim

TOKEN_VARIABLE = "RUNWATCH_TOKEN"
SSH_KEY_VARIABLE = "RUNWATCH_SSH_KEY"  # NAME or NAME:ID, set by `ssh-entry` for its own process


class _Agent(str):
    pass


AGENT = _Agent("agent")  # as a `token`: this very object, so that no text that arrives can pass for it


def claim(token: str | None = None) -> Claim | None:
    """None for the owner."""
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
    """Whether the person came by `ssh-entry`, so that this machine's files and variables are not theirs."""
    return SSH_KEY_VARIABLE in os.environ


def secrets_from_environment(names: Iterable[str]) -> dict[str, str]:
    """Those that are set. The supervisor takes the others from the workspace's grants, or refuses."""
    return {} if is_remote() else {name: os.environ[name] for name in names if name in os.environ}
