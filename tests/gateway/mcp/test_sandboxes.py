import base64
import hashlib
import json
import urllib.request
from datetime import datetime, timedelta

import pytest

from runwatch.core.model.access import AddWorkspace, Approval, Workspace
from runwatch.core.model.approvals import ApproveRun, ListPending
from tests.cli.team import GRANTED
from tests.lab import images
from tests.waiting import until


@pytest.fixture(scope="module")
def handle(agent):
    return agent.sandbox("create")["handle"]


def test_with_no_operation_it_gives_help(agent):
    offer = agent.call("sandbox")
    assert list(offer["operations"]) == ["create", "write", "read", "status", "terminate"]
    assert (offer["images"], offer["secrets"]) == ([images.BUSYBOX, images.GNU], ["API_KEY"])
    assert offer["default_image"] == agent.sandbox("create")["image"]
    assert GRANTED not in str(offer)


@pytest.mark.slow
def test_an_agent_that_outlives_its_sandbox_gets_its_work_back(agent):
    made = agent.sandbox("create", timeout="4s")
    assert made["public_only"]
    result = agent.call("sandbox_exec", handle=made["handle"], cmd="sleep 5; echo done >result")
    again = agent.sandbox("create", snapshot=result["snapshot"])
    assert agent.sandbox("read", handle=again["handle"], path="result")["content"] == "done\n"


def test_a_sandbox_lives_from_create_to_terminate(team, agent, settings):
    settings('[flavors.small]\nmemory = "256MiB"\n')
    made = agent.sandbox("create", name="lab", image=images.GNU, flavor="small", timeout="10m")
    handle, times = (
        made["handle"],
        [datetime.fromisoformat(made[key]) for key in ("created_at", "expires_at")],
    )
    assert (made["target"], made["image"], made["memory_bytes"]) == ("lab/lab.shop", images.GNU, 256 << 20)
    assert timedelta(minutes=9) < times[1] - times[0] < timedelta(minutes=11)
    assert handle in [target["sandbox"] for target in agent.call("list_targets")["targets"]]

    agent.sandbox("write", handle=handle, path="src/a.txt", content="naïve\r\n")
    result = agent.call("sandbox_exec", handle=handle, cmd="pwd; cat src/a.txt | tee b.txt")
    assert (result["stdout"], result["timeout_ms"]) == ("/sandbox\nnaïve\r\n", 600_000)
    assert agent.sandbox("read", handle="lab", path="/sandbox/b.txt")["content"] == "naïve\r\n"
    assert agent.sandbox("status", handle=handle)["health"] == "healthy"

    assert agent.sandbox("terminate", handle=handle)["state"] == "removed"
    assert not team.engine.docker("ps", "--all", "--quiet", "--filter", "name=lab.shop")
    code, message = agent.refused("sandbox_exec", handle=handle, cmd="true")
    assert code == "not_found"
    assert "was removed" in message and "`runwatch" not in message


def test_a_binary_file_of_the_largest_size_goes_both_ways(agent, handle):
    data = bytes(range(256)) * (10 << 12)
    content = base64.b64encode(data).decode()
    file = {"handle": handle, "path": "big"}
    assert agent.sandbox("write", **file, content=content, encoding="base64")["size"] == 10 << 20
    summed = agent.call("sandbox_exec", handle=handle, cmd="md5sum big")["stdout"]
    assert summed.split()[0] == hashlib.md5(data).hexdigest()
    assert agent.sandbox("read", **file, encoding="base64", max_bytes=10 << 20)["content"] == content
    refusal = agent.refused("sandbox", operation="read", args=file | {"encoding": "base64"})
    assert f"max_bytes={10 << 20}" in refusal[1]
    assert "base64" in agent.refused("sandbox", operation="read", args=file)[1]

    agent.call("sandbox_exec", handle=handle, cmd="echo >>big")
    for operation, more in {"read": {}, "write": {"content": "x" * ((10 << 20) + 1)}}.items():
        code, message = agent.refused("sandbox", operation=operation, args=file | more)
        assert code == "too_large"
        assert "10 MiB" in message


