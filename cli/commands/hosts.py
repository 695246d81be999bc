"""`runwatch host`, with the questions that an SSH host may need answered: to trust its key, or to sign in."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runwatch.cli import console, exits, options
from runwatch.cli.base import Group, connect
from runwatch.cli.tables import Cell, Column, Table
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.ssh_login import cause_of, run_login, terminal_helps, trust_host_key
from runwatch.core.model.descriptions import NOT_ISOLATED, host_latency, host_notes, host_warnings
from runwatch.core.model.display import printable
from runwatch.core.model.errors import HostUnreachable, InvalidInput, UnknownHostKey
from runwatch.core.model.hosts import (
    HOST_COLORS,
    AddHost,
    BeginLogin,
    CheckHosts,
    EditHost,
    Endpoint,
    HostInfo,
    HostState,
    ListHosts,
    LogOut,
    RemoveHost,
)

NO_TERMINAL = "run this on a terminal, where `ssh` can ask you, or give it a key by `ssh-add` or --identity"
_PATH = click.Path(readable=False)
_ssh_config_option = click.option(
    "--ssh-config", metavar="FILE", type=_PATH, help="Use this in place of ~/.ssh/config."
)
_identity_option = click.option(
    "--identity", metavar="FILE", type=_PATH, help="Sign in with this private key, with no agent."
)
_kubeconfig_option = click.option(
    "--kubeconfig", metavar="FILE", type=_PATH, help="Use this in place of KUBECONFIG or ~/.kube/config."
)
_tls_dir_option = click.option(
    "--tls-dir", metavar="DIR", type=_PATH, help="The folder of ca.pem, cert.pem and key.pem."
)


class Finding(Struct, frozen=True):
    """The outcome of one check, as `host check` and `doctor` print it."""

    name: str
    summary: str
    problem: str | None = None
    warnings: tuple[str, ...] = ()


@click.group("host", cls=Group, examples=["runwatch host add prod ssh://deploy@prod", "runwatch host check"])
def host_group() -> None:
    """Add, list, edit, remove, check and sign in to hosts."""


@host_group.command(
    "add",
    examples=[
        "runwatch host add prod ssh://deploy@prod",
        "runwatch host add build tcp://build:2376 --tls-dir ~/.docker/build",
        "runwatch host add shop k8s://prod-eu/shop",
    ],
)
@click.argument("name")
@click.argument("url")
@_ssh_config_option
@_identity_option
@_tls_dir_option
@_kubeconfig_option
@options.json_option
def add(name: str, url: str, as_json: bool, **files: str | None) -> None:
    """Check a host's connection, and save it.

    URL is unix://PATH, tcp://HOST:PORT (TLS), ssh://[USER@]HOST[:PORT][/SOCKET] or k8s://CONTEXT/NAMESPACE.
    Over SSH, you are asked about a host key that is not known yet, and for any password or second factor.
    """
    endpoint = _updated_endpoint(None, url, **files)
    with connect() as client:
        host = _save_host(client, AddHost(name, endpoint))
    if as_json:
        console.print_json(host_record(host))
    else:
        print_finding(host_finding(host))


@host_group.command("ls", examples=["runwatch host ls"])
@options.json_option
def ls(as_json: bool) -> None:
    """List hosts, without checking them."""
    with connect() as client:
        hosts = client.call(ListHosts())
    if as_json:
        console.print_json([host_record(host) for host in hosts])
    else:
        print_hosts(hosts)


@host_group.command(
    "edit",
    examples=[
        "runwatch host edit prod --color red --read-only",
        "runwatch host edit prod --url ssh://deploy@new",
    ],
)
@click.argument("name", shell_complete=options.completing("hosts"))
@click.option("--url", metavar="URL", help="Reach it at this URL.")
@_ssh_config_option
@_identity_option
@_tls_dir_option
@_kubeconfig_option
@click.option(
    "--color",
    metavar="COLOR",
    type=click.Choice([*HOST_COLORS, "none"], case_sensitive=False),
    help=f"Show it in {', '.join(HOST_COLORS)} or none.",
)
@click.option("--read-only/--writable", default=None, help="Refuse new runs and shells there, or allow them.")
@click.option(
    "--runner/--no-runner",
    default=None,
    help="Send the runner into its targets, or run commands directly, with fewer guarantees.",
)
@options.json_option
def edit(
    name: str,
    url: str | None,
    color: str | None,
    read_only: bool | None,
    runner: bool | None,
    as_json: bool,
    **files: str | None,
) -> None:
    """Change a host's address, colour or switches.

    What you leave out stays as it is; an empty FILE or DIR clears that option. A new way to reach the host
    is checked before it is saved.
    """
    moves = url is not None or any(path is not None for path in files.values())
    if not moves and color is None and read_only is None and runner is None:
        raise click.UsageError("there is nothing to change; add --url, --color, --read-only or --no-runner")
    with connect() as client:
        endpoint = None
        if moves:
            old = next((host.endpoint for host in client.call(ListHosts()) if host.name == name), None)
            endpoint = _updated_endpoint(old, url, **files)
        request = EditHost(name, endpoint, "" if color == "none" else color, read_only, runner)
        host = _save_host(client, request)
    if as_json:
        console.print_json(host_record(host))
    else:
        print_hosts([host])


@host_group.command("rm", examples=["runwatch host rm prod"])
@click.argument("name", shell_complete=options.completing("hosts"))
@options.yes_option
def rm(name: str, yes: bool) -> None:
    """Forget a host.

    Its containers are not touched, and its runs stay in the history.
    """
    with connect() as client:
        for host in client.call(ListHosts()):
            if host.name == name and not host.builtin:
                console.confirm(f"remove the host {name} ({host.url})?", yes=yes)
        client.call(RemoveHost(name))
    console.print_line(f"removed {name}")


@host_group.command("check", examples=["runwatch host check", "runwatch host check prod --json"])
@click.argument("name", required=False, shell_complete=options.completing("hosts"))
@options.json_option
def check(name: str | None, as_json: bool) -> int:
    """Contact one host or all, and say what is wrong."""
    hosts = []
    with connect() as client:
        for host in map(resolve_host_keys, client.stream(CheckHosts(name))):
            hosts.append(host)
            if not as_json:
                print_finding(host_finding(host))
    if as_json:
        records = [host_record(host) for host in sorted(hosts, key=lambda host: host.name)]
        console.print_json(records[0] if name else records)
    wanted = [host for host in hosts if name or host.state is not HostState.ABSENT]
    return exits.FAILURE if any(host.problem for host in wanted) else 0


@host_group.command("login", examples=["runwatch host login prod"])
@click.argument("name", shell_complete=options.completing("hosts"))
@options.json_option
def login(name: str, as_json: bool) -> int:
    """Sign in to an SSH host on this terminal.

    Your own `ssh` asks for the password, the second factor or the touch, and then keeps the connection, also
    once this terminal is closed. Runs that were waiting for it are recovered.
    """
    with connect() as client:
        _log_in(client, BeginLogin(name))
        [host] = client.stream(CheckHosts(name))
    if as_json:
        console.print_json(host_record(host))
    else:
        print_finding(host_finding(host))
    return exits.FAILURE if host.problem else 0


@host_group.command("logout", examples=["runwatch host logout prod"])
@click.argument("name", shell_complete=options.completing("hosts"))
def logout(name: str) -> None:
    """End runwatch's SSH connection to a host.

    Its runs go on, and are recovered after the next sign-in. A ControlMaster of your own is left alone.
    """
    with connect() as client:
        was_connected = client.call(LogOut(name))
    console.print_line(f"disconnected from {name}" if was_connected else f"{name} had no SSH connection")


def _updated_endpoint(old: Endpoint | None, url: str | None, **files: str | None) -> Endpoint:
    """Return an endpoint with the URL and the files that were given in place of its own."""
    if url and url.startswith("unix://") and (socket := url.removeprefix("unix://")):
        url = f"unix://{_absolute_path(socket)}"
    endpoint = old or Endpoint(url="")
    if url is not None:
        # One kind of URL has no use for another's files.
        same_kind = url.partition(":")[0] == endpoint.url.partition(":")[0]
        endpoint = replace(endpoint, url=url) if same_kind else Endpoint(url=url)
    given = {name: path for name, path in files.items() if path is not None}
    return replace(
        endpoint,
        **{name: _existing_path(path, f"--{name.replace('_', '-')}") for name, path in given.items()},
    )


def _absolute_path(path: str) -> Path:
    """Make a path absolute, since the supervisor uses it from another folder, and later."""
    try:
        return Path(path).expanduser().absolute()
    except (RuntimeError, OSError):
        raise InvalidInput(f"can't tell where {path} is; give its full path") from None


def _existing_path(path: str, option: str) -> str | None:
    """Return the absolute path of a file that must exist, or None for an empty one, which clears it."""
    if not path:
        return None
    try:
        _absolute_path(path).stat()
    except OSError as error:
        raise InvalidInput(f"can't find {path} ({error.strerror}); check the path of {option}") from None
    return str(_absolute_path(path))


def _save_host(client: SupervisorClient, request: AddHost | EditHost) -> HostInfo:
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
                _log_in(client, BeginLogin(request.name, request.endpoint))
            elif not console.can_ask():
                raise UnknownHostKey(
                    f"{cause}; run this on a terminal to be asked, or check the key and "
                    f"add this line to {details['known_hosts']}: {details['line'].strip()}",
                    **details,
                ) from None
            elif not _ask_to_trust(error.message, details):
                raise console.Declined("the host key was not trusted, so nothing was saved") from None


def _log_in(client: SupervisorClient, request: BeginLogin) -> None:
    """Run `ssh` on this terminal, unless the host is signed in already."""
    if command := client.call(request):
        run_login(command)


def resolve_host_keys(host: HostInfo) -> HostInfo:
    """Ask the person at the terminal about any unknown host keys, and return the host as it then is."""
    asked: set[str] = set()
    while (line := host.problem_details.get("line")) and line not in asked and console.can_ask():
        asked.add(line)
        if _ask_to_trust(host.problem or "", host.problem_details):
            with connect() as client:
                [host] = client.stream(CheckHosts(host.name))
    return host


def _ask_to_trust(message: str, key: Mapping[str, str]) -> bool:
    """Ask whether to trust a host key, add it to known_hosts if so, and return the answer."""
    console.say(cause_of(message))
    if not console.ask(f"trust it, and add it to {key['known_hosts']}?"):
        return False
    trust_host_key(key)
    return True


def print_hosts(hosts: Iterable[HostInfo]) -> None:
    table = Table(
        Column("HOST"), Column("KIND"), Column("ACCESS"), Column("COLOR"), Column("URL", min_width=20)
    )
    table.print(
        (
            Cell(host.name, console.color_named(host.color)),
            f"{host.kind} ({NOT_ISOLATED})" if NOT_ISOLATED in host_notes(host) else host.kind,
            Cell("read-only", "yellow") if host.read_only else "writable",
            host.color,
            host.url,
        )
        for host in hosts
    )


def host_record(host: HostInfo) -> dict[str, Any]:
    """Return a host as its JSON shows it, without what only a client needs."""
    record: dict[str, Any] = msgspec.to_builtins(host)
    del record["problem_details"]
    return record


def host_finding(host: HostInfo) -> Finding:
    """Sum up the check of a host."""
    name = f"host {host.name}"
    if host.state is HostState.ABSENT:  # having no engine is no fault
        return Finding(name, "absent", warnings=(host.problem,) if host.problem else ())
    url = host.url if host.url != host.name else None
    facts = [host.state.replace("_", " "), url, host.version, host_latency(host), *host_notes(host)]
    return Finding(name, ", ".join(filter(None, facts)), host.problem, host_warnings(host))


def print_finding(finding: Finding) -> None:
    style: console.Style
    symbol, style = (
        ("✗", "red") if finding.problem else ("!", "yellow") if finding.warnings else ("✓", "green")
    )
    name = console.styled(printable(finding.name), "bold")
    console.print_line(f"{console.styled(symbol, style)} {name}: {printable(finding.summary)}")
    for remark in filter(None, (finding.problem, *finding.warnings)):
        console.print_line(f"    {printable(remark)}")
