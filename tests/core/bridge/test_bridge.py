"""The command under test starts the bridge's server as its config says, on the run's own stdin and stdout."""

import asyncio
import json
import re
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import CredentialKind, RevokeCredential
from runwatch.core.model.approvals import GetPending
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import InvalidSettings
from runwatch.core.model.previews import ListPreviews
from runwatch.core.model.runs import ListRuns, WriteInput
from tests.cli.driver import RUNWATCH, environment
from tests.core.access.team import Team
from tests.core.sharing import on_each_shell, on_every_kind, on_one_kind
from tests.lab import images
from tests.programs import require
from tests.sites import HARDENED
from tests.waiting import until

CONNECT = (
    r"""exec $(sed 's/.*"command":"\(.*\)","args":\[\(.*\)\].*/\1 \2/; s/[",]/ /g' "$RUNWATCH_MCP_CONFIG")"""
)
# A client that makes none of the real one's checks. It prints what a ping gets.
BARE_CLIENT = """
import socket, struct, sys
text = b'{"id":1,"method":"ping"}'
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect("\\0" + sys.argv[1])
    try:
        connection.sendall(struct.pack("<IQI", (12 + len(text)) << 8 | 96, 1, 1) + text)
        print(connection.recv(1000)[16:].decode() or "turned away")
    except ConnectionError:
        print("turned away")
"""
TOOLS = """
[tools.echo]
command = ["cat"]
description = "Says it back"
input_schema = { properties = { text = { type = "string" } }, required = ["text"] }
[tools.env]
command = "env | sort"
env = { OWN = "value" }
[tools.fail]
command = "echo why >&2; exit 3"
[tools.flood]
command = ["yes"]
[tools.late]
command = "sleep 100"
timeout = "200ms"
[tools.slow]
command = "echo $$ >>slow; until [ -e go ]; do sleep 0.05; done; echo finished"
[tools.withheld]
command = "touch withheld"
"""
SETTINGS = f'{TOOLS}[workspaces.owner]\ntools = ["echo", "env", "fail", "flood", "late", "slow"]\n'
GRANTED = ["echo", "env", "fail", "flood", "late", "slow", "expose_preview"]
PONG = '{"jsonrpc":"2.0","id":1,"result":{}}'


class Talk:
    def __init__(self, site):
        self.site, self._sent, self._count = site, 0, 0
        self._writer = SupervisorClient(site.home, token=site.client.token)
        self.run = site.start(CONNECT, stdin=True, bridge=True)

    def send(self, text, end=False):
        self._writer.call(WriteInput(self.run.id, self._sent, text, end))
        self._sent += len(text)

    def ask(self, method, **params):
        self._count += 1
        self.send(
            json.dumps({"jsonrpc": "2.0", "id": self._count, "method": method, "params": params}).encode()
            + b"\n"
        )
        return self._count

    def replies(self):
        return [
            json.loads(line) for line in self.site.result(self.run, follow=False).stdout.split(b"\n")[:-1]
        ]

    def reply(self, number):
        [found] = until(
            lambda: [one for one in self.replies() if one["id"] == number], f"the reply to {number}"
        )
        return found.get("result") or found.get("error")

    def call(self, name, **arguments):
        result = self.reply(self.ask("tools/call", name=name, arguments=arguments))
        return result["content"][0]["text"], result["isError"]

    def tools(self):
        return [tool["name"] for tool in self.reply(self.ask("tools/list"))["tools"]]

    def start_slow(self):
        """The call's number, and its process."""
        for name in ("slow", "go"):
            (self.site.home / name).unlink(missing_ok=True)
        number, started = self.ask("tools/call", name="slow"), self.site.home / "slow"
        return number, int(until(lambda: started.exists() and started.read_text()))

    def audited(self):
        with SupervisorClient(self.site.home) as owner:
            entries = owner.call(ListAudit(run=self.run.id, action="tool.call", limit=1000))
        return [(entry.command[0], entry.outcome) for entry in reversed(entries)]


@contextmanager
def talking(site):
    talk = Talk(site)
    with closing(talk._writer):
        yield talk
        talk.send(b"", end=True)
    site.result(talk.run)


def alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:  # noqa: PTH123
            return stat.read().split()[2] != "Z"
    except OSError:
        return False


@pytest.fixture
def granted(site):
    site.configure(SETTINGS)
    return site


