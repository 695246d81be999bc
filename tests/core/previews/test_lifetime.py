"""When a preview opens and closes, and what it survives."""

import json
import re
import secrets
import select
import socket
import struct
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from runwatch.core.client.connection import supervisor_alive
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import Conflict, InvalidInput, NotAllowed, NotFound
from runwatch.core.model.hosts import EditHost
from runwatch.core.model.previews import ClosePreview, ListPreviews, WatchPreviews
from runwatch.core.previews.listener import MOST_CONNECTIONS
from tests.core.previews import servers
from tests.core.previews.helpers import (
    ask,
    close_all,
    connect,
    echoes,
    expose,
    hanging,
    port_of,
    refuses,
    runners,
    sharing_network,
    works,
)
from tests.lab import images
from tests.lab.lab import free_port
from tests.programs import require
from tests.waiting import until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def site(open_site, engine, server):
    return open_site(engine, *sharing_network(server))


def trail(site):
    entries = reversed(site.call(ListAudit(action="preview")))
    return [(entry.action, entry.outcome, entry.target, entry.detail) for entry in entries]


def test_a_preview_is_listed_watched_and_audited_until_it_is_closed(site):
    with closing(site.client.stream(WatchPreviews())) as changes:
        assert next(changes) == []
        preview = expose(site)
        assert expose(site) == preview
        assert [one.url for one in next(changes)] == [preview.url]
        assert site.call(ClosePreview(f"{preview.url}/")).id == preview.id
        assert next(changes) == site.call(ListPreviews()) == []
    assert refuses(preview)
    assert trail(site) == [
        ("preview.open", "done", site.target, f"port 7000 at {preview.url}, through runner"),
        ("preview.close", "done", site.target, f"port 7000 at {preview.url}"),
    ]
    with pytest.raises(NotFound, match="expose --list"):
        site.call(ClosePreview(preview.id))


def test_a_server_that_starts_later_is_reached_and_until_then_a_browser_is_told_why(open_site, engine):
    site = open_site(engine, images.BUSYBOX)
    preview = expose(site, 8000)
    assert preview.listening is False
    with pytest.raises(urllib.error.HTTPError) as refusal:
        DIRECT.open(preview.url)
    assert refusal.value.code == 502
    assert f"nothing listens on port 8000 in {site.target}" in refusal.value.read().decode()
    with pytest.raises(ConnectionResetError):
        ask(preview, "not HTTP")
    site.look("echo hello >/tmp/index.html; httpd -p 127.0.0.1:8000 -h /tmp")
    assert DIRECT.open(preview.url).read() == b"hello\n"


@pytest.mark.parametrize(
    ("action", "why"),
    [("stop", "stopped"), ("restart", "(stopped|was restarted)"), ("rm -f", "(stopped|was removed)")],
)
def test_a_preview_closes_with_its_target(site, action, why):
    preview = expose(site)
    site.lab.docker(*action.split(), site.container)
    until(lambda: not site.call(ListPreviews()), "the preview to close")
    assert refuses(preview)
    assert re.search(f"as its target {why}$", trail(site)[-1][-1])


def test_a_restarted_target_can_have_its_port_again_at_once(site):
    first = expose(site, local_port=free_port())
    site.lab.docker("restart", site.container)
    second = expose(site, local_port=port_of(first))
    assert (second.url, second.id == first.id) == (first.url, False)
    assert works(second)


def test_a_cut_link_ends_the_connections_but_not_the_preview(open_site, engine, server):
    site = open_site(engine, *sharing_network(server), over_ssh=True)
    preview = expose(site)
    with hanging(preview) as connection:
        engine.cut()
        with pytest.raises(ConnectionResetError):
            connection.recv(100)
    until(lambda: not site.leftovers(), "the runner to leave")
    assert works(preview)


def test_a_killed_supervisor_leaves_no_runner_and_the_next_serves_the_same_url(site):
    preview, closed = expose(site), expose(site, servers.ON_ANY)
    site.call(ClosePreview(closed.id))
    with hanging(preview):
        site.kill_supervisor()
        until(lambda: not site.leftovers(), "the runner to leave")
    assert [one.id for one in site.call(ListPreviews())] == [preview.id]
    assert works(preview)


def test_a_port_that_was_taken_between_two_supervisors_closes_that_preview_alone(site):
    lost, kept = expose(site), expose(site, servers.ON_ANY)
    site.client.stop_supervisor()
    with socket.create_server(("127.0.0.1", port_of(lost))):
        assert [one.id for one in site.call(ListPreviews())] == [kept.id]
    assert trail(site)[-1][-1].endswith("as its port was taken while no supervisor ran")


def test_a_client_that_breaks_off_lets_the_runner_leave_though_the_preview_stays(site):
    site.configure('[supervisor]\nidle_exit = "200ms"\n')
    preview = expose(site)
    site.client.close()
    with hanging(preview) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    until(lambda: not site.leftovers(), "the runner to leave")
    assert supervisor_alive(site.client.paths)  # long after it would have been idle
    assert works(preview)


