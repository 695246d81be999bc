"""Finding an engine on a Mac, with a Mac's folders laid out here and a real engine behind the socket."""

import shutil
import socket
import subprocess

import pytest

from runwatch.core.hosts.docker import discovery
from runwatch.core.model.hosts import HostState
from tests.core.hosts.helpers import collect, with_env
from tests.programs import require

COLIMA = ".colima/default/docker.sock"
PODMAN = "T/podman/podman-machine-default-api.sock"


@pytest.fixture
def mac(caller_env, tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "on_macos", lambda: True)
    monkeypatch.setattr(discovery, "SYSTEM_SOCKET", str(tmp_path / "system.sock"))
    (tmp_path / "bin").mkdir()
    return with_env(caller_env, DOCKER_HOST=None, PATH=tmp_path / "bin", TMPDIR=f"{tmp_path}/T/")


@pytest.fixture
def check(run, registry):
    return lambda caller: run(collect(registry.check("docker", caller)))[0]


def serve(path, lab):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(lab.socket)


def leave_behind(path, monkeypatch):
    path.parent.mkdir(parents=True)
    monkeypatch.chdir(path.parent)  # the whole path may be too long for a socket
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(path.name)


@pytest.mark.parametrize(
    ("path", "variables"),
    [
        (COLIMA, {}),
        (".config/colima/default/docker.sock", {}),
        ("vm/default/docker.sock", {"COLIMA_HOME": "vm"}),
        (PODMAN, {}),
        ("T/podman/work-api.sock", {}),
        (".local/share/containers/podman/machine/podman.sock", {}),
        (".local/share/containers/podman/machine/qemu/podman.sock", {}),
        (".docker/run/docker.sock", {}),
    ],
)
def test_a_socket_is_found_with_no_context(check, mac, engine, tmp_path, path, variables):
    serve(tmp_path / path, engine)
    info = check(with_env(mac, **variables))
    assert (info.state, info.url) == (HostState.UP, f"unix://{tmp_path / path}")


def test_a_running_engine_comes_before_a_stopped_one_and_a_context_before_both(
    check, mac, engine, tmp_path, monkeypatch
):
    leave_behind(tmp_path / COLIMA, monkeypatch)
    assert "Colima is not running" in check(mac).problem
    serve(tmp_path / PODMAN, engine)
    assert check(mac).url == f"unix://{tmp_path / PODMAN}"

    def docker(*args):
        return subprocess.run([require("docker"), *args], env=mac.env, capture_output=True, text=True)

    docker("context", "create", "colima-work", "--docker", f"host=unix://{tmp_path}/.colima/work/docker.sock")
    docker("context", "use", "colima-work")
    assert check(mac).problem.endswith("start it with `colima start work`")
    assert ".colima/work/docker.sock" in docker("ps").stderr


@pytest.mark.parametrize(
    ("programs", "link", "advice"),
    [
        (["docker", "podman"], None, "start it with `podman machine start`"),
        (["docker", "colima"], None, "start it with `colima start`"),
        (["docker"], ".docker/run/docker.sock", "start it with `open -a Docker`"),
        ([], ".local/share/containers/podman/machine/podman.sock", "start it with `podman machine start`"),
        ([], None, "start Docker Desktop, or run `colima start` or `podman machine start`"),
    ],
)
def test_the_advice_is_for_the_engine_that_is_installed(check, mac, tmp_path, programs, link, advice):
    for name in programs:
        (tmp_path / "bin" / name).symlink_to(shutil.which("true"))
    if link:
        (tmp_path / "system.sock").symlink_to(tmp_path / link)
    info = check(mac)
    assert info.state is HostState.ABSENT and info.problem.endswith(advice)