@pytest.mark.parametrize(
    ("operation", "args", "words"),
    [
        ("exec", {}, "no operation 'exec'"),
        (None, {"name": "lab"}, "needs an `operation`"),
        ("create", {"env": {"A": "1"}}, "unknown argument 'env'"),
        ("create", {"timeout": "soon"}, "'timeout'"),
        ("create", {"flavor": "huge"}, "huge"),
        ("create", {"volumes": ["data"]}, "'data' is not a volume"),
        ("create", {"volumes": ["/etc:/x"]}, "/etc"),
        ("status", {}, "'handle' is required"),
        ("read", {"path": "absent"}, "absent"),
        ("read", {"path": "a", "encoding": "hex"}, "'encoding'"),
        ("write", {"path": "a", "content": "*", "encoding": "base64"}, "not base64"),
    ],
)
def test_a_bad_operation_or_argument_is_named(agent, handle, operation, args, words):
    args = args | ({"handle": handle} if "path" in args else {})
    assert words in agent.refused("sandbox", operation=operation, args=args)[1]


def test_a_long_file_is_cut_and_says_how_to_get_it_whole(agent, handle):
    content = "".join(f"line {number}\n" for number in range(10_000))
    agent.sandbox("write", handle=handle, path="long", content=content)
    cut = agent.sandbox("read", handle=handle, path="long")
    assert cut["truncated"] and "bytes left out" in cut["content"] and cut["content"].endswith("line 9999\n")
    assert f"max_bytes={len(content)}" in cut["note"]
    whole = agent.sandbox("read", handle=handle, path="long", max_bytes=len(content))
    assert (whole["content"], whole["truncated"]) == (content, False)
    assert agent.call("sandbox_exec", handle=handle, cmd="cat long")["truncated"]
    assert (
        agent.call("sandbox_exec", handle=handle, cmd="cat long", max_bytes=len(content))["stdout"] == content
    )


@pytest.mark.parametrize("text", ['{"a": [1,  2]}', "[1]", "null", "true", "12", '"quoted"'])
def test_args_may_be_json_text_and_a_string_that_looks_like_json_stays_one(agent, handle, text):
    file = {"handle": handle, "path": text}
    agent.call("sandbox", operation="write", args=json.dumps(file | {"content": text}))
    assert agent.call("sandbox", operation="read", args=json.dumps(file))["content"] == text
    assert agent.call("sandbox_exec", handle=handle, cmd="cat", stdin=text)["stdout"] == text


def test_a_list_may_be_json_text_and_other_text_is_refused_by_name(agent):
    started = agent.call("run_sandbox_command", command="echo", args=json.dumps(["[1]", "a  b"]))
    assert agent.finish(started["run_id"])["stdout"] == "[1] a  b\n"
    for text in ("{'handle': 1}", "[1]", "[" * 100_000):
        assert "'args' is not valid" in agent.refused("sandbox", operation="status", args=text)[1]


def test_a_handle_is_never_another_container(team, agent):
    for tool, arguments in (
        ("sandbox_exec", {"handle": team.target, "cmd": "true"}),
        ("expose_preview", {"handle": team.target, "port": 80}),
        ("sandbox", {"operation": "terminate", "args": {"handle": team.target}}),
    ):
        assert "is not a sandbox" in agent.refused(tool, **arguments)[1]


def test_secrets_come_from_the_grants_alone_and_are_masked(agent):
    handle = agent.sandbox("create", secrets=["API_KEY"])["handle"]
    result = agent.call("sandbox_exec", handle=handle, cmd='echo "${#API_KEY} $API_KEY"')
    assert result["stdout"].split()[0] == str(len(GRANTED))
    assert GRANTED not in str(result)
    for name in ("SERVERS_OWN", "RUNWATCH_TOKEN"):
        assert name in agent.refused("sandbox", operation="create", args={"secrets": [name]})[1]


def test_a_volume_outlasts_its_sandbox(agent):
    first = agent.sandbox("create", volumes=["data:/data"])["handle"]
    agent.sandbox("write", handle=first, path="/data/kept", content="yes")
    agent.sandbox("terminate", handle=first)
    second = agent.sandbox("create", volumes=["data:/data:ro"])["handle"]
    assert agent.call("sandbox_exec", handle=second, cmd="cat /data/kept")["stdout"] == "yes"


