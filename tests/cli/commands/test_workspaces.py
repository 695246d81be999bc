import json
from datetime import datetime, timedelta

import pytest

import runwatch
from tests.cli.commands.test_completion import suggestions
from tests.cli.driver import SCRATCH, only_line
from tests.cli.team import GRANTED
from tests.lab import images


@pytest.fixture
def home(team):
    return team.home


def test_edit_replaces_what_is_given_clears_what_is_empty_and_keeps_the_rest(cli):
    added = cli.json(
        "workspace add",
        *("build", "--target", "lab/a-*", "--target", "lab/b", "--sandbox-host", "lab"),
        *("--image", images.BUSYBOX, "--cpus", "0.5", "--memory", "1GiB", "--max-ttl", "2h", "--previews"),
        *("--max-sandboxes", "3", "--network", "none", "--approval", "always"),
        *("--allow", "df -h", "--allow", "sh -c 'uptime | head'"),
    )
    assert added == {
        "name": "build",
        "targets": ["lab/a-*", "lab/b"],
        "sandbox_host": "lab",
        "images": [images.BUSYBOX],
        "max_sandboxes": 3,
        "max_snapshots": 20,
        "cpus": 0.5,
        "memory_bytes": 1 << 30,
        "max_ttl_ms": 7_200_000,
        "network": False,
        "public_only": True,
        "previews": True,
        "approval": "always",
        "allow": [["df", "-h"], ["sh", "-c", "uptime | head"]],
        "suspended": False,
    }
    assert b"sh -c 'uptime | head'" in cli("workspace", "show", "build").stdout
    edited = cli.json("workspace edit", "build", "--target", "lab/c", "--allow", "", "--cpus", "")
    assert edited == added | {"targets": ["lab/c"], "allow": [], "cpus": None}
    edited |= {"previews": False, "max_sandboxes": 10, "network": True}
    assert cli.json("workspace edit", "build", "--no-previews", "--max-sandboxes=", "--network=") == edited
    assert edited in cli.json("workspace ls")
    assert suggestions(cli, "runwatch workspace rm bu") == ["build"]


def test_an_allow_rule_is_shown_as_it_can_be_typed_and_only_bare_dots_take_arguments(cli):
    typed = ["git log ...", "go test ./...", "echo '...'", "echo ... ... # dots"]
    rules = [["git", "log", "..."], ["go", "test", "./..."], ["echo", "\\..."], ["echo", "...", "..."]]
    options = [f"--allow={rule}" for rule in typed]
    assert cli.json("workspace add", "dots", "--approval=always", *options)["allow"] == rules
    lines = cli("workspace", "show", "dots").stdout.decode().splitlines()
    shown = [f"--allow={line.split(maxsplit=1)[1]}" for line in lines if line.startswith("allow")]
    assert cli.json("workspace edit", "dots", *shown)["allow"] == rules
    refused = cli("workspace", "edit", "dots", "--allow", "ls \N{HORIZONTAL ELLIPSIS}", status=2)
    assert b"three dots" in refused.stderr


def test_removing_and_revoking_ask_first_on_a_terminal(cli, terminal):
    cli("workspace", "add", "brief")
    cli("token", "create", "visitor", "--workspace", "brief", "--role", "viewer")
    for command, question in [("token revoke visitor", "viewer in brief"), ("workspace rm brief", "brief: ")]:
        for answer, status in [("n", 1), ("y", 0)]:
            screen = terminal("runwatch", *command.split())
            screen.expect(question)
            screen.type(f"{answer}\n")
            assert screen.finish() == status
    assert b"brief" not in cli("workspace", "ls").stdout


def test_a_token_is_printed_alone_works_until_revoked_and_is_never_listed(cli):
    done = cli("token", "create", "ci", "--workspace", "shop", "--role", "operator")
    [token] = done.stdout.decode().split()
    env = {"RUNWATCH_TOKEN": token}
    me = cli.json("whoami", env=env)
    assert (me["principal"], me["role"], me["workspace"]["name"]) == ("ci", "operator", "shop")
    [listed] = [one for one in cli.json("token ls") if one["name"] == "ci"]
    life = datetime.fromisoformat(listed["expires_at"]) - datetime.fromisoformat(listed["created_at"])
    assert abs(life - timedelta(days=90)) < timedelta(seconds=1)
    assert token not in json.dumps(listed)
    assert suggestions(cli, "runwatch token revoke c") == ["ci"]
    cli("token", "revoke", "ci")
    only_line(cli("whoami", env=env, status=1).stderr)
    assert b" revoked " in cli("token", "ls").stdout
    again = cli.json("token create", "ci", "--workspace", "shop", "--role", "viewer", "--expires", "never")
    assert again["expires_at"] is None
    assert b"viewer" in cli("whoami", env={"RUNWATCH_TOKEN": again["token"]}).stdout


@pytest.mark.parametrize("command", ["", "runs", "doctor", "demo", "supervisor stop", "supervisor run"])
@pytest.mark.parametrize("token", ["", "rw_wrong"])
def test_an_empty_or_wrong_token_is_never_the_owner(cli, command, token):
    done = cli(*command.split(), env={"RUNWATCH_TOKEN": token}, status=1)
    assert b"token" in (done.stdout + done.stderr).lower()
    assert b"Traceback" not in done.stderr


def test_a_token_gets_nothing_of_the_owners(cli, team):
    pid = cli.json("supervisor status")["pid"]
    name, env = team.token("admin")
    for command in ("demo", "supervisor stop", "supervisor run --replace", "token ls", "prune --all"):
        assert "owner" in only_line(cli(*command.split(), env=env, status=1).stderr)
    assert cli.json("supervisor status")["pid"] == pid
    assert len(cli.json("audit", "--principal", name, "--outcome", "refused")) == 5
    assert [finding["name"] for finding in cli.json("doctor", env=env)] == ["token", "host lab"]
    overview = cli(env=env).stdout.decode()
    assert team.container in overview
    assert SCRATCH not in overview


def test_completion_offers_only_what_the_token_reaches(cli, team, monkeypatch):
    monkeypatch.setenv("RUNWATCH_TOKEN", team.token()[1]["RUNWATCH_TOKEN"])
    assert suggestions(cli, "runwatch exec l") == [team.target]
    assert suggestions(cli, "runwatch token revoke ") == []


def test_a_secret_is_the_callers_own_or_else_the_workspaces(cli, team):
    _, env = team.token()
    length = ("exec", "--secret", "API_KEY", team.target, "-c", "echo ${#API_KEY}")
    assert int(cli(*length, env=env).stdout) == len(GRANTED)
    assert int(cli(*length, env=env | {"API_KEY": "mine-123"}).stdout) == 8
    assert "OTHER" in only_line(
        cli("exec", "--secret", "OTHER", team.target, "true", env=env, status=125).stderr
    )


def test_the_python_client_is_its_tokens_principal_on_every_connection(team):
    name, env = team.token()
    with runwatch.Client(token=env["RUNWATCH_TOKEN"]) as client:
        result = client.target(team.target).run("cat; echo ${#API_KEY}", stdin="in ", secrets=["API_KEY"])
        assert result.stdout == f"in {len(GRANTED)}\n"
        assert client.runs(limit=1)[0].principal == name
        with pytest.raises(runwatch.RunwatchError):
            client.target(SCRATCH).run("true")
    with runwatch.Client(token="") as client, pytest.raises(runwatch.NotAuthenticated):
        client.runs()
