from concurrent.futures import ThreadPoolExecutor

import pytest

from runwatch.core.model.approvals import ApproveRun, ListPending
from runwatch.core.model.audit import ListAudit
from tests.cli.team import GRANTED
from tests.gateway.http.serving import refusal
from tests.gateway.mcp.agent import over_http
from tests.waiting import until


def test_a_start_is_answered_while_its_command_still_runs(api, team, gate):
    command = ["sh", "-c", f"{gate.wait}; echo $WORD in $PWD; exit 3"]
    reply = api.post(
        "/api/runs",
        json={"target": team.target, "command": command, "env": {"WORD": "hi"}, "workdir": "/tmp"},
    )
    run = reply.json()
    assert (reply.status_code, run["principal"], run["workspace"]) == (202, api.name, "shop")
    until(lambda: api.run(run["id"])["status"] == "running")
    gate.open()
    run, stdout = api.result(run["id"])
    assert (run["status"], run["exit_code"], stdout) == ("failed", 3, "hi in /tmp\n")
    assert api.run("last") == run


def test_a_start_is_audited_under_its_token_and_http(api, team):
    run = api.start(team.target, "true")
    [entry] = team.owner.call(ListAudit(principal=api.name, action="run.start"))
    assert (entry.via, entry.run_id, entry.workspace) == ("http", run, "shop")


def test_the_same_key_starts_one_run_and_another_request_with_it_is_a_conflict(api, sign_in, team):
    def start(word, api=api, stdin="once\n"):
        body = {"target": team.target, "command": ["cat", "-", word], "stdin": stdin}
        return api.post("/api/runs", json=body, headers={"Idempotency-Key": "deploy-7"})

    with ThreadPoolExecutor(6) as pool:
        [run] = {reply.json()["id"] for reply in pool.map(start, ["/dev/null"] * 6)}
    assert api.result(run)[1] == "once\n"
    assert start("/dev/null").json()["id"] == run
    assert [one["id"] for one in api.get("/api/runs", params={"principal": api.name}).json()] == [run]
    assert refusal(start("/dev/zero"))[0] == (409, "conflict")
    assert refusal(start("/dev/null", stdin="other\n"))[0] == (409, "conflict")
    assert start("/dev/null", sign_in()).json()["id"] != run


def test_stdin_does_not_hold_up_the_answer_and_all_of_it_arrives(api, team, gate):
    run = api.start(team.target, f"{gate.wait}; wc -c", stdin="é" * 1_500_000)
    assert api.run(run)["finished_at"] is None
    gate.open()
    assert api.result(run)[1].strip() == "3000000"


def test_a_token_can_leave_only_so_much_stdin_unread(api, team):
    body = {"target": team.target, "command": ["sleep", "1000"], "stdin": "x" * (15 << 20)}
    runs = [api.post("/api/runs", json=body).json()["id"] for _ in range(8)]
    kind, message = refusal(api.post("/api/runs", json=body))
    assert kind == (429, "too_many") and "128 MiB" in message
    with over_http(str(api.base_url), api.token) as agent:  # it is refused before the sandbox is looked for
        assert (
            agent.refused("sandbox_exec", handle="sb-" + "0" * 12, cmd="cat", stdin=body["stdin"])[0]
            == "too_many"
        )
    for run in runs:
        api.post(f"/api/runs/{run}/cancel")
    until(lambda: api.post("/api/runs", json=body | {"command": ["true"]}).status_code == 202)


def test_a_run_is_cancelled_by_its_own_principal_and_not_by_a_colleague(api, sign_in, team):
    run = api.start(team.target, "sleep 1000")
    assert refusal(sign_in().post(f"/api/runs/{run}/cancel"))[0] == (403, "not_allowed")
    assert api.post(f"/api/runs/{run}/cancel", json={"reason": "wrong branch"}).status_code == 200
    ended, _ = api.result(run)
    assert ended["status"] == "cancelled" and "wrong branch" in ended["reason"]


def test_a_timeout_stops_the_run(api, team):
    assert api.result(api.start(team.target, "sleep 1000", timeout_ms=200))[0]["status"] == "timed_out"


def test_the_list_is_filtered_and_paged(api, team):
    first, second, third = (api.result(api.start(team.target, f"exit {n}"))[0]["id"] for n in (0, 1, 0))

    def listed(**query):
        return [run["id"] for run in api.get("/api/runs", params={"principal": api.name, **query}).json()]

    assert listed() == listed(since="10m") == listed(status="failed,succeeded") == [third, second, first]
    assert listed(status="failed") == listed(before=third, limit=1) == [second]
    assert listed(since="2999-01-01T00:00:00+02:00") == listed(target="other") == []


def test_secrets_come_from_the_grants_and_never_from_the_servers_environment(api, team):
    run = api.start(team.target, 'echo "${#API_KEY} $API_KEY [$SERVERS_OWN]"', secrets=["API_KEY"])
    length, shown, own = api.result(run)[1].split()
    assert (int(length), own) == (len(GRANTED), "[]") and GRANTED not in shown
    reply = api.post(
        "/api/runs", json={"target": team.target, "command": ["env"], "secrets": ["SERVERS_OWN"]}
    )
    kind, message = refusal(reply)
    assert kind == (403, "not_allowed") and "not granted" in message


def test_a_viewer_reads_and_starts_nothing(api, sign_in, team):
    viewer = sign_in("viewer")
    assert viewer.result(api.start(team.target, "echo seen"))[1] == "seen\n"
    reply = viewer.post("/api/runs", json={"target": team.target, "command": ["true"]})
    assert refusal(reply)[0] == (403, "not_allowed")


def test_what_only_the_owner_has_is_not_found(api):
    reply = api.post("/api/runs", json={"target": "local/scratch", "command": ["true"]})
    assert refusal(reply)[0] == (404, "not_found")


@pytest.mark.parametrize(("method", "tail"), [("GET", ""), ("GET", "/events"), ("POST", "/cancel")])
def test_another_workspaces_run_looks_like_none(api, sign_in, team, method, tail):
    run, outsider = api.start(team.target, "true"), sign_in("admin", "guarded")
    theirs, missing = (outsider.request(method, f"/api/runs/{name}{tail}") for name in (run, "f" * 12))
    assert (theirs.status_code, theirs.text.replace(run, "f" * 12)) == (404, missing.text)


def test_a_run_that_needs_approval_waits_with_its_stdin(sign_in, team):
    api = sign_in(workspace="guarded")
    run = api.start(team.target, "cat", stdin="approved text")
    assert run in [pending.run.id for pending in team.owner.call(ListPending())]
    team.owner.call(ApproveRun(run))
    assert api.result(run)[1] == "approved text"
    reply = api.post("/api/runs", json={"target": team.target, "command": ["cat"], "stdin": "x" * (2 << 20)})
    kind, message = refusal(reply)
    assert kind == (413, "too_large") and "1 MiB" in message