@pytest.mark.parametrize("stdin", [None, "", "é\n", "x" * 3_000_000], ids=["none", "empty", "short", "long"])
def test_stdin_arrives_whole_and_ends(agent, handle, stdin):
    result = agent.call("sandbox_exec", handle=handle, cmd="wc -c", stdin=stdin)
    assert int(result["stdout"]) == len((stdin or "").encode())


def test_stdin_is_still_sent_after_the_call_has_answered(agent, handle, settings):
    settings('[gateway]\nwait = "100ms"\n')
    cmd = "until [ -e go ]; do sleep 0.05; done; wc -c"
    result = agent.call("sandbox_exec", handle=handle, cmd=cmd, stdin="x" * 5_000_000)
    assert not result["finished_at"]
    agent.sandbox("write", handle=handle, path="go", content="")
    assert int(agent.finish(result["id"])["stdout"]) == 5_000_000


def test_a_held_call_has_handed_in_its_stdin_or_is_refused(team, sign_in):
    careful = Workspace(
        name="careful", sandbox_host="lab", images=(images.BUSYBOX,), approval=Approval.ALWAYS
    )
    team.owner.call(AddWorkspace(careful))
    agent = sign_in("operator", "careful")
    call = {"handle": agent.sandbox("create")["handle"], "cmd": "wc -c"}
    assert "1 MiB" in agent.refused("sandbox_exec", **call, stdin="x" * ((1 << 20) + 1))[1]
    assert team.owner.call(ListPending()) == []
    held = agent.call("sandbox_exec", **call, stdin="x" * (1 << 20))
    team.owner.call(ApproveRun(held["id"]))
    assert int(agent.finish(held["id"])["stdout"]) == 1 << 20


def test_its_timeout_is_in_seconds(agent, handle):
    result = agent.call("sandbox_exec", handle=handle, cmd="sleep 999", timeout=0.5, workdir="/tmp")
    assert (result["status"], result["timeout_ms"], result["workdir"]) == ("timed_out", 500, "/tmp")


def test_a_sandbox_that_is_not_ready_in_time_is_still_made(agent, settings):
    settings('[gateway]\nwait = "1ms"\n')
    made = agent.sandbox("create")
    assert made["state"] == "creating"
    assert "Don't create another" in made["note"]
    until(lambda: agent.sandbox("status", handle=made["handle"])["state"] == "running")
    run = agent.call("sandbox_exec", handle=made["handle"], cmd="echo ready")
    assert agent.finish(run["id"])["stdout"] == "ready\n"


def test_a_preview_reaches_a_server_that_a_call_left_running(agent, handle):
    preview = agent.call("expose_preview", handle=handle, port=8000)
    assert "Nothing listens" in preview["note"]
    agent.call("sandbox_exec", handle=handle, cmd="echo hello >index.html; httpd -f -p 8000 >log 2>&1 &")
    until(lambda: agent.call("expose_preview", handle=handle, port=8000)["listening"])
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(preview["url"]) as reply:
        assert reply.read() == b"hello\n"


def test_a_command_from_the_latest_snapshot_has_the_files_of_the_one_before(agent):
    started = agent.call("run_sandbox_command", command="mkdir app && echo kept >'app/a $b'")
    assert started["run_id"] in started["note"]
    first = agent.finish(started["run_id"])
    assert (first["status"], first["sandbox"]) == ("succeeded", started["sandbox_id"])
    assert first["timeout_ms"] == 600_000
    assert started["sandbox_id"] not in [
        target["sandbox"] for target in agent.call("list_targets")["targets"]
    ]

    started = agent.call("run_sandbox_command", command="cat", args=["a $b"], cwd="/sandbox/app")
    second = agent.finish(started["run_id"])
    assert second["stdout"] == "kept\n"
    assert len({first["snapshot"], second["snapshot"]} - {None}) == 2


def test_shell_text_with_args_is_explained(agent):
    result = agent.finish(agent.call("run_sandbox_command", command="ls -l", args=["/"])["run_id"])
    assert result["status"] == "not_started"
    assert "leave `args` out" in result["note"]
