import resource
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest

from runwatch.core.model.audit import ListAudit
from tests.gateway.http.conftest import ALLOWED_ORIGIN
from tests.gateway.http.serving import Server, refusal
from tests.waiting import until


@pytest.fixture
def stranger(server):
    with httpx2.Client(base_url=server.url, trust_env=False) as client:
        yield client


def raw(server, request):
    connection = socket.create_connection(("127.0.0.1", server.port), 30)
    connection.sendall(request.encode("latin-1"))
    return connection


def status_on(connection):
    with connection.makefile("rb") as reply:
        return int(reply.readline().split()[1])


def head(api, line, *headers):
    return "\r\n".join(
        [f"{line} HTTP/1.1", "Host: x", f"Authorization: Bearer {api.token}", *headers, "", ""]
    )


def test_every_route_but_health_needs_a_token(api, stranger):
    assert stranger.get("/health").json() == {"status": "ok"}
    for method, path in [*api.contract.operations, ("POST", "/mcp"), ("GET", "/nowhere")]:
        if path != "/health":
            reply = stranger.request(method, path)
            assert refusal(reply)[0] == (401, "not_authenticated")
            assert reply.headers["www-authenticate"] == "Bearer"


def test_a_token_counts_only_as_a_bearer_header(api, server, stranger):
    for value in (
        "Bearer",
        "Bearer agent",
        "Bearer rw_wrong",
        b"Bearer \xe9",
        f"Basic {api.token}",
        api.token,
    ):
        assert stranger.get("/api/runs", headers={"Authorization": value}).status_code == 401
    assert stranger.get("/api/runs", params={"access_token": api.token}).status_code == 401
    assert stranger.get("/api/runs", headers={"Authorization": f"bearer  {api.token}"}).status_code == 200
    assert api.token not in server.log


@pytest.mark.parametrize("path", ["/health", "/api/runs", "/mcp"])
@pytest.mark.parametrize("origin", ["https://elsewhere.example", "null", "http://127.0.0.1:1"])
def test_a_page_of_another_origin_is_refused_whatever_host_it_names(api, origin, path):
    reply = api.get(path, headers={"Origin": origin, "Host": origin.rpartition("/")[2]})
    assert refusal(reply)[0] == (403, "not_allowed")
    assert "access-control-allow-origin" not in reply.headers


def test_a_page_of_an_allowed_origin_can_call(api, server, stranger):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert stranger.options("/api/runs", headers={"Origin": ALLOWED_ORIGIN, **asking}).status_code == 200
    assert stranger.options("/api/runs", headers={"Origin": "https://a.example", **asking}).status_code == 400
    for origin in (ALLOWED_ORIGIN, server.url):
        reply = api.get("/api/runs", headers={"Origin": origin})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, origin)


@pytest.mark.parametrize("path", ["/openapi.json", "/api/runs/", "/mcp/", "/health/"])
def test_no_reply_is_built_from_the_host_header(api, path):
    reply = api.get(path, headers={"Host": "forged.example", "X-Forwarded-Host": "forged.example"})
    assert reply.status_code == (200 if path == "/openapi.json" else 404)
    assert "forged" not in reply.text + str(reply.headers)


def test_a_wrong_method_is_told_the_right_ones(api):
    reply = api.delete("/api/runs")
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST, GET")


@pytest.mark.parametrize("path", ["/api/runs", "/mcp"])
def test_a_body_over_the_limit_is_refused_unread_or_as_it_arrives(api, server, path):
    with raw(server, head(api, f"POST {path}", f"Content-Length: {(16 << 20) + 1}")) as connection:
        assert status_on(connection) == 413
    kind, message = refusal(api.post(path, content=(b" " * (1 << 20) for _ in range(17))))
    assert kind == (413, "too_large") and "16 MiB" in message


def test_a_token_can_have_only_so_many_streams_open(sign_in, server, team, gate, settings):
    settings("[gateway]\nrequests_per_second = 100000\n")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    api = sign_in()
    run = api.start(team.target, gate.wait)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        request = head(api, f"GET /api/runs/{run}/events")
        for _ in range(40):  # several at once, as each round trip is slow on a busy machine
            connections = [stack.enter_context(raw(server, request)) for _ in range(25)]
            assert set(map(status_on, connections)) == {200}
        kind, message = refusal(api.get("/api/runs"))
        assert kind == (429, "too_many") and "1,000" in message
        assert sign_in().get("/api/runs").is_success
    gate.open()
    until(lambda: api.get("/api/runs").is_success)


def test_a_token_can_have_only_so_many_bytes_of_requests_open(api, sign_in, server):
    def status(api):
        return api.post("/api/runs", content=b" " * (15 << 20)).status_code

    unfinished = head(api, "POST /api/runs", f"Content-Length: {16 << 20}") + " " * (15 << 20)
    with ExitStack() as stack:
        connections = [stack.enter_context(raw(server, unfinished)) for _ in range(9)]
        answered, _, _ = select.select(connections, [], [], 30)
        assert status_on(answered[0]) == 429
        assert status(sign_in()) == 400
    until(lambda: status(api) == 400)


@pytest.mark.parametrize(
    "request_text",
    [
        "nonsense\r\n\r\n",
        "GET /health HTTP/1.1\r\nHost: x\r\nContent-Length: -1\r\n\r\n",
        "GET /health HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
    ],
)
def test_what_is_not_http_is_bad_input(server, request_text):
    with raw(server, request_text) as connection:
        assert status_on(connection) == 400


def test_a_token_over_its_rate_is_slowed_and_no_other_is(sign_in, settings):
    settings("[gateway]\nrequests_per_second = 2\n")
    api = sign_in()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(api.get, ["/api/whoami"] * 24))
    assert {reply.status_code for reply in replies} <= {200, 429}
    refused = next(reply for reply in replies if reply.status_code == 429)
    assert "2 requests a second" in refusal(refused)[1] and refused.headers["retry-after"] == "1"
    assert sign_in().get("/api/whoami").status_code == 200
    until(lambda: api.get("/api/whoami").is_success)


def test_invalid_tokens_are_slowed_and_cannot_flood_the_audit_trail(sign_in, team):
    with Server() as server:
        api, before = sign_in(server=server), team.owner.call(ListAudit(limit=1))[0].seq

        def attempt(number):
            return api.get("/api/runs", headers={"Authorization": f"Bearer rw_{number}"}).status_code

        with ThreadPoolExecutor(8) as pool:
            statuses = list(pool.map(attempt, range(200)))
        assert set(statuses) == {401, 429}
        assert team.owner.call(ListAudit(limit=1))[0].seq - before <= statuses.count(401)
        assert api.get("/api/runs").status_code == 200
