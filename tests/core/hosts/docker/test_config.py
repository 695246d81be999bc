"""Docker's configuration means what it does to `docker`, even where the SDK reads it otherwise."""

import asyncio
import base64
import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from runwatch.core.hosts.docker import config
from runwatch.core.hosts.docker.config import LoginFailed, login_for
from runwatch.core.model.hosts import HostState
from tests.core.hosts.helpers import collect, with_env
from tests.programs import require
from tests.waiting import until

pytestmark = pytest.mark.extended

HUB = "https://index.docker.io/v1/"
REGISTRY = "registry.invalid:5000"
IMAGE = f"{REGISTRY}/team/tool"


def docker(caller_env, *args, check=True):
    command = [require("docker"), *map(str, args)]
    return subprocess.run(
        command, env=caller_env.env, cwd=caller_env.cwd, capture_output=True, check=check, text=True
    )


def configure(folder, content):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(content if isinstance(content, str) else json.dumps(content))


def checked(run, registry, caller):
    (info,) = run(collect(registry.check("docker", caller)))
    return info


def test_tls_settings_get_in_exactly_where_docker_does(run, registry, caller_env, remote, tmp_path):
    no_authority, no_key = (Path(shutil.copytree(remote.tls_dir, tmp_path / name)) for name in "ab")
    (no_authority / "ca.pem").unlink()
    (no_key / "key.pem").unlink()
    verify = {"DOCKER_TLS_VERIFY": "1"}
    for variables, problem in (
        ({"DOCKER_TLS": "1", "DOCKER_CERT_PATH": remote.tls_dir}, None),
        ({**verify, "DOCKER_CONFIG": remote.tls_dir}, None),
        ({**verify, "DOCKER_CERT_PATH": os.path.relpath(remote.tls_dir, tmp_path)}, None),
        ({"DOCKER_CERT_PATH": remote.tls_dir}, "HTTPS server"),
        ({**verify, "DOCKER_CERT_PATH": no_authority}, f"{no_authority}/ca.pem, which does not exist"),
        ({**verify, "DOCKER_CERT_PATH": no_key}, f"{no_key}/key.pem, which does not exist"),
    ):
        caller = with_env(caller_env, DOCKER_HOST=remote.tls_url, **variables)
        info = checked(run, registry, caller)
        assert (
            (info.state is HostState.UP)
            == (not docker(caller, "ps", check=False).returncode)
            == (not problem)
        )
        assert (problem or "") in (info.problem or "")


@pytest.mark.parametrize(
    "variables", [{"DOCKER_HOST": "tcp://127.0.0.1"}, {"DOCKER_HOST": ":1234"}, {"DOCKER_HOST": None}]
)
def test_a_short_address_with_tls_is_completed_as_by_docker(run, registry, caller_env, remote, variables):
    caller = with_env(caller_env, DOCKER_TLS_VERIFY=1, DOCKER_CERT_PATH=remote.tls_dir, **variables)
    theirs = docker(caller, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}").stdout.strip()
    assert run(registry.docker_config.endpoint(caller)).url == theirs


def test_contexts_are_those_of_the_named_folder_and_are_verified_unless_they_say_otherwise(
    run, registry, caller_env, engine, remote, tmp_path
):
    configure(tmp_path / ".docker", {"currentContext": "of-another-folder"})
    caller = with_env(caller_env, DOCKER_HOST=None, DOCKER_CONFIG=tmp_path / "own", DOCKER_CONTEXT="far")
    client = f"cert={remote.tls_dir}/cert.pem,key={remote.tls_dir}/key.pem"
    creator = with_env(caller, DOCKER_CONTEXT=None, DOCKER_HOST=engine.docker_host)
    docker(
        creator, "context", "create", "far", "--docker", f"host={remote.tls_url},{client},skip-tls-verify=1"
    )
    (tmp_path / "own/config.json").unlink(missing_ok=True)
    info = checked(run, registry, caller)
    assert info.state is HostState.UP and "not verified" in info.warnings[0]
    docker(caller, "ps")

    [meta] = tmp_path.glob("own/contexts/meta/*/meta.json")
    meta.write_text(meta.read_text().replace(',"SkipTLSVerify":true', "").replace('"Metadata":{},', ""))
    assert "is not trusted" in checked(run, registry, caller).problem
    assert "certificate" in docker(caller, "ps", check=False).stderr

    meta.write_text("[")
    assert f"{meta} can't be read" in checked(run, registry, caller).problem


def test_the_sdk_is_asked_again_only_when_a_variable_or_a_file_changes(
    run, registry, caller_env, tmp_path, monkeypatch
):
    asked, ask = [], config._ask_sdk
    monkeypatch.setattr(config, "_ask_sdk", lambda request: asked.append(request) or ask(request))
    shell = with_env(caller_env, DOCKER_HOST=None)

    async def urls(caller):
        return {
            one.url for one in await asyncio.gather(*(registry.docker_config.endpoint(caller) for _ in "abc"))
        }

    run(urls(shell))
    assert (
        run(registry.docker_config.proxies(run(registry.docker_config.endpoint(caller_env)), caller_env))
        == {}
    )
    for name in ("aa", "bb"):
        docker(caller_env, "context", "create", name, "--docker", f"host=unix://{tmp_path}/{name}")
    docker(shell, "context", "use", "aa")
    run(urls(caller_env))
    assert asked == []
    for caller in (shell, with_env(shell, SSH_AUTH_SOCK="another", PATH="/bin")):
        assert (run(urls(caller)), len(asked)) == ({f"unix://{tmp_path}/aa"}, 1)
    docker(caller_env, "context", "update", "aa", "--docker", f"host=unix://{tmp_path}/c")
    assert run(urls(shell)) == {f"unix://{tmp_path}/c"}
    docker(shell, "context", "use", "bb")
    assert run(urls(shell)) == {f"unix://{tmp_path}/bb"}
    assert (run(urls(with_env(shell, DOCKER_CONTEXT="aa"))), len(asked)) == ({f"unix://{tmp_path}/c"}, 4)