def use_with_the_sdk(program, *arguments, **variables):
    """Have the MCP SDK's client start that server and make many calls at once. Return the tools' names."""

    async def use():
        server = StdioServerParameters(command=program, args=list(arguments), env=environment(**variables))
        async with McpClient(server) as client:
            listed = (await client.list_tools()).tools
            texts = [f"{n} 中 \\n $(x) '\"" * 5000 * n for n in range(11)]
            calls = (client.call_tool("echo", {"text": text, "max_bytes": 1 << 20}) for text in texts)
            results = await asyncio.gather(*calls)
        assert [json.loads(result.content[0].text)["text"] for result in results] == texts
        assert (listed[0].description, listed[0].input_schema["required"]) == ("Says it back", ["text"])
        return [tool.name for tool in listed]

    return asyncio.run(use())


@contextmanager
def bridge_of_a_waiting_run(site):
    """Give the command line of a run's server, found with no more of the image than `cat`."""
    run = site.start(["cat", "/proc/self/environ", "-"], stdin=True, bridge=True)
    found = until(lambda: re.search(rb"MCP_CONFIG=(.*?)\0", site.result(run, follow=False).stdout))
    config = json.loads(site.lab.execute(site.container, "cat", found[1].decode()))
    yield [config["mcpServers"]["runwatch"]["command"], *config["mcpServers"]["runwatch"]["args"]]
    site.call(WriteInput(run.id, 0, b"", True))
    assert site.result(run).ending == ("succeeded", 0)


def assert_the_sdk_works_through_a_run(site):
    argv = ["exec", "-i", "--bridge", site.target, "-c", CONNECT]
    assert use_with_the_sdk(RUNWATCH, *argv, RUNWATCH_HOME=str(site.home)) == GRANTED
    assert site.result(site.call(ListRuns(limit=1))[0]).ending == ("succeeded", 0)


@on_every_kind
def test_the_sdks_client_lists_and_calls_tools_and_nothing_is_left(granted):
    assert_the_sdk_works_through_a_run(granted)
    granted.client.stop_supervisor()
    if granted.lab:
        granted.await_no_leftovers()
    assert not list(granted.home.glob("local/scratch/*/.runwatch-*"))


@pytest.mark.parametrize("lab", ["podman", pytest.param("cluster", id="kubernetes")])
def test_the_sdks_client_works_under_other_engines(request, open_site, lab):
    site = open_site(request.getfixturevalue(lab))
    site.configure(SETTINGS)
    assert_the_sdk_works_through_a_run(site)


@pytest.mark.parametrize(
    ("image", "options"), [(images.NOSHELL, ()), (images.BUSYBOX, HARDENED)], ids=["no-shell", "hardened"]
)
def test_the_bridge_needs_nothing_of_the_image_and_puts_no_file_in_it(open_site, engine, image, options):
    site = open_site(engine, image, *options)
    site.configure(SETTINGS)
    with bridge_of_a_waiting_run(site) as server:
        enter = ("--host", engine.docker_host, "exec", "-i", site.container)
        assert use_with_the_sdk(require("docker"), *enter, *server) == GRANTED
        assert engine.docker("diff", site.container) == ""


def test_only_the_runs_user_and_root_are_served_and_only_inside_its_container(
    open_site, engine, start_container
):
    site = open_site(engine, images.PYTHON, "--user", "nobody")
    neighbour = start_container(engine, images.PYTHON, "--network", f"container:{site.container}")
    with bridge_of_a_waiting_run(site) as server:

        def ping(container, user):
            return engine.docker("exec", "--user", user, container, "python3", "-c", BARE_CLIENT, server[2])

        assert ping(site.container, "nobody") == ping(site.container, "root") == PONG
        assert ping(site.container, "1234") == "turned away"
        assert ping(neighbour, "nobody") == ping(neighbour, "root") == "turned away"


def test_another_users_copy_of_the_server_says_why_it_is_not_served(open_site, engine):
    site = open_site(engine)
    with bridge_of_a_waiting_run(site) as (program, *arguments):
        site.look(f"cp {program} /tmp/server")
        with pytest.raises(RuntimeError, match="serves only its run's user and root"):
            engine.docker("exec", "--user", "nobody", site.container, "/tmp/server", *arguments)


def test_the_server_of_a_run_that_has_ended_does_not_reach_the_next_run(open_site, engine):
    site = open_site(engine)
    with bridge_of_a_waiting_run(site) as (program, *arguments):
        site.look(f"cp {program} /tmp/server")
    with bridge_of_a_waiting_run(site), pytest.raises(RuntimeError, match="run has ended"):
        site.lab.execute(site.container, "/tmp/server", *arguments)


@on_one_kind
def test_eight_calls_run_at_once_and_more_wait_their_turn(granted):
    with talking(granted) as talk:
        numbers = [talk.start_slow()[0], *(talk.ask("tools/call", name="slow") for _ in range(99))]
        until(lambda: len((granted.home / "slow").read_text().split()) >= 8)
        assert talk.audited() == [("slow", "accepted")] * 8
        (granted.home / "go").touch()
        assert {talk.reply(number)["content"][0]["text"] for number in reversed(numbers)} == {"finished\n"}
    assert len((granted.home / "slow").read_text().split()) == 100


