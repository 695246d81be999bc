import json
import re

import pytest

from runwatch.core.model.approvals import GetPending, pending_fields
from runwatch.core.model.runs import ListRuns
from tests.damaging import COMMAND, assert_is_the_sound_part, zero_the_middle
from tests.gateway.mcp.agent import size_of
from tests.lab import images
from tests.waiting import until


def compose(project, service):
    labels = {"project": project, "service": service, "container-number": 1, "oneoff": False}
    return [f"--label=com.docker.compose.{name}={value}" for name, value in labels.items()]


def test_only_the_workspaces_targets_are_listed_or_reached(team, agent, start_container):
    other = start_container(team.engine)
    assert [target["target"] for target in agent.call("list_targets")["targets"]] == [team.target]
    for app in (f"lab/{other}", "local/scratch"):
        code, message = agent.refused("apps_exec", app=app, command="true")
        assert code == "not_found"
        assert "`runwatch" not in message
    assert agent.refused("apps_logs", app=other)[0] == "not_found"


def test_a_command_that_fails_is_a_result(team, agent):
    result = agent.call("apps_exec", app=team.container, command="echo héllo; echo why >&2; exit 3")
    assert (result["status"], result["exit_code"]) == ("failed", 3)
    assert (result["stdout"], result["stderr"], result["truncated"]) == ("héllo\n", "why\n", False)
    assert (result["command"][:2], result["timeout_ms"]) == (["sh", "-lc"], 60_000)
    assert "note" not in result


def test_it_runs_as_the_user_and_in_the_directory_given(team, agent):
    result = agent.call("apps_exec", app=team.target, command="id -un; pwd", user="nobody", workdir="/etc")
    assert result["stdout"] == "nobody\n/etc\n"
    result = agent.call("apps_exec", app=team.target, command="true", workdir="/absent")
    assert result["status"] == "not_started"
    assert "/absent" in result["reason"]


@pytest.mark.parametrize("image", [images.BUSYBOX, images.GNU, images.BASH])
def test_the_profile_is_read_and_the_images_path_is_kept(team, agent, start_container, image):
    app = start_container(team.engine, image, "-e", "PATH=/opt/own:/bin", name=f"{team.container}-path")
    team.engine.docker("exec", app, "sh", "-c", "echo 'export PATH=/bin READ=yes' >/etc/profile")
    result = agent.call("apps_exec", app=app, command='echo "$READ ${PATH%%:*}"; env | grep -c RUNWATCH_PATH')
    assert result["stdout"] == "yes /opt/own\n0\n"


@pytest.mark.parametrize(
    ("image", "folders"), [(images.GNU, "a\nb\n"), (images.BUSYBOX, "{a,b}\n")], ids=["bash", "no bash"]
)
def test_shell_text_runs_in_bash_where_there_is_one(team, agent, start_container, image, folders):
    app = start_container(team.engine, image, name=f"{team.container}-shell")
    result = agent.call("apps_exec", app=app, command="mkdir -p /tmp/src/{a,b}; ls /tmp/src; echo $#")
    assert (result["stdout"], result["command"][:2]) == (folders + "0\n", ["sh", "-lc"])


def test_bash_adds_nothing_to_a_status_or_to_an_error(team, agent, start_container):
    app = start_container(team.engine, images.GNU, "-e", "HOME=/tmp", name=f"{team.container}-bash")
    files = "echo false >/tmp/.bash_logout; echo 'greet() { echo hello; }' >/tmp/.profile"
    team.engine.docker("exec", app, "sh", "-c", files)
    result = agent.call("apps_exec", app=app, command="set -e; greet; exit 0")
    assert (result["status"], result["stdout"]) == ("succeeded", "hello\n")
    result = agent.call("apps_exec", app=app, command="echo (")
    assert result["exit_code"] == 2 and result["stderr"].endswith("line 1: `echo ('\n")


def test_whoever_approves_shell_text_is_told_of_bash(team, sign_in):
    agent = sign_in("operator", "guarded")
    held = agent.call("apps_exec", app=team.target, command="echo {a,b}")
    fields = pending_fields(team.owner.call(GetPending(held["id"])))
    shown = {field.label: field.lines[0][0].text for field in fields}
    assert "bash" in shown["shell"] and shown["argument 2"] == "echo {a,b}"
    agent.call("cancel_run", run_id=held["id"])


