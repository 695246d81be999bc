"""Whom `runwatch mcp` acts as, and how it ends."""

import json
import signal
import subprocess
from contextlib import closing

import pytest

from runwatch.core.model.access import CredentialKind, RevokeCredential
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.runs import GetRun, RunSpec, StartRun, WaitRun
from tests.cli.driver import CommandLine, only_line
from tests.gateway.mcp.agent import on_stdio
from tests.lab import images
from tests.waiting import until


@pytest.fixture
def cli(team):
    with closing(CommandLine()) as cli:
        yield cli


class BareClient:
    """The SDK's would follow the closing of stdin with a kill, and so hide a server that stays."""

    def __init__(self, process):
        self.process = process
        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "", "version": ""},
        }
        self.send(id=0, method="initialize", params=hello)
        assert self.receive()["result"]["protocolVersion"] == "2025-06-18"
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def begin(self, number, tool, **arguments):
        self.send(id=number, method="tools/call", params={"name": tool, "arguments": arguments})


@pytest.fixture
def bare(team, cli):
    return BareClient(cli.start("mcp", env=team.token()[1], stdin=subprocess.PIPE))


def test_without_a_token_it_is_the_agent_with_only_sandboxes(team):
    owners = team.owner.call(StartRun(RunSpec(target="local/scratch", command=("true",))))
    with on_stdio(DOCKER_HOST=team.engine.docker_host) as agent:
        listed = agent.call("list_targets")
        assert listed["targets"] == []
        assert "sandbox tool" in listed["note"]
        for app in (team.target, f"docker/{team.container}", team.container, "local/scratch"):
            assert agent.refused("apps_exec", app=app, command="true")[0] == "not_found"
        assert agent.refused("read_run_output", run_id=owners.id)[0] == "not_found"
        handle = agent.sandbox("create", name="own", image=images.BUSYBOX)["handle"]
        result = agent.call("sandbox_exec", handle=handle, cmd="true")
        assert (result["principal"], result["target"]) == ("agent", "docker/own.agent")
        agent.sandbox("terminate", handle=handle)
    assert team.owner.call(ListAudit(run=result["id"]))[-1].via == "mcp"


def test_with_no_engine_the_agent_gets_no_sandbox_on_this_machine(team):
    with on_stdio() as agent:
        _, message = agent.refused("sandbox", operation="create")
    assert "docker" in message.lower()


@pytest.mark.parametrize("token", ["", "agent", "rw_wrong"])
def test_a_wrong_token_is_refused_at_the_start(cli, token):
    done = cli("mcp", env={"RUNWATCH_TOKEN": token}, status=1)
    assert "token" in only_line(done.stderr)
    assert done.stdout == b""


def test_a_token_stops_working_when_it_is_revoked(team):
    name, env = team.token()
    with on_stdio(**env) as agent:
        agent.call("list_targets")
        team.owner.call(RevokeCredential(CredentialKind.TOKEN, name))
        assert agent.refused("list_targets")[0] == "not_authenticated"


def test_a_waiting_call_outlasts_the_supervisor(team, agent, gate):
    waiting = agent.begin("apps_exec", app=team.target, command=f"echo one; {gate.wait}; echo two")
    gate.run()
    team.owner.stop_supervisor()
    gate.open()
    assert waiting.result().structured_content["stdout"] == "one\ntwo\n"


def test_while_the_settings_are_broken_a_run_can_still_be_awaited_and_cancelled(team, agent, gate, settings):
    settings('[gateway]\nwait = "1ms"\n')
    run = agent.call("apps_exec", app=team.target, command=gate.wait)["id"]
    settings("[broken")
    assert not agent.call("get_task_run_status", run_id=run, wait_ms=1)["finished_at"]
    assert agent.call("cancel_run", run_id=run)["status"] == "cancelled"


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGINT], ids=["stdin closes", "TERM", "INT"])
def test_at_its_end_waited_runs_are_cancelled_and_the_others_go_on(team, bare, gate, settings, ending):
    settings('[gateway]\nwait = "1ms"\n')
    bare.begin(1, "apps_exec", app=team.target, command="sleep 999", timeout_ms=600_000)
    bare.begin(2, "run_sandbox_command", command="sleep 999")
    results = [bare.receive()["result"]["structuredContent"] for _ in range(2)]
    unwaited = [result.get("run_id") or result["id"] for result in results]
    settings("")
    bare.begin(3, "apps_exec", app=team.target, command=gate.wait)
    waited = gate.run()

    if ending:
        bare.process.send_signal(ending)
    else:
        bare.process.stdin.close()
    assert bare.process.wait(30) == (128 + ending if ending else 0)
    assert bare.process.stderr.read() == b""
    assert team.owner.call(WaitRun(waited.id)).status == "cancelled"
    for run in unwaited:
        until(lambda: team.owner.call(GetRun(run)).status == "running")  # noqa: B023
        assert not team.owner.call(GetRun(run)).stopping


def test_a_line_that_is_not_json_is_passed_over_and_a_client_that_dies_takes_its_waited_run(team, bare, gate):
    bare.process.stdin.write(b"\xff hello\n\n")
    bare.begin(1, "apps_exec", app=team.target, command=gate.wait)
    run = gate.run()
    bare.process.stdout.close()
    bare.process.stdin.close()
    assert bare.process.wait(30) == 0
    assert bare.process.stderr.read() == b""
    assert team.owner.call(WaitRun(run.id)).status == "cancelled"
