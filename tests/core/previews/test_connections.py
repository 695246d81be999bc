"""What passes through the runner that carries a preview's connections."""

import hashlib
import secrets
import select
import socket
import struct
from contextlib import ExitStack

import pytest
from websockets.sync.client import connect as connect_websocket

from tests import sites
from tests.core.previews import servers
from tests.core.previews.helpers import (
    SERVE,
    ask,
    close_all,
    connect,
    echoes,
    expose,
    hanging,
    read_all,
    runners,
    sharing_network,
    works,
)
from tests.lab import images
from tests.sites import HARDENED
from tests.waiting import until

ON_DOCKER = ("busybox", "no-shell", "hardened", *sites.ROUTES)
BODY = servers.body(5)
DIGEST = hashlib.sha256(BODY).hexdigest().encode()


def only(*kinds):
    return pytest.mark.parametrize("site", kinds, indirect=True)


everywhere = only(*ON_DOCKER, "kubernetes")


@pytest.fixture(scope="module")
def opened(request, tmp_path_factory):
    """Return the target of a kind, which is made when it is first wanted. They share a supervisor."""
    made = {}

    def open_pod():
        cluster, home = request.getfixturevalue("cluster"), tmp_path_factory.mktemp("home")
        site = stack.enter_context(sites.opened(home, cluster, images.PYTHON, command=list(SERVE)))
        until(lambda: expose(site, servers.WEBSOCKET).listening, "the servers")
        close_all(site)
        return site

    def open_container(kind):
        engine, server = request.getfixturevalue("engine"), request.getfixturevalue("server")
        image = images.NOSHELL if kind == "no-shell" else images.BUSYBOX
        options = (*sharing_network(server, image), *(HARDENED if kind == "hardened" else ()))
        home = tmp_path_factory.mktemp("home") if kind == sites.OPENSSH else shared
        return stack.enter_context(sites.opened(home, engine, *options, over_ssh=sites.route_of(kind)))

    def site_of(kind):
        if kind not in made:
            made[kind] = open_pod() if kind == "kubernetes" else open_container(kind)
        return made[kind]

    shared = tmp_path_factory.mktemp("home")
    with ExitStack() as stack:
        yield site_of


@pytest.fixture
def site(opened, request):
    site = opened(request.param)
    yield site
    close_all(site)


def fill(connection):
    """Send until the connection has taken nothing for a second, and return how much it took."""
    sent = 0
    while sent < 200 << 20 and select.select([], [connection], [], 1)[1]:
        sent += connection.send(bytes(1 << 20))
    return sent


@everywhere
def test_a_large_answer_arrives_exactly_and_ends_when_the_server_closes(site):
    preview = expose(site)
    assert (preview.relay, preview.listening) == ("runner", True)
    assert ask(preview, "send 5") == BODY


@everywhere
def test_both_directions_flow_at_once(site):
    with connect(expose(site), "echo") as connection, connection.makefile("rb") as stream:
        with sites.in_background(lambda: connection.sendall(BODY)):
            assert stream.read(len(BODY)) == BODY
        assert echoes(connection, b"!")


@everywhere
def test_a_client_that_has_finished_sending_still_gets_its_answer(site):
    with connect(expose(site), "digest") as connection:
        connection.sendall(BODY)
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == DIGEST


@everywhere
def test_a_server_that_has_finished_sending_still_gets_the_rest(site):
    preview, name = expose(site), secrets.token_hex(4)
    with connect(preview, f"finish-first {name}") as connection:
        assert read_all(connection) == b"finished"
        connection.sendall(BODY)
    assert until(lambda: ask(preview, f"uploaded {name}")) == DIGEST


@everywhere
def test_a_server_that_breaks_off_is_not_taken_to_have_finished(site):
    with connect(expose(site), "reset") as connection:
        assert connection.recv(100) == b"part"
        connection.sendall(b"\n")
        with pytest.raises(ConnectionResetError):
            connection.recv(100)


@only("busybox")
def test_a_server_that_breaks_off_during_an_upload_is_not_taken_to_have_finished(site):
    preview = expose(site)
    for _ in range(30):  # the runner may learn of it by a write or by a read
        with connect(preview, "reset") as connection, pytest.raises(ConnectionResetError):
            assert connection.recv(100) == b"part"
            connection.sendall(bytes(300_000) + b"\n" + bytes(300_000))
            connection.recv(100)


@everywhere
def test_a_client_that_breaks_off_is_not_taken_to_have_finished(site):
    preview, name = expose(site), secrets.token_hex(4)
    with connect(preview, f"receive {name}") as connection:
        assert connection.recv(100) == b"receiving"
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert until(lambda: ask(preview, f"uploaded {name}")) == b"reset"


@only("busybox", *sites.ROUTES)
def test_a_server_that_stalls_holds_its_own_client_back_and_no_other(site):
    preview, name = expose(site), secrets.token_hex(4)
    with connect(preview, f"gated {name}") as connection:
        sent = fill(connection)
        assert sent < 50 << 20
        assert ask(preview, "send 5") == BODY
        ask(preview, f"open {name}")
        connection.shutdown(socket.SHUT_WR)
        assert int(read_all(connection)) == sent


@only(*sites.ROUTES, "no-shell", "kubernetes")
def test_a_websocket_works(site):
    url = expose(site, servers.WEBSOCKET).url.replace("http", "ws")
    with connect_websocket(url, max_size=None, proxy=None) as websocket:
        for message in ("héllo", BODY[: 1 << 20], "\x1e"):
            websocket.send(message)
            assert websocket.recv() == message
    assert websocket.close_code == 1000


@only("no-shell", "hardened")
@pytest.mark.parametrize("port", [servers.ON_IPV6, servers.ON_ANY, servers.ON_ANOTHER_ADDRESS])
def test_a_server_is_reached_on_whatever_address_it_took(site, port):
    preview = expose(site, port)
    assert preview.listening
    assert works(preview)


@only(*ON_DOCKER)
def test_closing_a_preview_breaks_its_connections_and_leaves_nothing(site):
    with hanging(expose(site)) as connection:
        assert runners(site)
        close_all(site)
        with pytest.raises(ConnectionResetError):
            connection.recv(100)
    until(lambda: len(site.lab.docker("top", site.container).splitlines()) == 2, "the runner to leave")
    assert site.lab.docker("diff", site.container) == ""


@only("kubernetes")
def test_closing_a_preview_leaves_nothing_in_a_pod(site):
    with hanging(expose(site)):
        assert "(runwatch)" in site.leftovers()
        close_all(site)
    site.await_no_leftovers()
