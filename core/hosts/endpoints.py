"""What an endpoint means, however it is spelt."""

import os
from pathlib import Path

from runwatch.core.hosts.urls import parse_url
from runwatch.core.model.hosts import Ambient, Endpoint

LOCAL = Endpoint(url="local")
SYSTEM_SOCKET = "/var/run/docker.sock"
LOOPBACK = ("localhost", "127.0.0.1", "::1")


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