def test_podman_carries_a_connection_and_keeps_no_runner(start_container, open_site, podman):
    serve = ("nc", "-ll", "-p", str(servers.PLAIN), "-e", "sh", "-c", "printf hanging; exec sleep 1000")
    site = open_site(podman, *sharing_network(start_container(podman, command=serve)))
    with hanging(expose(site)):
        assert "(runwatch)" in site.leftovers()
        close_all(site)
    site.await_no_leftovers()


def test_a_killed_runner_resets_both_ends_and_the_next_connection_starts_another(site):
    preview, name = expose(site), secrets.token_hex(4)
    with connect(preview, f"receive {name}") as connection:
        assert connection.recv(100) == b"receiving"
        site.look(f"kill -KILL {site.leftovers().split()[0]}")
        with pytest.raises(ConnectionResetError):
            connection.recv(100)
    assert until(lambda: ask(preview, f"uploaded {name}")) == b"reset"


def test_a_killed_supervisor_leaves_no_runner_that_never_had_a_connection(site):
    expose(site)
    assert runners(site)
    site.kill_supervisor()
    site.await_no_leftovers()


def test_a_preview_that_was_saved_with_a_relay_program_is_served_by_the_runner(site):
    preview, file = expose(site), site.home / "previews.json"
    site.client.stop_supervisor()
    [saved] = json.loads(file.read_text())
    saved["preview"]["relay"] = "socat"
    file.write_text(json.dumps([saved]))
    assert [(one.url, one.relay) for one in site.call(ListPreviews())] == [(preview.url, "runner")]
    assert works(preview)


def test_with_the_runner_turned_off_a_connection_goes_on_but_no_new_one_uses_it(site):
    preview = expose(site)
    with connect(preview, "echo") as connection:
        assert echoes(connection)
        site.turn_runner_off()
        assert b"`runner = false`" in ask(preview, "GET / HTTP/1.1\r")
        assert echoes(connection)
    site.await_no_leftovers()
    assert b"`runner = false`" in ask(preview, "GET / HTTP/1.1\r")
    assert not site.leftovers()


def test_connections_past_the_bound_wait_their_turn(site):
    preview = expose(site)
    with ExitStack() as stack:
        held = [stack.enter_context(connect(preview, "echo")) for _ in range(MOST_CONNECTIONS + 4)]
        for waiting in held[MOST_CONNECTIONS:]:
            waiting.sendall(b"early")
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(echoes, held[:MOST_CONNECTIONS]))
        assert len(runners(site)) == 1
        assert not select.select(held[MOST_CONNECTIONS:], [], [], 0)[0]
        for connection in held[:4]:
            connection.close()
        assert [waiting.recv(100) for waiting in held[MOST_CONNECTIONS:]] == [b"early"] * 4
        assert all(map(echoes, held[4:]))


def test_a_reader_that_stalls_holds_the_server_back_and_loses_nothing(site):
    preview = expose(site)
    assert ask(preview, "send 1") == servers.body(1)
    before = site.supervisor_memory()
    with connect(preview, "flood 100") as stalled, stalled.makefile("rb") as stream:
        assert len(ask(preview, "flood 100")) == 100 << 20  # time enough for the first to have come
        assert len(stream.read()) == 100 << 20
    assert site.supervisor_memory() - before < 20 << 20


def test_what_cannot_be_exposed_is_refused_and_leaves_nothing_open(site):
    with pytest.raises(InvalidInput, match="65536 is not a port"):
        expose(site, 65536)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Conflict, match="already in use"):
        expose(site, local_port=taken.getsockname()[1])
    site.lab.docker("stop", site.container)
    with pytest.raises(Conflict, match=f"{site.target} is stopped"):
        expose(site)
    assert site.call(ListPreviews()) == []
    assert [entry[:2] for entry in trail(site)] == [("preview.open", "refused")] * 3


def test_a_read_only_host_gets_no_preview_and_no_further_connection(site):
    preview = expose(site)
    site.call(EditHost("near", read_only=True))
    with pytest.raises(NotAllowed, match="read-only"):
        expose(site, servers.ON_ANY)
    assert b"is read-only" in ask(preview, "GET / HTTP/1.1\r")


@pytest.mark.parametrize("way", ["runner", "address"])
def test_a_server_on_local_is_reached_but_a_preview_cannot_lead_to_itself(open_site, way):
    require("busybox")
    site, port = open_site(), free_port()
    site.call(EditHost("local", runner=way == "runner"))
    with pytest.raises(InvalidInput, match="would lead to itself"):
        expose(site, port, local_port=port)
    site.start(f"echo hello >index.html; exec busybox httpd -f -p 127.0.0.1:{port}")
    preview = until(lambda: (preview := expose(site, port)).listening and preview, "the server")
    assert preview.relay == way
    assert DIRECT.open(preview.url).read() == b"hello\n"