@on_one_kind
def test_a_long_result_keeps_its_end_and_max_bytes_raises_the_limit(granted):
    text = "noise " * 10_000 + "the end"
    with talking(granted) as talk:
        cut, _ = talk.call("echo", text=text)
        assert 15_000 < len(cut) <= 16_000 and "bytes left out" in cut and "the end" in cut
        whole, _ = talk.call("echo", text=text, max_bytes=int(cut.rpartition("max_bytes=")[2][:-1]))
        assert json.loads(whole) == {"text": text}
        assert talk.call("echo", max_bytes="lots") == ("`max_bytes` is a whole number above zero", True)


@on_one_kind
def test_a_tool_has_a_clean_environment_and_limits_and_each_call_is_audited(granted):
    with talking(granted) as talk:
        names = {line.partition("=")[0] for line in talk.call("env")[0].splitlines()} - {"PWD", "SHLVL", "_"}
        facts = {f"RUNWATCH_CALLER_{name}" for name in ("RUN", "TARGET", "PRINCIPAL", "WORKSPACE")}
        assert names == {"PATH", "LANG", "OWN", *facts}
        assert talk.call("fail") == ("exit status 3\nwhy\n", True)
        assert talk.call("late") == ("it was stopped at its timeout of 200ms", True)
        assert "1 MiB" in talk.call("flood")[0]
        assert "no tool 'withheld'" in talk.call("withheld")[0]
        talk.send(b'not json\n\n[]\n{"id": 1, "method": "' + b"x" * (1 << 20) + b'"}\n')
        assert talk.reply(talk.ask("resources/list"))["code"] == -32601
        assert sorted(one["error"]["code"] for one in talk.replies() if one["id"] is None) == [
            -32700,
            -32700,
            -32600,
        ]
        assert "takes only `port`" in talk.call("expose_preview", port=80, target="other")[0]
        url, _ = talk.call("expose_preview", port=80)
        assert [(one.url, one.target) for one in granted.call(ListPreviews())] == [(url, granted.target)]
    assert [outcome for _, outcome in talk.audited() if outcome != "accepted"] == [
        *("done", "failed", "failed", "failed"),
        *("refused", "failed", "done"),
    ]
    assert not (granted.home / "withheld").exists()


@on_one_kind
def test_cancelling_a_call_or_its_run_ends_the_tool(granted):
    with talking(granted) as talk:
        number, pid = talk.start_slow()
        talk.send(
            json.dumps({"method": "notifications/cancelled", "params": {"requestId": number}}).encode()
            + b"\n"
        )
        until(lambda: not alive(pid))
        _, pid = talk.start_slow()
        granted.cancel(talk.run)
        until(lambda: not alive(pid))
    assert talk.audited() == [("slow", "accepted"), ("slow", "cancelled")] * 2


@on_each_shell
def test_a_killed_supervisor_ends_a_call_which_is_never_made_twice(granted):
    with talking(granted) as talk:
        number, pid = talk.start_slow()
        granted.kill_supervisor()
        until(lambda: not alive(pid))
        assert "may have taken effect" in talk.reply(number)["content"][0]["text"]
        assert talk.call("echo", text="on") == ('{"text":"on"}\n', False)
    assert (granted.home / "slow").read_text() == f"{pid}\n"


def test_a_call_is_answered_once_across_a_cut_link(open_site, remote):
    site = open_site(remote, images.GNU, over_ssh=True)
    site.configure(SETTINGS)
    with talking(site) as talk:
        number, pid = talk.start_slow()
        remote.stop_sshd()
        (site.home / "go").touch()
        until(lambda: not alive(pid))
        remote.start_sshd()
        assert talk.reply(number)["content"][0]["text"] == "finished\n"
        remote.cut()
        assert talk.call("echo", text="on")[1] is False
    assert [reply["id"] for reply in talk.replies()] == [1, 2]
    assert talk.audited()[:2] == [("slow", "accepted"), ("slow", "done")]


def test_a_call_that_begins_during_a_break_is_made_once_the_link_is_back(open_site, remote):
    site = open_site(remote, images.GNU, over_ssh=True)
    site.configure(SETTINGS)
    ask = """echo '{"id":1,"method":"tools/call","params":{"name":"echo"}}'"""
    run = site.start_ready(
        f"echo ready; until [ -e /go ]; do sleep 0.05; done; {ask} | {{ {CONNECT}; }}", bridge=True
    )
    remote.stop_sshd()
    site.look("touch /go")
    until(lambda: "(exe)" in site.leftovers(), "the bridge's server")
    remote.start_sshd()
    assert json.loads(site.result(run).stdout.splitlines()[1])["result"]["content"][0]["text"] == "{}\n"


