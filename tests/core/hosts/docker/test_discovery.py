"""The built-in `docker` host is the engine that the caller's own `docker` would reach."""

import os
import shutil
import subprocess

import pytest

from runwatch.core.hosts.docker import discovery
from runwatch.core.hosts.environment import Environment
from runwatch.core.hosts.lookup import OwnerScope, find_target
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.hosts import HostState
from tests.core.hosts.helpers import collect, with_env


def docker(caller_env, *args):
    return subprocess.run(
        ["docker", *args], env=caller_env.env, capture_output=True, check=True, text=True
    ).stdout


def test_it_follows_the_callers_shell_from_one_request_to_the_next(
    run, registry, caller_env, engine, remote, start_container, tmp_path, monkeypatch
):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/the-supervisors-own.sock")
    near, far = start_container(engine), start_container(remote)
    ssh = tmp_path / "bin" / "ssh"  # `ssh` finds its config through the account, whatever HOME says
    ssh.parent.mkdir()
    ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {remote.ssh_config} "$@"\n')
    ssh.chmod(0o755)
    shell = with_env(caller_env, DOCKER_HOST=None, PATH=f"{ssh.parent}:{os.environ['PATH']}")
    registry.environments.add(Environment(shell.env, shell.cwd))
    files = ",".join(f"{name}={remote.tls_dir}/{name}.pem" for name in ("ca", "cert", "key"))
    contexts = {"near": engine.docker_host, "tls": f"{remote.tls_url},{files}", "ssh": remote.ssh_url}
    for name, host in contexts.items():
        docker(caller_env, "context", "create", name, "--docker", f"host={host}")
    docker(shell, "context", "use", "near")

    tls = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": remote.tls_dir}
    for expected, variables in (
        (near, {}),
        (far, {"DOCKER_CONTEXT": "tls"}),
        (near, {"DOCKER_HOST": "", "DOCKER_CONTEXT": ""}),
        (far, {"DOCKER_CONTEXT": "ssh"}),
        (near, {"HOME": tmp_path / "elsewhere", "DOCKER_CONFIG": tmp_path / ".docker"}),
        (far, {"DOCKER_HOST": remote.docker_host}),
        (near, {"DOCKER_HOST": engine.docker_host, "DOCKER_CONTEXT": "tls"}),
        (far, {"DOCKER_HOST": remote.tls_url, **tls}),
        (far, {"DOCKER_HOST": remote.tls_url.removeprefix("tcp://"), **tls}),
    ):
        caller = with_env(shell, **variables)
        (listing,) = run(collect(OwnerScope(registry, caller).listings("docker")))
        assert {near, far} & {target.name for target in listing.targets} == {expected}, (
            variables,
            listing.host,
        )
        assert expected in docker(caller, "ps", "--format", "{{.Names}}"), variables


def test_a_rootless_socket_serves_where_the_systems_does_not(caller_env, tmp_path, monkeypatch):
    system, rootless = tmp_path / "system.sock", tmp_path / "docker.sock"
    monkeypatch.setattr(discovery, "SYSTEM_SOCKET", str(system))
    caller = with_env(caller_env, DOCKER_HOST=None, XDG_RUNTIME_DIR=tmp_path)
    assert discovery.default_socket(caller) == system
    rootless.touch()
    assert discovery.default_socket(caller) == rootless
    system.touch()
    assert discovery.default_socket(caller) == system


def test_with_no_engine_it_is_absent_and_not_down(run, registry, caller_env):
    assert [host.name for host in run(registry.visible(caller_env))] == ["local"]
    assert run(find_target(OwnerScope(registry, caller_env), "scratch", None))[1].target == "local/scratch"
    checked = {info.name: info for info in run(collect(registry.check(None, caller_env)))}
    assert checked["docker"].state is HostState.ABSENT and "none.sock" in checked["docker"].problem
    with pytest.raises(HostUnreachable, match=r"no Docker engine at .*none\.sock"):
        run(find_target(OwnerScope(registry, caller_env), "docker/web", None))


@pytest.mark.parametrize(
    ("config", "variables", "words"),
    [
        ("{broken", {}, "config.json can't be read"),
        ('{"currentContext": 7}', {}, "config.json can't be read"),
        ('\ufeff{"currentContext": "gone"}\r\n', {}, "context 'gone' does not exist"),
        ("", {"DOCKER_CONTEXT": "gone"}, "context 'gone' does not exist"),
        ("", {"DOCKER_HOST": "npipe:////./pipe/docker"}, "in DOCKER_HOST"),
    ],
)
def test_broken_docker_settings_take_no_other_host_down(
    run, registry, caller_env, tmp_path, config, variables, words
):
    (tmp_path / ".docker").mkdir()
    (tmp_path / ".docker/config.json").write_text(config)
    caller = with_env(caller_env, **{"DOCKER_HOST": None, **variables})
    hosts = {
        listing.host.name: listing.host
        for listing in run(collect(OwnerScope(registry, caller).listings(None)))
    }
    assert (hosts["local"].state, hosts["docker"].state) == (HostState.UP, HostState.DOWN)
    assert words in hosts["docker"].problem
