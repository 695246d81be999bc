"""Which of the machine's accounts a preview lets in."""

import asyncio
import json
import os
import socket
import struct
import subprocess
from contextlib import contextmanager

import pytest

from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import Conflict
from runwatch.core.model.previews import ListPreviews
from runwatch.core.previews.listener import is_own_account, listed_by_lsof, socket_owner
from tests.core.previews.helpers import expose, port_of, sharing_network, works
from tests.programs import require

NOBODY, ANOTHER = 65534, 4711
ADDRESSES = ["127.0.0.1", "::ffff:127.0.0.1"]
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to act as another account")


@pytest.fixture
def site(open_site, engine, server):
    return open_site(engine, *sharing_network(server))


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def as_nobody(preview, text, address="127.0.0.1"):
    script = f'exec 3<>/dev/tcp/{address}/{port_of(preview)}; printf %s "$1" >&3; cat <&3'
    return subprocess.run([require("bash"), "-c", script, "-", text], user=NOBODY, capture_output=True)


@contextmanager
def accepted_from(user, listener, address="127.0.0.1"):
    script = f"exec 3<>/dev/tcp/{address}/{listener.getsockname()[1]}; read -r"
    with (
        subprocess.Popen([require("bash"), "-c", script], user=user, stdin=subprocess.PIPE),
        listener.accept()[0] as client,
    ):
        yield client


def is_own(client):
    return asyncio.run(is_own_account(client))


@pytest.mark.parametrize("address", ADDRESSES)
def test_another_account_is_refused_and_told_why_over_http(site, address):
    preview = expose(site)
    answer = as_nobody(preview, "GET / HTTP/1.1\r\n\r\n", address).stdout.decode()
    assert answer.startswith("HTTP/1.1 403 Forbidden")
    assert "is another's" in answer
    assert "--all-accounts" in answer
    assert site.container not in answer
    refused = as_nobody(preview, "send 1\n", address)
    assert (refused.stdout, b"reset" in refused.stderr) == (b"", True)
    assert works(preview)


def test_one_for_all_accounts_has_its_own_url_is_audited_and_outlasts_a_restart(site):
    private, shared = expose(site), expose(site, all_accounts=True)
    assert (expose(site).url, expose(site, all_accounts=True).url) == (private.url, shared.url)
    with pytest.raises(Conflict, match="open for all accounts; close it first"):
        expose(site, local_port=port_of(shared))
    assert "for all accounts" in site.call(ListAudit(action="preview"))[0].detail
    site.client.stop_supervisor()
    assert [one.all_accounts for one in site.call(ListPreviews())] == [False, True]
    assert [len(as_nobody(one, "send 1\n").stdout) for one in (private, shared)] == [0, 1 << 20]


def test_one_that_was_saved_with_no_choice_of_accounts_is_private(site):
    preview, file = expose(site, all_accounts=True), site.home / "previews.json"
    site.client.stop_supervisor()
    [saved] = json.loads(file.read_text())
    del saved["preview"]["all_accounts"]
    file.write_text(json.dumps([saved]))
    assert [one.url for one in site.call(ListPreviews())] == [preview.url]
    assert works(preview)
    assert as_nobody(preview, "send 1\n").stdout == b""


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize(("user", "let_in"), [(NOBODY, True), (0, True), (ANOTHER, False)])
def test_an_ordinary_owner_and_root_get_in(listener, monkeypatch, address, user, let_in):
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
    with accepted_from(user, listener, address) as client:
        assert is_own(client) == let_in


def test_a_client_that_has_finished_sending_gets_in(listener):
    with socket.create_connection(listener.getsockname()) as own, listener.accept()[0] as client:
        own.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
        assert is_own(client)


def test_a_closed_socket_passes_neither_for_roots_nor_for_a_listener_on_its_port(listener):
    with accepted_from(NOBODY, listener) as client:
        client = client.dup()
    with client:
        assert client.recv(1) == b""
        with pytest.raises(OSError, match="no open socket"):
            is_own(client)
    with pytest.raises(OSError, match="no open socket"):
        socket_owner(listener.getsockname(), ("127.0.0.1", 1))


def test_a_reset_connection_does_not_pass_for_the_next_one_from_its_port(listener):
    with socket.create_connection(listener.getsockname()) as first:
        port = first.getsockname()
        first.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    with socket.create_connection(listener.getsockname(), source_address=port):
        with listener.accept()[0] as stale, pytest.raises(OSError, match="not connected"):
            is_own(stale)
        with listener.accept()[0] as fresh:
            assert is_own(fresh)


@pytest.mark.parametrize("address", ADDRESSES)
def test_lsof_tells_the_same_where_there_is_no_linux(listener, address):
    require("lsof")
    with accepted_from(NOBODY, listener, address) as client:
        ends = client.getpeername(), client.getsockname()
        found = [asyncio.run(listed_by_lsof(*ends, user)) for user in (NOBODY, ANOTHER, 0)]
    assert found == [True, False, False]
