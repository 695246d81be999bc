"""Targets with no runner, which are reached by their address."""

import ctypes
import hashlib
import os
import secrets
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import closing, contextmanager

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import Unsupported
from runwatch.core.model.hosts import AddHost, EditHost
from runwatch.core.model.previews import ListPreviews, WatchPreviews
from tests.core.previews import servers
from tests.core.previews.helpers import ask, connect, expose, read_all, runners, serving, works
from tests.lab import images
from tests.sites import ROUTES, Site, ssh_endpoint
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("real_start")  # a forked supervisor would be in another network

BODY = servers.body(5)
DIGEST = hashlib.sha256(BODY).hexdigest().encode()


def engine_pid(lab):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(lab.socket))
        return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


@contextmanager
def in_network_of(lab):
    """This thread, and what it starts. A lab's containers can be reached from nowhere else."""
    setns = ctypes.CDLL(None).setns
    ours, theirs = (os.open(f"/proc/{who}/ns/net", os.O_RDONLY) for who in ("thread-self", engine_pid(lab)))
    try:
        assert setns(theirs, 0) == 0
        yield
    finally:
        assert setns(ours, 0) == 0
        os.close(ours)
        os.close(theirs)


@contextmanager
def through_ssh(site, route, *sshd_options):
    """Makes the site's target one behind an SSH server in the engine's network."""
    sshd, config = site.lab.sshd(*sshd_options), site.home / "ssh_config"
    inside = ["nsenter", "--target", str(engine_pid(site.lab)), "--net", "--mount", "--pid"]

    class Inetd(socketserver.BaseRequestHandler):
        def handle(self):
            argv = [*inside, "/usr/sbin/sshd", "-i", "-f", sshd.sshd_config]
            subprocess.run(argv, stdin=self.request, stdout=self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Inetd) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            alias = f"HostKeyAlias [127.0.0.1]:{sshd.port}"
            config.write_text(f"Port {server.server_address[1]}\n{alias}\n{sshd.ssh_config.read_text()}")
            site.call(AddHost("far", ssh_endpoint(config, route)))
            site.target = f"far/{site.container}"
            yield without_runner(site)
        finally:
            server.shutdown()


def without_runner(site):
    site.turn_runner_off()
    return site


@pytest.fixture(scope="module")
def bridged(engine):
    with serving(engine, "--network", "bridge") as name:
        yield name


@pytest.fixture(params=["socket", *ROUTES])
def site(request, home, engine, bridged):
    if request.param in ROUTES:
        with through_ssh(Site(home, engine, bridged), request.param) as site:
            yield site
    else:
        with in_network_of(engine):
            yield without_runner(Site(home, engine, bridged))


def test_a_server_is_reached_by_address_and_each_direction_ends_by_itself(site):
    preview, name = expose(site, servers.ON_ANY), secrets.token_hex(4)
    assert (preview.relay, preview.listening) == ("address", True)
    assert ask(preview, "send 5") == BODY
    with connect(preview, "digest") as connection:
        connection.sendall(BODY)
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == DIGEST
    with connect(preview, f"finish-first {name}") as connection:
        assert read_all(connection) == b"finished"
        connection.sendall(BODY)
    assert until(lambda: ask(preview, f"uploaded {name}")) == DIGEST

    on_loopback = expose(site, servers.PLAIN)
    assert on_loopback.listening is False
    assert b"bound to 0.0.0.0" in ask(on_loopback, "GET / HTTP/1.1\r")


def test_a_preview_follows_its_hosts_runner_setting_and_its_watchers_are_told(site):
    preview, host = expose(site, servers.ON_ANY), site.target.partition("/")[0]
    with SupervisorClient(site.home) as watcher, closing(watcher.stream(WatchPreviews())) as changes:
        assert next(changes)[0].relay == "address"
        for way in ("runner", "address"):
            site.call(EditHost(host, runner=way == "runner"))
            assert works(preview)
            assert next(changes)[0].relay == way
    until(lambda: not runners(site), "the runner to leave")
    assert works(preview)
    assert not runners(site)


def test_a_preview_goes_back_to_the_runner_once_that_can_start(home, engine):
    with serving(engine, "--network", "bridge", "--read-only") as name, in_network_of(engine):
        site = Site(home, engine, name)
        site.look("cat /dev/zero >/dev/filling")  # the one place where it can write a program
        preview = expose(site, servers.ON_ANY)
        assert preview.relay == "address"
        site.look("rm /dev/filling")
        until(lambda: works(preview) and site.call(ListPreviews())[0].relay == "runner", "the runner")


@pytest.mark.parametrize("route", ROUTES)
def test_an_ssh_server_that_forwards_no_ports_is_named_as_the_cause(home, engine, bridged, route):
    with (
        through_ssh(Site(home, engine, bridged), route, "AllowTcpForwarding no") as site,
        pytest.raises(
            Unsupported, match=r"AllowTcpForwarding.* no runner either, because .*`runner = false`"
        ),
    ):
        expose(site, servers.ON_ANY)


def test_an_address_is_not_dialled_from_outside_its_network(home, engine, remote, start_container):
    """The supervisor is in one lab's network, and the container on a subnet that only the other has."""
    network = f"test-{secrets.token_hex(4)}"
    remote.docker("network", "create", "--subnet", "10.213.7.0/24", network)
    container = start_container(remote, images.NOSHELL, "--network", network)
    with in_network_of(engine), pytest.raises(Unsupported, match="that this machine is not part of"):
        expose(without_runner(Site(home, remote, container)))


def test_a_target_with_no_runner_and_no_network_says_why_not(open_site, engine):
    site = without_runner(open_site(engine))
    with pytest.raises(Unsupported, match=r"it has no network .* `runwatch host edit near --runner`"):
        expose(site)
    assert site.call(ListPreviews()) == []
