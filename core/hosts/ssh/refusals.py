"""Sign-ins that were refused. Repeating one gains nothing, and fail2ban would ban the user for it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from runwatch.core.hosts.base import HostKeyRefused
from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.hosts.ssh.connection import SIGN_IN_SECONDS
from runwatch.core.model.errors import HostFailed, HostUnreachable, NeedsSignIn, UnknownHostKey
from runwatch.core.model.hosts import NEEDS_TERMINAL

# One is tried again all the same, ever more rarely, as a server that is starting up refuses everyone.
FIRST_PAUSE, LONGEST_PAUSE = 600, 4 * 3600
# A hang-up may be the network's doing, so the first is tried again at once.
HANG_UP_PAUSE = 30
AGENT_REFUSED = "your agent would not sign with its key"
NO_APPROVAL = f"nobody approved its key in {SIGN_IN_SECONDS} s"


def needs_sign_in(host: str, server: ServerConfig, why: str, advice: str = "") -> NeedsSignIn:
    return NeedsSignIn(
        f"{server.user}@{server.host} needs sign-in: {why}; run `runwatch host login {host}`{advice}",
        **NEEDS_TERMINAL,
    )


class HungUp(HostUnreachable):
    """The connection ended during the sign-in, which is also how sshd refuses an expired account."""


def hung_up(server: ServerConfig, why: str) -> HungUp:
    return HungUp(
        f"{server.host} hung up while {server.user} was signing in ({why}), as for an account that has"
        f" expired or is barred; try `ssh -v {server.alias}`, then `runwatch host check`"
    )


class _Refusal(NamedTuple):
    error: HostFailed
    time: float
    pause: float


class Refusals:
    def __init__(self) -> None:
        self._refusals: dict[object, _Refusal] = {}

    def forget(self) -> None:
        self._refusals.clear()

    @contextmanager
    def guard(self, attempt: object) -> Iterator[None]:
        """Raise the error that the same attempt met lately, or else note the one that the block raises."""
        earlier = self._refusals.get(attempt)
        if earlier and time.monotonic() < earlier.time + earlier.pause:
            raise earlier.error.with_traceback(None)
        try:
            yield
        except (NeedsSignIn, UnknownHostKey, HostKeyRefused, HungUp) as error:
            last = earlier.pause if earlier else 0
            if isinstance(error, HungUp):
                pause = max(last * 4, HANG_UP_PAUSE) if earlier else 0
            else:
                pause = max(last * 2, FIRST_PAUSE)
            self._refusals[attempt] = _Refusal(error, time.monotonic(), min(pause, LONGEST_PAUSE))
            raise
        self._refusals.pop(attempt, None)
