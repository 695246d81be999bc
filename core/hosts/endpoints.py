"""Host URLs: parsing them, and comparing two that may be different spellings of one address."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.request import CallerEnvironment

FORMS = "unix:///PATH, tcp://HOST:PORT, ssh://[USER@]HOST[:PORT][/SOCKET] or k8s://CONTEXT/NAMESPACE"
# Hosts and users are strictly limited, as they become arguments of `ssh` and shell words in a ProxyCommand.
HOST = re.compile(r"[\w:][\w.:%+-]*")
USER = re.compile(r"\w[\w.@+-]*")
NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")

LOCAL = Endpoint(url="local")
SYSTEM_SOCKET = "/var/run/docker.sock"
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Address(NamedTuple):
    """The parts of a host URL."""

    scheme: str
    host: str = ""  # for k8s://, the context
    port: int | None = None
    user: str | None = None
    path: str = ""  # for k8s://, the namespace


def parse_url(url: str) -> Address:
    """Split a host URL into its parts. Raises InvalidInput, which never quotes a password."""

    def invalid(why: str) -> InvalidInput:
        shown = one_line(re.sub(r"(://[^/:@]*):[^/]*@", r"\1:***@", url))
        return InvalidInput(f"'{shown}' is not a host URL: {why}; write {FORMS}", field="url")

    scheme, separator, rest = url.partition("://")
    if not url.isprintable():
        raise invalid("it has a control character")
    if not separator or scheme not in ("unix", "tcp", "ssh", "k8s"):
        raise invalid("its scheme is not known" if separator else "it has no scheme")
    if scheme == "k8s":
        context, _, namespace = rest.removesuffix("/").rpartition("/")  # a context may have slashes
        if not context:
            raise invalid("it needs both a context and a namespace")
        if not NAMESPACE.fullmatch(namespace):
            raise invalid("a namespace has only small letters, digits and hyphens")
        return Address(scheme, context, path=namespace)
    if scheme == "unix":
        if not rest.startswith("/"):
            raise invalid("the socket's path must be absolute")
        return Address(scheme, path=rest)
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise invalid("its host or port is malformed") from None
    # Not parts.hostname, which is lowered: an SSH alias is case-sensitive.
    host = re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).strip("[]")
    user = unquote(parts.username) if parts.username else None
    path = unquote(parts.path).rstrip("/")
    if parts.password is not None:
        raise invalid("it can't hold a password")
    if not HOST.fullmatch(host) or port == 0:
        raise invalid("its host or port is malformed")
    if user and (scheme == "tcp" or not USER.fullmatch(user)):
        raise invalid("it can't have that user")
    if parts.query or parts.fragment or (path and scheme == "tcp") or not path.isprintable():
        raise invalid("it has more than an address")
    return Address(scheme, host, port, user, path)


def kubeconfig_files(given: str | None, caller_env: CallerEnvironment) -> str:
    """Return the kubeconfig files that kubectl would read, as absolute paths joined like PATH."""
    default = Path(caller_env.env.get("HOME") or Path.home(), ".kube/config")
    names = (given or caller_env.env.get("KUBECONFIG") or str(default)).split(os.pathsep)
    return os.pathsep.join(str(Path(caller_env.cwd, name)) for name in names if name)


def same_address(one: Endpoint, other: Endpoint) -> bool:
    """Return whether two endpoints have the same address, however it is spelt and whoever signs in.

    Different addresses can still lead to one engine; `identities.py` finds those.
    """
    return one == other or _canonical_address(one) == _canonical_address(other)


def same_server(one: Endpoint, other: Endpoint) -> bool:
    """Return whether two endpoints name the same SSH server, whichever socket each ends with."""
    first, second = _canonical_address(one), _canonical_address(other)
    return first[0] == "ssh" and first[:-1] == second[:-1]


def _canonical_address(endpoint: Endpoint) -> tuple[object, ...]:
    """Return a value that is equal for all spellings of an address. For SSH, the socket comes last."""
    if endpoint == LOCAL or not endpoint.url:
        return (endpoint.url,)
    address = parse_url(endpoint.url)
    if address.scheme == "unix":
        return "unix", os.path.realpath(address.path)
    if address.scheme == "k8s":  # the same context can mean different clusters in different kubeconfigs
        files = (endpoint.kubeconfig or "").split(os.pathsep)
        return "k8s", address.host, address.path, *map(os.path.realpath, filter(None, files))
    server = address.host.lower().rstrip(".")
    server = LOOPBACK[0] if server in LOOPBACK else server
    if address.scheme == "tcp":
        return "tcp", server, address.port or (2376 if endpoint.tls else 2375)
    # The same alias can mean different servers in different SSH configs.
    config = os.path.realpath(endpoint.ssh_config or os.path.expanduser("~/.ssh/config"))  # noqa: PTH111
    socket = os.path.normpath(address.path or SYSTEM_SOCKET).removeprefix("/var")
    return "ssh", server, address.port or 22, config, socket