@pytest.mark.parametrize(
    "noise",
    ["seq 12500", "seq 12500 >&2; seq 12500", "head -c 63000 /dev/zero", "seq 12500 #" + "é" * 50_000],
    ids=["stdout", "both", "escapes", "long command"],
)
def test_a_long_failure_begins_with_its_status_and_keeps_its_last_line(team, agent, noise):
    command = f"{noise}\necho the $((6 * 7))nd test failed; exit 3"
    text = agent.begin("apps_exec", app=team.target, command=command).result().content[0].text
    assert text.startswith('{"status":"failed","exit_code":3,"note":')
    assert "the 42nd test failed" in text and "null" not in text and len(text.encode()) <= 16_000
    run_id = json.loads(text)["id"]
    result = agent.call("get_task_run_status", run_id=run_id)
    assert result["stdout"].endswith("the 42nd test failed\n") and result["snapshot"] is None
    assert agent.call("cancel_run", run_id=run_id)["status"] == "failed"
    whole = agent.call("get_task_run_status", run_id=run_id, max_bytes=200_000)
    assert (len(whole["stdout"]), whole["command"][2]) == (whole["stdout_bytes"], command)


@pytest.mark.parametrize("limit", [{}, {"max_bytes": 1}, {"max_bytes": 20_000}], ids=str)
def test_an_event_larger_than_a_page_is_read_in_parts(team, agent, limit):
    command = "yes '€\"' | head -n 30000 >/tmp/wide; dd if=/tmp/wide bs=150000 2>/dev/null"
    run_id = agent.call("apps_exec", app=team.target, command=command)["id"]
    page, events = {"more": True, "next_after_seq": -1}, []
    while page["more"]:
        page = agent.call("read_run_output", run_id=run_id, after_seq=page["next_after_seq"], **limit)
        assert 0 < sum(len(event["text"].encode()) for event in page["events"]) <= 20_000
        events += page["events"]
    assert "".join(event["text"] for event in events) == '€"\n' * 30_000
    assert len({event["seq"] for event in events}) < len(events)


def test_a_long_list_of_targets_comes_in_pages(team, agent, start_container):
    names = [start_container(team.engine, name=f"{team.container}-page-{number}") for number in range(2)]
    first = agent.call("list_targets", max_bytes=1)
    assert (len(first["targets"]), first["total"]) == (1, 3)
    assert "offset=1" in first["note"]
    rest = agent.call("list_targets", offset=first["next_offset"])
    assert ([target["name"] for target in rest["targets"]], rest["next_offset"]) == (names, None)


def test_a_damaged_log_gives_what_is_sound_and_says_so(team, agent):
    run_id = agent.call("apps_exec", app=team.target, command=COMMAND)["id"]
    zero_the_middle(team.home, run_id)
    result = agent.call("get_task_run_status", run_id=run_id, max_bytes=1_000_000)
    page = agent.call("read_run_output", run_id=run_id, max_bytes=1_000_000)
    assert_is_the_sound_part(result["stdout"])
    assert_is_the_sound_part("".join(event["text"] for event in page["events"]))
    for reply in (result, page):
        assert (reply["status"], reply["damaged"]) == ("succeeded", True) and "damaged" in reply["note"]


def test_a_timeout_returns_the_output_so_far(team, agent, gate):
    result = agent.call("apps_exec", app=team.target, command=f"echo begun; {gate.wait}", timeout_ms=2000)
    assert (result["status"], result["stdout"]) == ("timed_out", "begun\n")
    assert not gate.holds_a_process()


def test_a_project_with_several_services_lists_them(team, agent, start_container):
    project = f"{team.container}-project"
    for service in ("web", "db"):
        options = (*compose(project, service), "-e", f"I_AM={service}")
        start_container(team.engine, images.BUSYBOX, *options, name=f"{project}-{service}-1")
    for tool, arguments in {"apps_exec": {"command": "true"}, "apps_logs": {}}.items():
        code, message = agent.refused(tool, app=project, **arguments)
        assert code == "invalid_input"
        assert "`service`: db, web" in message
    assert agent.call("apps_exec", app=project, service="db", command="echo $I_AM")["stdout"] == "db\n"


def test_cut_output_says_so_and_its_note_leads_to_all_of_it(team, agent):
    whole = "".join(f"{number}\n" for number in range(1, 300_001))
    result = agent.call("apps_exec", app=team.target, command="seq 300000; echo why >&2")
    assert (result["truncated"], result["stdout_bytes"], result["stderr"]) == (True, len(whole), "why\n")
    assert 15_000 < size_of(result) <= 16_000
    start, left_out, end = re.split(r"\n\[runwatch: ([\d,]+) bytes left out\]\n", result["stdout"])
    assert whole.startswith(start) and whole.endswith(end) and len(end) > 2 * len(start)
    assert len(start) + int(left_out.replace(",", "")) + len(end) == len(whole)

    run_id, after = re.search(
        r'read_run_output\(run_id="(\w+)", after_seq=(-?\d+)\)', result["note"]
    ).groups()
    page, rest = {"more": True, "next_after_seq": int(after)}, ""
    while page["more"]:
        page = agent.call("read_run_output", run_id=run_id, after_seq=page["next_after_seq"])
        assert ("note" in page) == page["more"]
        rest += "".join(event["text"] for event in page["events"] if event["stream"] == "stdout")
    assert whole.endswith(rest)
    assert len(start) + len(rest) >= len(whole)

    assert (
        agent.call("apps_exec", app=team.target, command="seq 300000", max_bytes=5_000_000)["stdout"] == whole
    )


