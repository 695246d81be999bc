import json
import os
import re
import signal

import msgspec
import pytest

from runwatch.core.hosts.docker.images import ProgressReport
from runwatch.core.model.sandboxes import ListSandboxes
from tests.cli.driver import RUNWATCH, only_line, remove_sandboxes
from tests.lab import images
from tests.lab.registry import ADDRESS, PASSWORD, USER, registry
from tests.waiting import until

IMAGE = f"{ADDRESS}/team/tool"


@pytest.fixture(scope="module")
def logged_in(engine, tmp_path_factory):
    """The folder of a login to a registry that has IMAGE, which the engine has not."""
    folder = tmp_path_factory.mktemp("docker")
    with registry(engine, folder) as name:
        filler = engine.container(images.BUSYBOX)
        engine.docker("exec", filler, "sh", "-c", "head -c 30000000 /dev/urandom >/filler")
        engine.docker("commit", filler, IMAGE)
        engine.remove(filler)
        engine.docker("--config", folder, "push", IMAGE)
        engine.docker("rmi", IMAGE)
        yield folder, name


@pytest.fixture
def home(reused_home):
    return reused_home


@pytest.fixture
def pulling(client, engine, logged_in, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", engine.docker_host)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    yield logged_in
    remove_sandboxes(client.clone())
    engine.docker("rmi", IMAGE, check=False)


def test_an_image_is_pulled_with_the_users_login_and_a_progress_bar(cli, client, terminal, engine, pulling):
    folder, server = pulling
    engine.docker("pause", server)  # or it could end before a bar is worth showing
    screen = terminal(RUNWATCH, "sandbox", "create", "--image", IMAGE, env={"DOCKER_CONFIG": str(folder)})
    screen.expect(f"pulling {IMAGE} on docker")
    until(lambda: client.call(ListSandboxes()).sandboxes[0].age_ms > 1000)
    engine.docker("unpause", server)
    assert screen.finish() == 0
    assert re.search(r"\d+% .* of 30 MB", screen.text)
    sandbox = re.search(r"sb-\w+", screen.text)[0]
    assert cli("exec", sandbox, "-c", "wc -c </filler").stdout == b"30000000\n"


def test_a_credential_helper_is_asked_for_that_registry(cli, pulling, tmp_path):
    helper = tmp_path / "docker-credential-vault"
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat) $VAULT_NAME\" = 'get {ADDRESS} main' ] && echo '{answer}'\n")
    helper.chmod(0o755)
    (tmp_path / "config.json").write_text(
        json.dumps({"credsStore": "absent", "credHelpers": {ADDRESS: "vault"}})
    )
    refusal = only_line(cli("sandbox", "create", "--image", IMAGE, status=1).stderr.partition(b"\n")[2])
    assert "docker-credential-vault is not on your PATH" in refusal
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "VAULT_NAME": "main", "LATIN": "\udce9"}
    made = cli.json("sandbox create", "--image", IMAGE, env=variables)
    assert (made["state"], made["image"]) == ("running", IMAGE)


@pytest.mark.parametrize(
    ("image", "has_login", "cause"), [(IMAGE, False, "auth"), (f"{IMAGE}:typo", True, "manifest")]
)
def test_an_image_that_can_not_be_had_is_named_with_the_cause(cli, engine, pulling, image, has_login, cause):
    env = {"DOCKER_CONFIG": str(pulling[0])} if has_login else {}
    error = cli.json("sandbox create", "--image", image, status=1, env=env)["error"]
    assert error["code"] == "not_found"
    assert image in error["message"] and cause in error["message"]
    assert cli.json("sandbox ls") == []
    assert not engine.docker("ps", "--all", "--quiet", "--filter", "label=runwatch.sandbox")


@pytest.mark.parametrize("line", [b'{"error": "denied"}', b'{"errorDetail": {"message": "denied"}}'])
def test_a_failed_pull_is_understood_from_old_and_new_engines(line):
    assert msgspec.json.decode(line, type=ProgressReport).failure == "denied"


def test_ctrl_c_calls_a_pull_off(cli, engine, pulling):
    folder, server = pulling
    engine.docker("pause", server)
    try:
        creating = cli.start("sandbox", "create", "--image", IMAGE, env={"DOCKER_CONFIG": str(folder)})
        assert b"pulling" in creating.stderr.readline()
        assert [one["state"] for one in cli.json("sandbox ls")] == ["creating"]
        creating.send_signal(signal.SIGINT)
        assert (creating.wait(), creating.stdout.read(), cli.json("sandbox ls")) == (130, b"", [])
    finally:
        engine.docker("unpause", server)
