"""The command under test starts the bridge's server as its config says, on the run's own stdin and stdout."""

import asyncio
import json
import re
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from runwatch.core.client.blocking import Client
from runwatch.core.model.access import CredentialKind
from runwatch.core.model.errors import InvalidSettings
from runwatch.core.model.requests.access import RevokeCredential
from runwatch.core.model.requests.approvals import GetPending
from runwatch.core.model.requests.audit import ListAudit
from runwatch.core.model.requests.previews import ListPreviews
from runwatch.core.model.requests.runs import ListRuns, WriteInput
from tests.cli.driver import RUNWATCH, environment
from tests.core.access.team import Team
from tests.core.sharing import on_each_shell, on_every_kind, on_one_kind
from tests.lab import images
from tests.waiting import until

CONNECT = r"""exec sh "$(sed 's/.*"args":\["\([^"]*\)".*/\1/' "$RUNWATCH_MCP_CONFIG")" """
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
GRANT = 'tools = ["echo", "env", "fail", "flood", "late", "slow"]\n'


class Talk:
    def __init__(self, site):
        self.site, self._sent, self._count = site, 0, 0
        self._writer = Client(site.home, token=site.client.token)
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
        with Client(self.site.home) as owner:
            entries = owner.call(ListAudit(run=self.run.id, action="tool.call"))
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
    site.configure(f"{TOOLS}[workspaces.owner]\n{GRANT}")
    return site


@on_every_kind
def test_the_sdks_client_lists_and_calls_tools_and_the_files_go_with_the_run(granted):
    async def use():
        argv = ["exec", "-i", "--bridge", granted.target, "-c", CONNECT]
        server = StdioServerParameters(
            command=RUNWATCH, args=argv, env=environment(RUNWATCH_HOME=str(granted.home))
        )
        async with McpClient(server) as client:
            listed = (await client.list_tools()).tools
            texts = [f"{n} 中 \\n $(x) '\"" * 500 * n for n in range(12)]
            results = await asyncio.gather(*(client.call_tool("echo", {"text": text}) for text in texts))
        assert [json.loads(result.content[0].text)["text"] for result in results] == texts
        assert (listed[0].description, listed[0].input_schema["required"]) == ("Says it back", ["text"])
        return [tool.name for tool in listed]

    assert asyncio.run(use()) == ["echo", "env", "fail", "flood", "late", "slow", "expose_preview"]
    assert granted.result(granted.call(ListRuns(limit=1))[0]).ending == ("succeeded", 0)
    if granted.lab:
        granted.client.stop_supervisor()
        until(lambda: not granted.leftovers(), "nothing to be left")
    else:
        until(lambda: not list(granted.home.glob("local/scratch/*/.runwatch-*")))


@on_one_kind
def test_a_tool_has_a_clean_environment_and_limits_and_each_call_is_audited(granted):
    with talking(granted) as talk:
        names = {line.partition("=")[0] for line in talk.call("env")[0].splitlines()} - {"PWD", "SHLVL", "_"}
        facts = {f"RUNWATCH_CALLER_{name}" for name in ("RUN", "TARGET", "PRINCIPAL", "WORKSPACE")}
        assert names == {"PATH", "LANG", "OWN", *facts}
        assert talk.call("fail") == ("why\n\nexit status 3", True)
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
    site.configure(f"{TOOLS}[workspaces.owner]\n{GRANT}")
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


def test_a_workspace_has_only_what_is_granted_and_only_while_its_principal_stands(home, engine):
    with closing(Team(home, engine)) as team:
        team.workspace("shop")
        ci = team.person("ci", "shop", "operator")
        box = ci.yard.create(network=False)
        team.yard.configure(f"{TOOLS}[workspaces.owner]\n{GRANT}")
        with talking(box) as talk:
            assert talk.tools() == []
            team.yard.configure(f'{TOOLS}[workspaces.shop]\ntools = ["echo"]')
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
        team.yard.configure(f'{TOOLS}[workspaces.shop]\ntools = ["echo"]')
        with talking(team.person("ci", "shop", "operator")) as talk:
            assert talk.tools() == ["echo", "expose_preview"]
            team.edit("shop", targets=())
            assert talk.call("expose_preview", port=80)[1] is True
            assert (talk.tools(), team.call(ListPreviews())) == ([], [])


@pytest.mark.parametrize(
    ("image", "options"), [(images.NOSHELL, ()), (images.BUSYBOX, ("--read-only", "--ipc", "none"))]
)
def test_where_there_can_be_no_bridge_the_run_does_not_start(open_site, engine, image, options):
    run = open_site(engine, image, *options).run(["echo"], bridge=True).run
    assert (run.status, run.reason.startswith("its bridge could not be opened")) == ("not_started", True)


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