def test_calls_are_each_made_and_answered_once_through_many_cuts(open_site, remote):
    site = open_site(remote, images.GNU, over_ssh=True)
    site.configure(SETTINGS)
    with talking(site) as talk:
        for _ in range(6):
            numbers = [
                talk.ask("tools/call", name="echo", arguments={"text": "x" * 50_000}) for _ in range(5)
            ]
            remote.cut()
            assert [talk.reply(number)["isError"] for number in numbers] == [False] * 5
    assert sorted(reply["id"] for reply in talk.replies()) == list(range(1, 31))
    assert sorted(talk.audited()) == [("echo", "accepted")] * 30 + [("echo", "done")] * 30


def test_a_workspace_has_only_what_is_granted_and_only_while_its_principal_stands(home, engine):
    with closing(Team(home, engine)) as team:
        team.workspace("shop")
        ci = team.person("ci", "shop", "operator")
        box = ci.factory.create(network=False)
        team.factory.configure(SETTINGS)
        with talking(box) as talk:
            assert talk.tools() == []
            team.factory.configure(f'{TOOLS}[workspaces.shop]\ntools = ["echo"]')
            team.edit("shop", previews=True)
            assert talk.tools() == ["echo", "expose_preview"]
        team.edit("shop", approval="always", allow=(("ls",),))
        assert team.call(GetPending(ci.start(["ls"], bridge=True).id)).bridge
        team.edit("shop", approval="never")

        ask = """echo '{"id":1,"method":"tools/call","params":{"name":"echo"}}'"""
        run = ci.start_ready(
            f"echo ready; until [ -e /go ]; do sleep 0.05; done; {ask} | {{ {CONNECT}; }}", bridge=True
        )
        team.call(RevokeCredential(CredentialKind.TOKEN, "ci"))
        ci.look("touch /go")
        assert b"this run has none" in team.owner.result(run).stdout


def test_a_target_that_leaves_its_workspace_loses_its_tools(home, engine):
    with closing(Team(home, engine)) as team:
        team.workspace("shop", previews=True)
        team.factory.configure(f'{TOOLS}[workspaces.shop]\ntools = ["echo"]')
        with talking(team.person("ci", "shop", "operator")) as talk:
            assert talk.tools() == ["echo", "expose_preview"]
            team.edit("shop", targets=())
            assert talk.call("expose_preview", port=80)[1] is True
            assert (talk.tools(), team.call(ListPreviews())) == ([], [])


def test_with_the_runner_turned_off_the_run_does_not_start_and_says_why(open_site, engine):
    site = open_site(engine)
    site.turn_runner_off()
    run = site.run("touch /ran", bridge=True).run
    assert run.status == "not_started"
    assert run.reason.startswith("its bridge needs the runner, but the host has `runner = false`")
    assert engine.docker("diff", site.container) == ""


def test_where_no_runner_can_be_placed_the_run_does_not_start_and_says_why(open_site, engine):
    run = open_site(engine, images.NOSHELL, "--read-only").run(["echo"], bridge=True).run
    assert run.status == "not_started"
    assert run.reason.startswith("its bridge needs the runner, but the target has no shell")


def test_where_the_runner_cannot_open_the_bridge_the_run_does_not_start(open_site, engine):
    site = open_site(engine, images.BUSYBOX, "--ulimit", "nofile=64")
    run = site.run("touch /ran", bridge=True).run
    assert (run.status, "its bridge" in run.reason) == ("not_started", True)
    assert engine.docker("diff", site.container) == ""


def test_a_preview_that_can_not_be_saved_names_no_file_of_the_server(open_site):
    site = open_site()
    (site.home / "previews.json").mkdir()
    with talking(site) as talk:
        assert talk.call("expose_preview", port=80) == (
            "runwatch can't use its settings or its state; its owner should run `runwatch doctor`",
            True,
        )


def test_a_grant_of_a_tool_that_is_not_there_is_named(client, home):
    (home / "config.toml").write_text('[workspaces.shop]\ntools = ["typo"]')
    with pytest.raises(InvalidSettings, match="names 'typo'"):
        client.call(ListRuns())


def test_the_manuals_settings_grant_its_tool(open_site):
    site, page = open_site(), Path(__file__).parents[3] / "docs/bridge.md"
    site.configure(re.search(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)[1])
    with talking(site) as talk:
        assert talk.tools() == ["file_ticket", "expose_preview"]
