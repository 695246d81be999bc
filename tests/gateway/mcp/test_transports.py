"""What must hold on each transport, in each protocol version."""

from contextlib import ExitStack

import pytest
from mcp import MCPError

from runwatch import Client
from runwatch.core.model.approvals import ApproveRun
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.runs import GetRun
from tests.gateway.http.serving import Server
from tests.gateway.mcp.agent import MODES, on_stdio, over_http
from tests.waiting import until

pytestmark = pytest.mark.one_of("connect")

READ_ONLY = {"list_targets", "apps_logs", "get_task_run_status", "read_run_output"}
DESTRUCTIVE = {"apps_exec", "sandbox", "sandbox_exec", "run_sandbox_command", "cancel_run"}


@pytest.fixture(scope="module")
def server(team):
    with Server() as server:
        yield server


@pytest.fixture(
    scope="module", params=[(way, version) for way in ("stdio", "http") for version in MODES], ids="-".join
)
def connect(request, team):
    way, version = request.param
    with ExitStack() as stack:

        def connect(workspace="shop"):
            name, env = team.token("operator", workspace)
            if way == "stdio":
                opening = on_stdio(MODES[version], **env)
            else:
                opening = over_http(request.getfixturevalue("server").url, *env.values(), MODES[version])
            agent = stack.enter_context(opening)
            agent.name = name
            assert agent.client.protocol_version == version
            return agent

        yield connect


@pytest.fixture(scope="module")
def agent(connect):
    return connect()


@pytest.fixture(scope="module")
def handle(team):
    with Client(team.home, token=team.token()[1]["RUNWATCH_TOKEN"]) as colleague:
        return colleague.sandbox().id


def test_every_tool_is_typed_and_hinted(agent):
    tools = agent.tools()
    assert set(tools) == READ_ONLY | DESTRUCTIVE | {"expose_preview"}
    assert {name for name, tool in tools.items() if tool.annotations.read_only_hint} == READ_ONLY
    assert {name for name, tool in tools.items() if tool.annotations.destructive_hint} == DESTRUCTIVE
    for tool in tools.values():
        assert tool.input_schema["additionalProperties"] is False
        assert all(
            {"type", "description"} <= set(field) for field in tool.input_schema["properties"].values()
        )
        assert tool.output_schema["type"] == "object"
        assert "$ref" not in str([tool.input_schema, tool.output_schema])


def test_a_call_is_an_ordinary_run_of_its_principal_and_is_audited(team, agent):
    result = agent.call("apps_exec", app=team.target, command="echo hi")
    run = team.owner.call(GetRun(result["id"]))
    assert (result["stdout"], run.principal, run.workspace) == ("hi\n", agent.name, "shop")
    first = team.owner.call(ListAudit(run=run.id))[-1]
    assert (first.principal, first.via) == (agent.name, "mcp")


def test_an_unknown_tool_or_argument_is_named(team, agent):
    with pytest.raises(MCPError, match="no tool 'shell'"):
        agent.call("shell")
    assert "'env'" in agent.refused("apps_exec", app=team.target, command="true", env={})[1]


def test_a_waiting_call_reports_progress(team, agent, gate):
    reports = []

    async def progress(so_far, _total, message):
        reports.append((so_far, message))

    waiting = agent.begin("apps_exec", progress, app=team.target, command=f"echo hi; {gate.wait}")
    until(lambda: len(reports) > 1 and "running, 3 B" in reports[-1][1], "progress")
    gate.open()
    assert waiting.result().structured_content["id"] in reports[0][1]
    assert reports[0][0] < reports[1][0]


def test_the_most_output_arrives_whole(team, agent):
    result = agent.call("apps_exec", app=team.target, command="seq 700000", max_bytes=5_000_000)
    assert result["stdout"].count("\n") == 700_000


def test_a_slow_command_answers_running_and_goes_on(team, agent, gate, settings):
    settings('[gateway]\nwait = "100ms"\n')
    result = agent.call("apps_exec", app=team.target, command=f"echo one; {gate.wait}; echo two")
    assert result["status"] in ("queued", "running")
    assert f'get_task_run_status(run_id="{result["id"]}"' in result["note"]
    until(lambda: team.owner.call(GetRun(result["id"])).stdout_bytes, "its first line")
    so_far = agent.call("get_task_run_status", run_id=result["id"], wait_ms=10**9)
    assert (so_far["status"], so_far["stdout"], so_far["exit_code"]) == ("running", "one\n", None)
    gate.open()
    assert agent.finish(result["id"])["stdout"] == "one\ntwo\n"


def test_cancelling_a_waiting_call_cancels_its_run(team, agent, gate):
    waiting = agent.begin("apps_exec", app=team.target, command=gate.wait, timeout_ms=600_000)
    run = gate.run()
    waiting.cancel()
    until(lambda: team.owner.call(GetRun(run.id)).status == "cancelled", "the run to be cancelled")
    assert not gate.holds_a_process()


def test_cancelling_a_look_at_a_run_leaves_it_to_cancel_run(team, agent, gate, settings):
    settings('[gateway]\nwait = "1ms"\n')
    run_id = agent.call("apps_exec", app=team.target, command=gate.wait)["id"]
    settings("")
    reports = []

    async def progress(*report):
        reports.append(report)

    looking = agent.begin("get_task_run_status", progress, run_id=run_id, wait_ms=50_000)
    until(lambda: reports, "the call to wait")
    looking.cancel()
    gate.run()
    result = agent.call("get_task_run_status", run_id=run_id, wait_ms=200)
    assert (result["status"], result["stopping"]) == ("running", False)
    for _ in range(2):
        assert agent.call("cancel_run", run_id=run_id)["status"] == "cancelled"
    assert not gate.holds_a_process()


def test_stdin_reaches_a_sandbox(agent, handle):
    assert agent.call("sandbox_exec", handle=handle, cmd="tr a-z A-Z", stdin="hi")["stdout"] == "HI"


def test_a_held_call_says_so_and_other_workspaces_cannot_see_its_run(team, agent, connect):
    guarded = connect("guarded")
    held = guarded.call("apps_exec", app=team.target, command="echo allowed")
    assert (held["status"], held["started_at"]) == ("waiting", None)
    assert "held for approval" in held["note"] and f"runwatch approve {held['id']}" in held["note"]
    for tool in ("get_task_run_status", "read_run_output", "cancel_run"):
        assert agent.refused(tool, run_id=held["id"])[0] == "not_found"
    team.owner.call(ApproveRun(held["id"]))
    assert guarded.finish(held["id"])["stdout"] == "allowed\n"
