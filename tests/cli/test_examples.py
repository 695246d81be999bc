"""The command lines in the help and in the manual. Where they are run, the labs are their hosts."""

import json
import re
import shlex
import subprocess
import tomllib

import pytest

from runwatch.cli.root import root
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import ListWorkspaces, RemoveWorkspace
from runwatch.core.model.hosts import AddHost, Endpoint, RemoveHost
from runwatch.core.model.runs import RunSpec, StartRun, WaitRun
from runwatch.core.model.sandboxes import RemoveSandbox
from runwatch.core.model.settings import Settings
from runwatch.core.settings.loader import convert_table
from tests.cli.driver import environment
from tests.cli.reference import PAGE, contexts
from tests.lab import images
from tests.lab.credentials import ssh_key

README, DOCS = PAGE.parents[1] / "README.md", PAGE.parent
CALL = re.compile(
    r"""(?:^(?:\$ |\w+=\S+ )?|\$\(|[|&]\s+|-- )runwatch(?![:\w])((?:'[^']*'|"[^"]*"|[^()<>&|#\n])*)""",
    re.MULTILINE,
)


def blocks(page):
    return re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.DOTALL)


def assert_accepted(text):
    calls = CALL.findall(text.replace("$(cat head.txt)", "0" * 64))
    assert calls
    for call in calls:
        words, command = shlex.split(call), root
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.get_command(None, words.pop(0))
        command.make_context("example", [word.replace("--help", "web") for word in words], next(contexts()))


@pytest.mark.parametrize("context", contexts(), ids=lambda context: context.command_path)
def test_every_help_has_examples_that_the_command_accepts(context):
    assert any(context.command_path in example for example in context.command.examples)
    for example in context.command.examples:
        assert example in context.get_help()
        assert_accepted(example)


def test_every_command_line_in_the_manual_is_accepted():
    assert_accepted("".join(block for page in (README, *DOCS.glob("*.md")) for block in blocks(page)))


def test_the_settings_for_a_coding_agent_grant_it_its_tool():
    [text] = re.findall(r"```toml\n(.*?)```", (DOCS / "bridge.md").read_text(), re.DOTALL)
    settings = convert_table(tomllib.loads(text), Settings)
    assert list(settings.workspaces["owner"].tools) == list(settings.tools) == ["file_ticket"]


@pytest.fixture(scope="module")
def shop(shared_home, engine, remote):
    """The host `prod`, with the container of the examples, and `build`."""
    scripts = "printf '#!/bin/sh\\necho ok\\n' | tee migrate.sh >check.sh; chmod +x *.sh"
    remote.container(name="shop-web-1")
    remote.execute("shop-web-1", "sh", "-c", f"{scripts}; httpd -p 8000")
    engine.docker("image", "inspect", images.BUSYBOX)
    (shared_home / "config.toml").write_text(f'[sandboxes]\nimage = "{images.BUSYBOX}"\n')
    with SupervisorClient(shared_home) as client:
        client.call(AddHost("prod", Endpoint(url=remote.ssh_url, ssh_config=str(remote.ssh_config))))
        client.call(AddHost("build", engine.endpoint()))
    yield shared_home
    remote.remove("shop-web-1")


@pytest.fixture
def home(shop, engine, monkeypatch):
    monkeypatch.setenv("RUNWATCH_HOME", str(shop))
    monkeypatch.setenv("DOCKER_HOST", engine.docker_host)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    yield shop
    with SupervisorClient(shop) as client:
        for workspace in client.call(ListWorkspaces()):
            client.call(RemoveWorkspace(workspace.name))


@pytest.fixture
def follow(home, remote, tmp_path):
    """Runs the page's block that holds some text, and returns its stdout. Each command must succeed."""

    def follow(page, holding, *, then="", **replacements):
        [script] = [block for block in blocks(page) if holding in block]
        ours = {
            "ssh://deploy@prod.example.com": f"{remote.ssh_url} --ssh-config {remote.ssh_config}",
            "python:3.12": images.BUSYBOX,
        }
        for theirs, own in (ours | replacements).items():
            script = script.replace(theirs, own)
        assert set(re.findall(r"\w+://\S+", script)) <= {remote.ssh_url}
        done = subprocess.run(
            ["sh", "-ec", script + then],
            cwd=tmp_path,
            env=environment(HOME=str(tmp_path)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return follow


def test_the_tour_in_the_readme(follow, client):
    client.call(RemoveHost("prod"))
    printed = follow(README, "runwatch host add")
    client.call(RemoveSandbox("lab"))
    for line in ("ok", r"prod/shop-web-1 \| Filesystem.*", r"sb-\w+", r"http://127\.0\.0\.1:\d+"):
        assert re.search(f"^{line}$", printed, re.MULTILINE), printed


@pytest.mark.smoke
def test_getting_started(follow, client):
    page = DOCS / "getting-started.md"
    assert follow(page, "local/scratch").endswith("hello\n")
    client.call(RemoveHost("prod"))
    assert "Filesystem" in follow(page, "runwatch host add")
    assert "\nok\n" in follow(page, "./migrate.sh")


def test_the_morning_triage(follow):
    assert "prod/shop-web-1 | ok\n" in follow(DOCS / "batches.md", "--since 12h")


def test_the_audit_trail_is_exported_and_verified(follow, tmp_path):
    assert "the noted head is entry" in follow(DOCS / "audit.md", "audit head")
    assert '"host.add"' in (tmp_path / "audit.csv").read_text()


def test_a_workspace_is_made_used_and_given_approvals(follow, client, home):
    page = DOCS / "workspaces.md"
    assert follow(page, "token create").endswith("ok\nrevoked ci\n")
    token = follow(page, "workspace edit", then="runwatch token create ci --workspace shop --role operator")
    with SupervisorClient(home, token=token.split()[-1]) as ci:
        held = ci.call(StartRun(RunSpec(target="shop-web-1", command=("true",))))
    assert f"approved {held.id}" in follow(page, "runwatch approve ", **{"3f9a": held.id})
    assert client.call(WaitRun(held.id)).status == "succeeded"


def test_someone_is_added_to_a_shared_server_and_removed(follow, tmp_path):
    page = DOCS / "shared-server.md"
    for name in ("oncall", "lead"):
        ssh_key(tmp_path / name)
    follow(page, "ssh-key add")
    assert re.findall(r"--as (\w+)", (tmp_path / ".ssh/authorized_keys").read_text()) == ["oncall", "lead"]
    assert follow(page, "ssh-key revoke") == "revoked oncall\n"


def test_an_agent_is_given_a_token(follow):
    printed = follow(DOCS / "agents.md", "token create", then="runwatch whoami --json")
    assert json.loads(printed.splitlines()[-1])["principal"] == "coder"
