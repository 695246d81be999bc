"""Host URLs."""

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
# These reach `ssh` as arguments, and a ProxyCommand as shell words.
HOST = re.compile(r"[\w:][\w.:%+-]*")
USER = re.compile(r"\w[\w.@+-]*")
NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class Address(NamedTuple):
    scheme: str
    host: str = ""  # or a context
    port: int | None = None
    user: str | None = None
    path: str = ""  # or a namespace


def parse_url(url: str) -> Address:
    def refusal(why: str) -> InvalidInput:
        shown = one_line(re.sub(r"(://[^/:@]*):[^/]*@", r"\1:***@", url))
        return InvalidInput(f"'{shown}' is not a host URL: {why}; write {FORMS}", field="url")

    scheme, separator, rest = url.partition("://")
    if not url.isprintable():
        raise refusal("it has a control character")
    if not separator or scheme not in ("unix", "tcp", "ssh", "k8s"):
        raise refusal("its scheme is not known" if separator else "it has no scheme")
    if scheme == "k8s":
        context, _, namespace = rest.removesuffix("/").rpartition("/")  # a context may have slashes
        if not context:
            raise refusal("it needs both a context and a namespace")
        if not NAMESPACE.fullmatch(namespace):
            raise refusal("a namespace has only small letters, digits and hyphens")
        return Address(scheme, context, path=namespace)
    if scheme == "unix":
        if not rest.startswith("/"):
            raise refusal("the socket's path must be absolute")
        return Address(scheme, path=rest)
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise refusal("its host or port is malformed") from None
    # Not parts.hostname, which is lowered: an SSH alias is case-sensitive.
    host = re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).strip("[]")
    user = unquote(parts.username) if parts.username else None
    path = unquote(parts.path).rstrip("/")
    if parts.password is not None:
        raise refusal("it can't hold a password")
    if not HOST.fullmatch(host) or port == 0:
        raise refusal("its host or port is malformed")
    if user and (scheme == "tcp" or not USER.fullmatch(user)):
        raise refusal("it can't have that user")
    if parts.query or parts.fragment or (path and scheme == "tcp") or not path.isprintable():
        raise refusal("it has more than an address")
    return Address(scheme, host, port, user, path)


LOCAL = Endpoint(url="local")
SYSTEM_SOCKET = "/var/run/docker.sock"
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def kubeconfig_files(given: str | None, ambient: CallerEnvironment) -> str:
    """The files that kubectl would read."""
    usual = Path(ambient.env.get("HOME") or Path.home(), ".kube/config")
    names = (given or ambient.env.get("KUBECONFIG") or str(usual)).split(os.pathsep)
    return os.pathsep.join(str(Path(ambient.cwd, name)) for name in names if name)


def same_address(one: Endpoint, other: Endpoint) -> bool:
    """Whether both lead to one engine, as far as their addresses tell. Who signs in makes no difference."""
    return one == other or _canonical_address(one) == _canonical_address(other)


def same_server(one: Endpoint, other: Endpoint) -> bool:
    """Say whether both are addresses of one SSH server, whatever sockets they end with."""
    first, second = _canonical_address(one), _canonical_address(other)
    return first[0] == "ssh" and first[:-1] == second[:-1]


def _canonical_address(endpoint: Endpoint) -> tuple[object, ...]:
    if endpoint == LOCAL or not endpoint.url:
        return (endpoint.url,)
    address = parse_url(endpoint.url)
    if address.scheme == "unix":
        return "unix", os.path.realpath(address.path)
    if address.scheme == "k8s":  # a context means something else in each kubeconfig
        files = (endpoint.kubeconfig or "").split(os.pathsep)
        return "k8s", address.host, address.path, *map(os.path.realpath, filter(None, files))
    server = address.host.lower().rstrip(".")
    server = LOOPBACK[0] if server in LOOPBACK else server
    if address.scheme == "tcp":
        return "tcp", server, address.port or (2376 if endpoint.tls else 2375)
    # An alias means something else in each config.
    config = os.path.realpath(endpoint.ssh_config or os.path.expanduser("~/.ssh/config"))  # noqa: PTH111
    socket = os.path.normpath(address.path or SYSTEM_SOCKET).removeprefix("/var")
    return "ssh", server, address.port or 22, config, socket