@pytest.fixture(scope="module")
def pulls():
    """Yield the URL of a stand-in for an engine, which pulls nothing, and the logins that it was sent."""
    logins = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            if self.command == "POST":
                logins.append(json.loads(base64.urlsafe_b64decode(self.headers["X-Registry-Auth"] or "e30=")))
            self.send_response(200)
            self.send_header("Api-Version", "1.41")
            self.end_headers()
            self.wfile.write(json.dumps({"IndexServerAddress": HUB}).encode() * (self.command == "GET"))

        do_GET = do_HEAD = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        (thread := threading.Thread(target=server.serve_forever)).start()
        yield f"tcp://127.0.0.1:{server.server_port}", logins
        server.shutdown()
        thread.join()


def add_helper(caller_env, name, script):
    """Return a caller who has this credential helper, and no other."""
    (folder := Path(caller_env.cwd, "bin")).mkdir(exist_ok=True)
    (folder / f"docker-credential-{name}").write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
    (folder / f"docker-credential-{name}").chmod(0o755)
    return with_env(caller_env, PATH=folder)


def encoded(user):
    return {"auth": base64.b64encode(f"{user}:pä:ss".encode()).decode()}


@pytest.mark.parametrize(
    ("image", "content", "user"),
    [
        ("tool", {"auths": {HUB: encoded("hub"), REGISTRY: encoded("ann")}}, "hub"),
        ("docker.io/team/tool", {"credHelpers": {HUB: "vault"}}, HUB),
        (IMAGE, {"auths": {HUB: encoded("hub")}}, None),
        (IMAGE, {"auths": {f"https://{REGISTRY}/v2/": encoded("ann")}}, "ann"),
        (IMAGE, {"auths": {REGISTRY: {"auth": "", "username": "ann", "password": "plain"}}}, "ann"),
        (IMAGE, {"auths": {REGISTRY: {**encoded("ann"), "identitytoken": "token"}}}, "ann"),
        (IMAGE, {"auths": {REGISTRY: encoded("stale")}, "credsStore": "empty"}, None),
        (
            IMAGE,
            {"auths": {REGISTRY: encoded("ann")}, "credsStore": "vault", "credHelpers": {REGISTRY: ""}},
            "ann",
        ),
        (IMAGE, {"credsStore": "token"}, None),
        (IMAGE, {}, REGISTRY),
    ],
)
def test_a_pull_has_the_login_that_docker_sends(run, caller_env, pulls, tmp_path, image, content, user):
    for name in ("vault", "secretservice", "osxkeychain"):
        add_helper(
            caller_env, name, """printf '{"Username": "%s", "Secret": "%s"}' "$(cat)" "$AWS_PROFILE" """
        )
    add_helper(caller_env, "token", """echo '{"Username": "<token>", "Secret": "token"}'""")
    caller = add_helper(caller_env, "empty", "echo credentials not found in native keychain; exit 1")
    caller = with_env(caller, DOCKER_HOST=pulls[0], AWS_PROFILE="the caller's")
    configure(tmp_path / ".docker", content)
    docker(caller, "pull", image)
    ours, theirs = run(login_for(image, caller)), pulls[1].pop() or {}
    fields = ("username", "password", "identitytoken")
    assert [*map(ours.get, fields)] == [*map(theirs.get, fields)] and ours.get("username") == user


@pytest.mark.parametrize(
    ("content", "script", "words"),
    [
        (
            {"credsStore": "vault"},
            "echo the vault is sealed >&2; exit 1",
            r"vault failed \(the vault is sealed\)",
        ),
        ({"credsStore": "vault"}, "echo no session; exit 1", "vault failed .*no session"),
        ({"credsStore": "vault"}, "echo hunter2", "vault did not answer with one$"),
        ({"auths": {REGISTRY: {"auth": "%%"}}}, "", "is garbled"),
        ({"auths": [1]}, "", "is not as `docker login` writes it"),
        ("{", "", "config.json can't be read"),
    ],
)
def test_a_login_that_can_not_be_had_says_why(run, caller_env, tmp_path, content, script, words):
    configure(tmp_path / ".docker", content)
    with pytest.raises(LoginFailed, match=words):
        run(login_for(IMAGE, add_helper(caller_env, "vault", script)))


def test_a_helper_that_hangs_is_given_up_on_and_ended(run, caller_env, tmp_path, monkeypatch):
    configure(tmp_path / ".docker", {"credsStore": "vault"})
    caller = add_helper(
        caller_env, "vault", f"echo $$ >{tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; exec sleep 999"
    )
    limits, timeout = [], asyncio.timeout
    monkeypatch.setattr(asyncio, "timeout", lambda seconds: limits.append(timeout(seconds)) or limits[-1])

    async def scenario():
        asking = asyncio.create_task(login_for(IMAGE, caller))
        await asyncio.to_thread(until, (tmp_path / "pid").exists)
        limits[-1].reschedule(0)
        await asking

    with pytest.raises(LoginFailed, match="your credential helper gave no answer in 30 s"):
        run(scenario())
    state = ["ps", "-o", "stat=", "-p", (tmp_path / "pid").read_text().strip()]
    until(lambda: subprocess.run(state, capture_output=True).stdout.strip()[:1] in (b"", b"Z"))
