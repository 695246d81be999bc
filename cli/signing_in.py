"""Asks the person at the terminal what an SSH host needs of them: to trust its key, or to sign in."""

from collections.abc import Mapping

from runwatch.cli import console
from runwatch.cli.connection import connect
from runwatch.core.client.blocking import Client
from runwatch.core.client.signing_in import cause_of, run_login, terminal_helps, trust_host_key
from runwatch.core.model.errors import HostUnreachable, UnknownHostKey
from runwatch.core.model.hosts import AddHost, BeginLogin, CheckHosts, EditHost, HostInfo

NO_TERMINAL = "run this on a terminal, where `ssh` can ask you, or give it a key by `ssh-add` or --identity"


def save_host(client: Client, request: AddHost | EditHost) -> HostInfo:
    """Send the request, and again once the person has trusted the host's key or signed in."""
    asked: list[dict[str, str]] = []
    while True:
        try:
            return client.call(request)
        except HostUnreachable as error:
            details, cause = error.details, cause_of(error.message)
            if details in asked or not ("line" in details or terminal_helps(details)):
                raise
            asked.append(details)
            if terminal_helps(details):
                if not console.can_ask():
                    raise type(error)(f"{cause}; {NO_TERMINAL}") from None
                console.say(cause.removeprefix(f"can't connect to '{request.name}': "))
                log_in(client, BeginLogin(request.name, request.endpoint))
            elif not console.can_ask():
                raise UnknownHostKey(
                    f"{cause}; run this on a terminal to be asked, or check the key and "
                    f"add this line to {details['known_hosts']}: {details['line'].strip()}",
                    **details,
                ) from None
            elif not _offer(error.message, details):
                raise console.Declined("the host key was not trusted, so nothing was saved") from None


def log_in(client: Client, request: BeginLogin) -> None:
    if command := client.call(request):
        run_login(command)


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
