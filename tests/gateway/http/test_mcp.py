import pytest

from runwatch.core.model.access import CredentialKind, RevokeCredential
from runwatch.core.model.audit import ListAudit
from tests.gateway.http.serving import Server, refusal
from tests.gateway.mcp.agent import MODES, over_http
from tests.waiting import until

pytestmark = pytest.mark.one_of("mode")

VERSIONS = {mode: version for version, mode in MODES.items()}
ACCEPT = {"Accept": "application/json, text/event-stream"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@pytest.fixture(params=VERSIONS)
def mode(request):
    return request.param


def agent_of(api, mode):
    return over_http(str(api.base_url), api.token, mode)


def running_of(api):
    [run] = until(lambda: api.get(f"/api/runs?principal={api.name}&status=running").json())
    return run["id"]


def test_each_call_acts_as_its_own_token(sign_in, team, mode):
    operator, viewer = sign_in(), sign_in("viewer")
    with agent_of(operator, mode) as first, agent_of(viewer, mode) as second:
        assert first.client.protocol_version == VERSIONS[mode]
        result = first.call("apps_exec", app=team.container, command="echo [$SERVERS_OWN]")
        assert second.refused("apps_exec", app=team.container, command="true")[0] == "not_allowed"
        assert first.refused("apps_exec", app="local/scratch", command="true")[0] == "not_found"
    assert (result["stdout"], result["principal"]) == ("[]\n", operator.name)
    [entry] = team.owner.call(ListAudit(principal=operator.name, action="run.start", run=result["id"]))
    assert entry.via == "mcp"


def test_a_run_that_was_not_waited_for_goes_on_when_the_client_leaves(api, team, gate, settings, mode):
    settings('[gateway]\nwait = "300ms"\n')
    with agent_of(api, mode) as agent:
        run = agent.call("apps_exec", app=team.container, command=gate.wait)["id"]
    gate.open()
    assert api.result(run)[0]["status"] == "succeeded"


def test_revoking_a_token_ends_its_waiting_call(api, sign_in, team, mode):
    with agent_of(api, mode) as agent:
        call = agent.begin("apps_exec", app=team.container, command="sleep 1000")
        run = running_of(api)
        team.owner.call(RevokeCredential(CredentialKind.TOKEN, api.name))
        assert "not_authenticated" in call.result(20).content[0].text
    assert refusal(api.post("/mcp", json={}, headers=ACCEPT))[0] == (401, "not_authenticated")
    sign_in("admin").post(f"/api/runs/{run}/cancel")


def test_a_file_of_the_largest_size_fits_in_a_call(api):
    with agent_of(api, "auto") as agent:
        handle = agent.sandbox("create")["handle"]
        content = "AAAA" * ((10 << 20) // 3)
        written = agent.sandbox("write", handle=handle, path="a", content=content, encoding="base64")
        agent.sandbox("terminate", handle=handle)
    assert written["size"] == (10 << 20) - 1


def test_a_session_is_its_tokens_alone(api, sign_in):
    opened = api.post(
        "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}, headers=ACCEPT
    )
    session = ACCEPT | {"Mcp-Session-Id": opened.headers["mcp-session-id"]}
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    assert sign_in().post("/mcp", json=ping, headers=session).status_code == 404
    assert api.post("/mcp", json=ping, headers=session).status_code == 200
    assert api.get("/mcp", headers=session).status_code == 405
    assert api.delete("/mcp", headers=session).status_code == 200


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"jsonrpc": "2.0", "id": {}}'])
def test_a_malformed_message_is_bad_input(api, body, mode):
    headers = ACCEPT | {"Content-Type": "application/json", "MCP-Protocol-Version": VERSIONS[mode]}
    assert api.post("/mcp", content=body, headers=headers).status_code == 400


def test_stopping_the_server_cancels_only_the_runs_that_calls_were_waiting_for(sign_in, team, gate, mode):
    with Server() as server:
        api = sign_in(server=server)
        with agent_of(api, mode) as agent:
            call = agent.begin("apps_exec", app=team.container, command="sleep 1000")
            awaited, started = running_of(api), api.start(team.target, gate.wait)
            server.process.terminate()
            assert call.exception(20)
        assert server.process.wait(20) == 0
    gate.open()
    colleague = sign_in()
    assert [colleague.result(run)[0]["status"] for run in (awaited, started)] == ["cancelled", "succeeded"]
