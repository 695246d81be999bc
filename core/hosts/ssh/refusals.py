"""Sign-ins that were refused. Repeating one gains nothing, and fail2ban would ban the user for it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from runwatch.core.hosts.base import HostKeyRefused
from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.hosts.ssh.connection import SIGN_IN_SECONDS
from runwatch.core.model.errors import HostFailed, NeedsSignIn, UnknownHostKey
from runwatch.core.model.hosts import TERMINAL_HELPS

# One is tried again all the same, ever more rarely, as a server that is starting up refuses everyone.
FIRST_PAUSE, LONGEST_PAUSE = 600, 4 * 3600
AGENT_REFUSED = "your agent would not sign with its key"
NO_APPROVAL = f"nobody approved its key in {SIGN_IN_SECONDS} s"


def needs_sign_in(host: str, server: ServerConfig, why: str, advice: str = "") -> NeedsSignIn:
    return NeedsSignIn(
        f"{server.user}@{server.host} needs sign-in: {why}; run `runwatch host login {host}`{advice}",
        **TERMINAL_HELPS,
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
        except (NeedsSignIn, UnknownHostKey, HostKeyRefused) as error:
            pause = min(earlier.pause * 2, LONGEST_PAUSE) if earlier else FIRST_PAUSE
            self._refusals[attempt] = _Refusal(error, time.monotonic(), pause)
            raise
        self._refusals.pop(attempt, None)