@pytest.mark.parametrize("max_bytes", [1, 7, 200, 201, 202])
def test_a_cut_splits_no_character(team, agent, max_bytes):
    command = "yes € | head -n 500 | tr -d '\\n'"
    result = agent.call("apps_exec", app=team.target, command=command, max_bytes=max_bytes)
    kept = re.sub(r"\n\[runwatch: .*\]\n", "", result["stdout"])
    assert set(kept) <= {"€"}
    assert len(kept.encode()) <= max_bytes
    left_out = re.findall(r"([\d,]+) bytes left out", result["stdout"])
    assert len(kept.encode()) + sum(int(size.replace(",", "")) for size in left_out) == 1500


def test_bytes_that_are_not_text_are_replaced(team, agent):
    assert agent.call("apps_exec", app=team.target, command=r"printf 'a\377\0b\342'")["stdout"] == "a�\0b�"


def test_logs_are_the_latest_lines_even_of_a_stopped_container(team, agent, start_container):
    app = start_container(team.engine, name=f"{team.container}-logs", command=("seq", "6000"))
    team.engine.docker("wait", app)
    until(lambda: agent.call("apps_logs", app=app, lines=1)["logs"] == "6000\n")
    for arguments, count in (({}, 200), ({"lines": 5000, "max_bytes": 25_000}, 5000)):
        logs = agent.call("apps_logs", app=app, **arguments)
        assert logs["logs"].split() == [str(number) for number in range(6001 - count, 6001)]
        assert (logs["lines"], logs["truncated"]) == (count, False)
        assert logs["earlier"] and "earlier lines" in logs["note"]


def test_logs_that_do_not_fit_keep_their_end_and_say_so(team, agent, start_container):
    command = ("sh", "-c", "yes $(printf %0999d 0) | head -n 1500; echo last")
    app = start_container(team.engine, name=f"{team.container}-wide", command=command)
    team.engine.docker("wait", app)
    logs = agent.call("apps_logs", app=app)
    assert (len(logs["logs"]) > 15_000, logs["logs"][-5:], logs["truncated"]) == (True, "last\n", True)
    logs = agent.call("apps_logs", app=app, lines=5000, max_bytes=1_000_000)
    assert (len(logs["logs"]), logs["logs"][-5:], logs["truncated"]) == (1_000_000, "last\n", True)
    assert "only their end" in logs["note"]


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("apps_exec", {"command": "true", "timeout": 5}, ["unknown argument 'timeout'", "mean 'timeout_ms'"]),
        ("apps_exec", {}, ["'command' is required"]),
        ("apps_exec", {"command": ["ls"]}, ["'command'", "expected `str`"]),
        ("apps_exec", {"command": ""}, ["'command'"]),
        ("apps_exec", {"command": "a\0b"}, ["NUL"]),
        ("apps_exec", {"command": "#" * (128 << 10)}, ["128 KiB"]),
        ("apps_exec", {"command": "true", "timeout_ms": 600_001}, ["'timeout_ms'", "600000"]),
        ("apps_exec", {"command": "true", "timeout_ms": 0}, ["'timeout_ms'"]),
        ("apps_exec", {"command": "true", "max_bytes": 5_000_001}, ["'max_bytes'", "5000000"]),
        ("apps_logs", {"lines": 5001}, ["'lines'", "5000"]),
        ("list_targets", {}, ["unknown argument 'app'", "takes offset, max_bytes"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_argument_is_refused_by_name_and_nothing_runs(team, agent, tool, arguments, words):
    before = team.owner.call(ListRuns(limit=1))
    _, message = agent.refused(tool, app=team.target, **arguments)
    assert [word for word in words if word not in message] == []
    assert team.owner.call(ListRuns(limit=1)) == before


def test_a_null_and_a_number_in_quotes_are_understood(team, agent):
    result = agent.call("apps_exec", app=team.target, command="true", service=None, timeout_ms="600000")
    assert (result["status"], result["timeout_ms"]) == ("succeeded", 600_000)


def test_a_viewer_can_look_but_not_run(team, sign_in):
    viewer = sign_in("viewer")
    logs = viewer.call("apps_logs", app=team.target)
    assert (logs["lines"], logs["earlier"]) == (0, False)
    assert viewer.refused("apps_exec", app=team.target, command="true")[0] == "not_allowed"
    assert viewer.refused("sandbox", operation="create")[0] == "not_allowed"
