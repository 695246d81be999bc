import json
import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from runwatch.core.model.audit import ListAudit
from runwatch.core.model.runs import ListRuns
from tests.cli.driver import only_line
from tests.cli.team import GRANTED
from tests.gateway.mcp.agent import on_stdio
from tests.programs import require
from tests.waiting import until


def processes_with(arguments):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if arguments.encode() in (process / "cmdline").read_bytes():
                found.append(process)
    return found


def sessions_of(person):
    return processes_with(f"\0--as\0{person.name}\0")


def latest_run(team, person):
    return next(iter(team.owner.call(ListRuns(principal=person.name))), None)


def test_the_command_line_has_stdin_both_streams_and_the_exit_status(cli, team, admin):
    data = os.urandom(1 << 20)
    done = admin(f"runwatch exec -i {team.container} -c 'cat; echo oh >&2; exit 3'", input=data, status=3)
    assert (done.stdout, done.stderr) == (data, b"oh\n")
    [entry] = cli.json("audit", "--run", latest_run(team, admin).id, "--action", "run.start")
    assert (entry["principal"], entry["via"]) == (admin.name, "ssh")


def test_arguments_arrive_unchanged_and_a_secret_is_the_workspaces(team, admin):
    words = ["a b", "", "$(id)", "it's", "数据\n", "--env-file"]
    assert (
        admin(f"exec {team.target} printf '%s|' {shlex.join(words)}").stdout.decode().split("|")[:-1] == words
    )
    length = admin(
        f"exec --secret API_KEY {team.target} -c 'echo ${{#API_KEY}}'", "-o", "SetEnv=API_KEY=sent"
    )
    assert int(length.stdout) == len(GRANTED)


def test_a_copy_goes_through_stdin_and_stdout(team, admin):
    data = os.urandom(100_000)
    admin(f"cp - {team.target}:/tmp/copied", input=data)
    assert admin(f"cp {team.target}:/tmp/copied -").stdout == data


def test_a_shell_opens_in_the_target(team, admin):
    screen = admin.terminal("shell", team.target)
    screen.expect("# ")
    screen.type("touch /from-shell; exit 7\n")
    assert screen.finish() == 7
    assert team.has_file("/from-shell")


def test_admins_see_each_others_runs_live_and_a_drop_leaves_no_dashboard(team, person, admin):
    watcher = person("admin")
    screen = watcher.terminal()
    screen.expect(team.container)
    admin(f"exec -d {team.target} sleep 4711")
    screen.expect("sleep 4711")
    assert sessions_of(watcher)
    screen.process.kill()
    until(lambda: not sessions_of(watcher), "the dashboard to end")
    assert admin("cancel last").stdout.startswith(b"cancelled")


def test_a_dropped_connection_leaves_a_quiet_run_going_and_nothing_waiting_for_it(remote, team, person):
    oncall = person()
    process = oncall.start(f"exec {team.target} -c 'echo up; until [ -e /go ]; do sleep 0.1; done; echo on'")
    assert process.stdout.readline() == b"up\n"
    remote.cut()
    until(lambda: not sessions_of(oncall), "exec to end")
    remote.docker("exec", team.container, "touch", "/go")
    assert oncall("logs -f last").stdout == b"up\non\n"
    assert latest_run(team, oncall).status == "succeeded"


@pytest.mark.parametrize("shared", [False, True], ids=["own connection", "ControlMaster"])
def test_a_client_that_dies_has_not_ended_stdin(remote, team, person, shared):
    oncall = person()
    if shared:
        control = remote.folder / "control"
        oncall.options += ["-S", str(control)]
        oncall.start("", "-M", "-N")
        until(control.exists, "the shared connection")
    run = oncall.start(f"exec -i {team.target} -c 'cat && touch /whole'")
    copy = oncall.start(f"cp - {team.target}:/half")
    for process, size in ((run, 5), (copy, 8 << 20)):  # more than ssh and its pipes hold, so it has begun
        process.stdin.write(b"x" * size)
        process.stdin.flush()
    assert run.stdout.read(5) == b"xxxxx"
    run.kill()
    copy.kill()
    until(lambda: not sessions_of(oncall) and latest_run(team, oncall).status.finished, "both to end")
    assert latest_run(team, oncall).status == "cancelled"
    assert not team.has_file("/whole")
    assert not team.has_file("/half")


def test_revoking_ends_open_sessions_and_the_line_stays_dead_when_the_name_returns(cli, team, person):
    before = person(name="lead")
    follower = before.start(f"exec {team.target} -c 'echo up; sleep 60'")
    assert follower.stdout.readline() == b"up\n"
    cli("ssh-key", "revoke", "lead")
    assert follower.wait() == 125
    assert "revoked" in only_line(follower.stderr.read())
    after = person("admin", name="lead")
    only_line(before("whoami", status=1).stderr)
    assert json.loads(after("whoami --json").stdout)["role"] == "admin"
    after("cancel last")


@pytest.mark.parametrize("shell", ["dash", "bash", "zsh", "fish"])
def test_each_login_shell_reads_the_forced_command(admin, shell, tmp_path):
    program = require(shell)
    command = admin.line.partition('command="')[2].rpartition('" ')[0].replace('\\"', '"')
    env = {"HOME": str(tmp_path), "SSH_ORIGINAL_COMMAND": "whoami --json"}
    printed = subprocess.check_output([program, "-c", command], env=env)
    assert json.loads(printed)["principal"] == admin.name


def test_a_supervisor_that_a_session_starts_has_the_owners_folders_and_nothing_of_the_session(
    cli, person, tmp_path
):
    env = {
        "RUNWATCH_HOME": "",
        "XDG_CONFIG_HOME": f"{tmp_path}/config",
        "XDG_STATE_HOME": f"{tmp_path}/state",
    }
    cli("workspace", "add", "apart", env=env)
    try:
        oncall = person(workspace="apart", env=env)
        cli("supervisor", "stop", env=env)
        oncall("whoami", "-o", "SetEnv=LC_ALL=sent TZ=sent PYTHONPATH=/sent PATH=/sent SSL_CERT_FILE=/sent")
        [supervisor] = processes_with(f"supervisor\0{tmp_path}/config/runwatch\0{tmp_path}/state/runwatch\0")
        variables = (supervisor / "environ").read_text()
        assert "sent" not in variables
        assert "SSH" not in variables
    finally:
        cli("supervisor", "stop", env=env)


def test_a_name_alone_serves_as_a_forced_command_but_never_for_the_owner_or_a_token(cli, team, admin):
    env = {"SSH_ORIGINAL_COMMAND": "whoami --json"}
    assert json.loads(cli("ssh-entry", "--as", admin.name, env=env).stdout)["principal"] == admin.name
    for name in ("owner", "", team.token("admin")[0]):
        assert "key" in only_line(cli("ssh-entry", "--as", name, env=env, status=1).stderr)


def test_mcp_over_ssh_acts_as_the_key_whatever_token_is_sent(team, admin):
    _, env = team.token("admin", "guarded")
    argv = ["ssh", *admin.options, "-o", "SendEnv=RUNWATCH_TOKEN", "lab", "mcp"]
    with on_stdio(argv=argv, **env) as agent:
        result = agent.call("apps_exec", app=team.target, command="echo hi")
        assert agent.refused("apps_exec", app="local/scratch", command="true")[0] == "not_found"
    assert (result["stdout"], result["principal"], result["workspace"]) == ("hi\n", admin.name, "shop")
    assert team.owner.call(ListAudit(run=result["id"]))[-1].via == "ssh"
