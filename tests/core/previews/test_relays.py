"""What passes through each program that can carry a connection."""

import hashlib
import secrets
import socket

import pytest
from websockets.sync.client import connect as connect_websocket

from tests import sites
from tests.core.previews import servers
from tests.core.previews.helpers import (
    ask,
    beside,
    close_all,
    connect,
    echoes,
    expose,
    hanging,
    read_all,
)
from tests.lab import images
from tests.waiting import until

RELAYS = [*images.RELAY_FOLDERS, "nc-busybox", "socat-over-ssh"]
BODY = servers.body(5)
DIGEST = hashlib.sha256(BODY).hexdigest().encode()


def only(*relays):
    return pytest.mark.parametrize("site", relays, indirect=True)


def all_but(*prefixes):
    return only(*(relay for relay in RELAYS if not relay.startswith(prefixes)))


@pytest.fixture(scope="module")
def opened(tmp_path_factory, engine, server):
    """Each relay's target, made when it is first wanted. They share a supervisor."""
    home, made = tmp_path_factory.mktemp("home"), {}

    def site_of(relay):
        if relay not in made:
            container = engine.container(*beside(server, relay.removesuffix("-over-ssh")))
            made[relay] = sites.Site(home, engine, container, relay.endswith("-over-ssh"))
            made[relay].relay = relay
        return made[relay]

    yield site_of
    for site in made.values():
        site.lab.remove(site.container)
        site.close()


@pytest.fixture
def site(opened, request):
    site = opened(request.param)
    yield site
    close_all(site)


@all_but()
def test_a_large_answer_arrives_exactly_and_ends_when_the_server_closes(site):
    preview = expose(site)
    assert (preview.relay, preview.listening) == (site.relay.partition("-")[0], True)
    assert ask(preview, "send 5") == BODY


@all_but()
def test_both_directions_flow_at_once(site):
    with connect(expose(site), "echo") as connection, connection.makefile("rb") as stream:
        with sites.in_background(lambda: connection.sendall(BODY)):
            assert stream.read(len(BODY)) == BODY
        assert echoes(connection, b"!")


@only(*(relay for relay in RELAYS if relay != "bash"))
def test_a_client_that_has_finished_sending_still_gets_its_answer(site):
    with connect(expose(site), "digest") as connection:
        connection.sendall(BODY)
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == DIGEST


@only("bash")
def test_where_the_server_cannot_be_told_of_the_clients_end_silence_breaks_the_connection(site):
    with connect(expose(site), "echo") as connection:
        connection.sendall(b"last words")
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b"last words"
        with pytest.raises(ConnectionResetError):
            connection.recv(100)


@only(*(relay for relay in RELAYS if relay != "bash" and not relay.startswith("nc")))
def test_a_server_that_has_finished_sending_still_gets_the_rest(site):
    preview, name = expose(site), secrets.token_hex(4)
    with connect(preview, f"finish-first {name}") as connection:
        assert read_all(connection) == b"finished"
        connection.sendall(BODY)
    assert until(lambda: ask(preview, f"uploaded {name}")) == DIGEST


@only("socat", "python3", "bash")
def test_a_server_that_breaks_off_is_not_taken_to_have_finished(site):
    with connect(expose(site), "reset") as connection:
        assert connection.recv(100) == b"part"
        connection.sendall(b"\n")
        with pytest.raises(ConnectionResetError):
            connection.recv(100)


@only("socat-over-ssh", "nc-busybox")
def test_a_websocket_works(site):
    url = expose(site, servers.WEBSOCKET).url.replace("http", "ws")
    with connect_websocket(url, max_size=None, proxy=None) as websocket:
        for message in ("héllo", BODY[: 1 << 20], "\x1e"):
            websocket.send(message)
            assert websocket.recv() == message
    assert websocket.close_code == 1000


@all_but("nc-traditional", "socat-over-ssh")
def test_a_server_on_ipv6_alone_is_reached(site):
    with connect(expose(site, servers.ON_IPV6), "echo") as connection:
        assert echoes(connection)


@only("nc-traditional")
def test_a_relay_without_ipv6_says_so(site):
    assert b"takes only IPv6, which its nc can't use" in ask(
        expose(site, servers.ON_IPV6), "GET / HTTP/1.1\r"
    )


@only("socat")
@pytest.mark.parametrize("port", [servers.ON_ANY, servers.ON_ANOTHER_ADDRESS])
def test_a_server_is_reached_on_whatever_address_it_took(site, port):
    with connect(expose(site, port), "echo") as connection:
        assert echoes(connection)


@all_but()
def test_closing_a_preview_breaks_its_connections_and_leaves_no_process(site):
    with hanging(expose(site)) as connection:
        assert site.leftovers()
        close_all(site)
        with pytest.raises(ConnectionResetError):
            connection.recv(100)
    until(lambda: not site.leftovers(), "the relay to end")
