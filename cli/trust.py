"""Asks about an SSH host key that is not known yet, which the supervisor has no terminal to do."""

from collections.abc import Callable, Mapping

from runwatch.cli import console
from runwatch.cli.connection import connect
from runwatch.core.client.trust import cause_of, trust_host_key
from runwatch.core.model.errors import UnknownHostKey
from runwatch.core.model.hosts import HostInfo
from runwatch.core.model.requests.hosts import CheckHosts


def with_trust(attempt: Callable[[], HostInfo]) -> HostInfo:
    """Tries again after each key that is accepted: every jump host has its own."""
    asked: set[str] = set()
    while True:
        try:
            return attempt()
        except UnknownHostKey as error:
            key = error.details
            if key["line"] in asked:
                raise
            if not console.can_ask():
                raise UnknownHostKey(
                    f"{cause_of(error.message)}; run this on a terminal to be asked, or check the key and "
                    f"add this line to {key['known_hosts']}: {key['line'].strip()}",
                    **key,
                ) from None
            asked.add(key["line"])
            if not _offer(error.message, key):
                raise console.Declined("the host key was not trusted, so nothing was saved") from None


def settled(host: HostInfo) -> HostInfo:
    """The host as it is once the person at the terminal has answered for any unknown keys."""
    asked: set[str] = set()
    while (line := host.problem_details.get("line")) and line not in asked and console.can_ask():
        asked.add(line)
        if _offer(host.problem or "", host.problem_details):
            with connect() as client:
                [host] = client.stream(CheckHosts(host.name))
    return host


def _offer(message: str, key: Mapping[str, str]) -> bool:
    console.say(cause_of(message))
    if not console.ask(f"trust it, and add it to {key['known_hosts']}?"):
        return False
    trust_host_key(key)
    return True
