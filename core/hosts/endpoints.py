"""What an endpoint means, however it is spelt."""

import os
from pathlib import Path

from msgspec.structs import replace

from runwatch.core.hosts.docker.config import certificate_folder
from runwatch.core.hosts.docker.discovery import SYSTEM_SOCKET
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.saved import LOCAL
from runwatch.core.hosts.urls import parse_url
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.hosts import Ambient, Endpoint

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def pinned(endpoint: Endpoint, ambient: Ambient) -> Endpoint:
    """The endpoint, made to mean the same whoever asks later."""
    scheme = parse_url(endpoint.url).scheme
    if scheme != "ssh" and (endpoint.ssh_config or endpoint.identity):
        raise InvalidInput("--ssh-config and --identity go with an ssh:// URL alone; leave them out")
    if scheme == "k8s":
        endpoint = replace(endpoint, kubeconfig=kubeconfig_of(endpoint.kubeconfig, ambient))
    elif endpoint.kubeconfig:
        raise InvalidInput("--kubeconfig goes with a k8s:// URL alone; leave it out")
    if scheme == "tcp" and endpoint.tls and not endpoint.tls_dir:
        folder = certificate_folder(ambient)
        if "DOCKER_CERT_PATH" in ambient.env or folder.is_dir():
            endpoint = replace(endpoint, tls_dir=str(folder))
    for field in ("ssh_config", "identity", "tls_dir"):
        if value := getattr(endpoint, field):
            path = Path(ambient.cwd, value)
            if not path.exists():
                raise InvalidInput(f"{one_line(str(path))} does not exist; check the path")
            endpoint = replace(endpoint, **{field: str(path)})
    return endpoint


def kubeconfig_of(given: str | None, ambient: Ambient) -> str:
    """The files that kubectl would read."""
    usual = Path(ambient.env.get("HOME") or Path.home(), ".kube/config")
    names = (given or ambient.env.get("KUBECONFIG") or str(usual)).split(os.pathsep)
    return os.pathsep.join(str(Path(ambient.cwd, name)) for name in names if name)


def same_place(one: Endpoint, other: Endpoint) -> bool:
    """Whether both lead to one engine, as far as their addresses tell. Who signs in makes no difference."""
    return one == other or _place(one) == _place(other)


def same_server(one: Endpoint, other: Endpoint) -> bool:
    """Say whether both are addresses of one SSH server, whatever sockets they end with."""
    first, second = _place(one), _place(other)
    return first[0] == "ssh" and first[:-1] == second[:-1]


def _place(endpoint: Endpoint) -> tuple[object, ...]:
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
