import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from runwatch.core.model.access import AddWorkspace, RemoveWorkspace, Workspace
from runwatch.core.model.hosts import AddHost, Endpoint, RemoveHost
from tests.gateway.http.serving import Server, refusal
from tests.lab import images
from tests.waiting import until


@pytest.fixture
def app(team):
    return f"/api/workspaces/shop/apps/{team.container}"


def test_exec_waits_and_a_failure_is_a_result(api, team):
    body = {"command": "pwd; echo oops >&2; exit 3", "workdir": "/tmp"}
    for name in (team.container, team.target, team.target.replace("/", "%2F")):
        reply = api.post(f"/api/workspaces/shop/apps/{name}/exec", json=body)
        result = reply.json()
        assert (reply.status_code, result["status"], result["exit_code"]) == (200, "failed", 3)
        assert (result["stdout"], result["stderr"], result["timeout_ms"]) == ("/tmp\n", "oops\n", 60_000)


def test_a_timeout_returns_the_output_so_far(api, app):
    result = api.post(f"{app}/exec", json={"command": "echo before; sleep 1000", "timeout_ms": 2000}).json()
    assert (result["status"], result["stdout"]) == ("timed_out", "before\n")


def test_cut_output_says_so_and_the_stream_has_the_rest(api, app):
    result = api.post(f"{app}/exec", json={"command": "seq 100000", "max_bytes": 1000}).json()
    assert result["truncated"] and len(result["stdout"]) <= 1000 and result["rest_after_seq"] is not None
    assert len(api.result(result["id"])[1].split()) == 100_000


def test_a_program_gets_a_megabyte_by_default_with_every_key(api, app):
    result = api.post(f"{app}/exec", json={"command": "seq 300000"}).json()
    assert 990_000 < len(result["stdout"]) <= 1_000_000 and result["reason"] is None


def test_a_slow_command_is_returned_as_running_and_goes_on(api, app, gate, settings):
    settings('[gateway]\nwait = "300ms"\n')
    result = api.post(f"{app}/exec", json={"command": f"{gate.wait}; echo late"}).json()
    assert result["status"] in ("queued", "running")
    gate.open()
    assert api.result(result["id"])[1] == "late\n"


def test_a_command_held_for_approval_is_returned_at_once(sign_in, team):
    api = sign_in(workspace="guarded")
    result = api.post(f"/api/workspaces/guarded/apps/{team.container}/exec", json={"command": "id"}).json()
    assert result["status"] == "waiting"
    api.post(f"/api/runs/{result['id']}/cancel")


def hang_up_on(api, server, path, body, headers):
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", path, json.dumps(body), api.authorization | headers)
        [run] = until(lambda: api.get(f"/api/runs?principal={api.name}&status=running").json())
    return run["id"]


def test_a_caller_who_hangs_up_cancels_the_run(api, server, app):
    run = hang_up_on(api, server, f"{app}/exec", {"command": "sleep 1000"}, {})
    assert api.result(run)[0]["status"] == "cancelled"


def test_with_a_key_the_run_outlasts_the_connection_and_a_retry_gets_its_result(api, server, app, gate):
    body, key = {"command": f"{gate.wait}; echo once"}, {"Idempotency-Key": "migrate"}
    run = hang_up_on(api, server, f"{app}/exec", body, key)
    gate.open()
    result = api.post(f"{app}/exec", json=body, headers=key).json()
    assert (result["id"], result["status"], result["stdout"]) == (run, "succeeded", "once\n")


def test_stopping_the_server_answers_a_waiting_caller_and_cancels_the_run(sign_in, app):
    with Server() as server, ThreadPoolExecutor() as pool:
        api = sign_in(server=server)
        waiting = pool.submit(api.post, f"{app}/exec", json={"command": "sleep 1000"})
        [run] = until(lambda: api.get(f"/api/runs?principal={api.name}&status=running").json())
        server.process.terminate()
        assert refusal(waiting.result())[0] == (503, "server_stopping")
        assert server.process.wait(20) == 0
    assert sign_in().result(run["id"])[0]["status"] == "cancelled"


def test_logs_are_the_containers_latest_lines(api, team):
    name = f"{team.container}-talker"
    team.engine.docker("run", "--name", name, "--network", "none", images.BUSYBOX, "seq", "300")
    try:
        logs = f"/api/workspaces/shop/apps/{name}/logs"
        assert api.get(logs).json()["logs"].split() == [str(n) for n in range(101, 301)]
        assert api.get(logs, params={"lines": 2}).json()["logs"] == "299\n300\n"
        kind, message = refusal(api.get(logs, params={"lines": 5001}))
        assert kind == (400, "invalid_input") and "5000" in message
    finally:
        team.engine.remove(name)


def test_a_host_that_is_down_is_a_502(sign_in, team):
    with TemporaryDirectory() as folder:
        Path(folder, "engine.sock").symlink_to(team.engine.docker_host.removeprefix("unix://"))
        team.owner.call(AddHost("down", Endpoint(url=f"unix://{folder}/engine.sock")))
        team.owner.call(AddWorkspace(Workspace(name="cut-off", targets=("down/*",))))
    reply = sign_in(workspace="cut-off").get(f"/api/workspaces/cut-off/apps/down/{team.container}/logs")
    team.owner.call(RemoveWorkspace("cut-off"))
    team.owner.call(RemoveHost("down"))
    assert refusal(reply)[0] == (502, "host_unreachable")


@pytest.mark.parametrize("workspace", ["guarded", "no-such"])
def test_only_the_tokens_own_workspace_is_found(api, team, workspace):
    app = f"/api/workspaces/{workspace}/apps/{team.container}"
    assert refusal(api.post(f"{app}/exec", json={"command": "true"}))[0] == (404, "not_found")
    assert refusal(api.get(f"{app}/logs"))[0] == (404, "not_found")
    assert api.get("/api/runs", params={"principal": api.name}).json() == []


def test_a_token_can_ask_who_it_is_and_what_it_reaches(api, team):
    identity = api.get("/api/whoami").json()
    assert (identity["principal"], identity["workspace"]["name"]) == (api.name, "shop")
    assert identity["secret_names"] == ["API_KEY"]
    hosts = {target["name"]: target["host"] for target in api.get("/api/targets").json()["targets"]}
    assert hosts[team.container] == "lab" and "scratch" not in hosts
