"""Sign-ins that were refused. Repeating one gains nothing, and fail2ban would ban the user for it."""

import time
from typing import NamedTuple

from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.hosts.ssh.identities import Identities, identities
from runwatch.core.model.hosts import Ambient

REMEMBER_SECONDS = 300


class _Refusal(NamedTuple):
    until: float
    account: tuple[str, str, int]
    offer: object


class Refusals:
    def __init__(self) -> None:
        self._refusals: list[_Refusal] = []

    def note(self, server: ServerConfig, offered: Identities) -> None:
        self._refusals.append(
            _Refusal(time.monotonic() + REMEMBER_SECONDS, _account(server), _offer(offered))
        )

    def forget(self) -> None:
        self._refusals.clear()

    async def check(self, server: ServerConfig, ambient: Ambient, identity: str | None) -> None:
        """Raises NeedsSignIn if this very attempt was refused lately."""
        self._refusals = [refusal for refusal in self._refusals if refusal.until > time.monotonic()]
        if offers := [refusal.offer for refusal in self._refusals if refusal.account == _account(server)]:
            async with identities(server, ambient, identity) as offered:
                if _offer(offered) in offers:
                    raise offered.refusal(server)


def _account(server: ServerConfig) -> tuple[str, str, int]:
    return server.user, server.host, server.port


def _offer(offered: Identities) -> object:
    return offered.agent, [key.public_data for key in offered.keys], offered.locked
