"""Finding Podman, and the places where it answers otherwise than Docker."""

import asyncio
import os
import shutil
import socket
from contextlib import aclosing

import pytest

from runwatch.core.hosts.base import ProgramNotFound, StartFailed
from runwatch.core.hosts.docker import discovery
from runwatch.core.hosts.docker.networks import Networks
from runwatch.core.hosts.lookup import OwnerScope
from runwatch.core.model.errors import HostUnreachable, Unsupported
from runwatch.core.model.hosts import Capability, Endpoint, HostState
from tests.core.hosts.helpers import collect, eventually, execute, finish, over_ssh, shell, with_env
from tests.lab import images

NO_FORWARDING = "DisableForwarding yes"


@pytest.fixture
def machine(caller_env, tmp_path, monkeypatch):
    """A caller with Podman installed and no Docker, whose system-wide sockets are in tmp_path."""
    monkeypatch.setattr(discovery, "SYSTEM_SOCKET", str(tmp_path / "system.sock"))
    monkeypatch.setattr(discovery, "ROOTFUL_SOCKET", str(tmp_path / "podman.sock"))
    for folder in ("bin", "runtime/podman"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "bin/podman").symlink_to(shutil.which("true"))
    return with_env(caller_env, DOCKER_HOST=None, PATH=tmp_path / "bin", XDG_RUNTIME_DIR=tmp_path / "runtime")


@pytest.fixture
def host(registry, podman):
    return registry.at("box", Endpoint(url=podman.docker_host))


@pytest.fixture(scope="module")
def name(podman):
    """Of a container that the tests which leave it running share."""
    yield (name := podman.container())
    podman.remove(name)


def as_user(monkeypatch, uid):
    monkeypatch.setattr(discovery.os, "geteuid", lambda: uid)


def test_with_no_docker_the_built_in_host_is_podman(run, registry, machine, podman, name, tmp_path):
    (tmp_path / "podman.sock").symlink_to(podman.socket)
    (listing,) = run(collect(OwnerScope(registry, machine).listings("docker")))
    assert f"docker/{name}" in [target.target for target in listing.targets]
    (info,) = run(collect(registry.check("docker", machine)))
    assert info.version.startswith("Podman ") and not info.warnings


def test_docker_comes_first_and_then_the_users_own_podman(machine, tmp_path, monkeypatch):
    as_user(monkeypatch, 1000)
    for name in ("podman.sock", "runtime/podman/podman.sock", "runtime/docker.sock", "system.sock"):
        (tmp_path / name).touch()
        assert discovery.default_socket(machine) == tmp_path / name


@pytest.mark.parametrize(("uid", "command"), [(0, "sudo systemctl"), (1000, "systemctl --user")])
def test_a_service_that_is_off_says_how_to_start_it(run, registry, machine, monkeypatch, uid, command):
    as_user(monkeypatch, uid)
    (info,) = run(collect(registry.check("docker", machine)))
    assert info.state is HostState.ABSENT and f"`{command} enable --now podman.socket`" in info.problem
    with socket.socket(socket.AF_UNIX) as left_behind:
        left_behind.bind(info.url.removeprefix("unix://"))
    (info,) = run(collect(registry.check("docker", machine)))
    assert info.state is HostState.DOWN and f"`{command} enable --now podman.socket`" in info.problem


def test_where_docker_is_installed_too_it_is_the_one_that_is_missed(run, registry, machine, tmp_path):
    (tmp_path / "bin/docker").symlink_to(shutil.which("true"))
    (info,) = run(collect(registry.check("docker", machine)))
    assert info.state is HostState.ABSENT and "start Docker" in info.problem


@pytest.mark.parametrize("options", [(), (NO_FORWARDING,)])
@pytest.mark.parametrize(
    ("fixture", "command"), [("podman", "sudo systemctl"), ("rootless_podman", "systemctl --user")]
)
@pytest.mark.slow
def test_over_ssh_it_is_found_and_missed_and_found_again(
    run, registry, request, start_container, fixture, command, options
):
    lab = request.getfixturevalue(fixture)
    host, name = registry.at("box", over_ssh(lab, *options)), start_container(lab)
    assert run(execute(host, name, "echo", "hi")) == (b"hi\n", b"", 0)
    assert any("forwards no socket" in warning for warning in host.describe().warnings) == bool(options)
    advice = f"`{command} enable --now podman.socket`"
    lab.stop_engine()
    try:
        lab.socket.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as left_behind:
            left_behind.bind(str(lab.socket))
        lab.socket.chmod(0o666)
        with pytest.raises(HostUnreachable, match=f"connection refused.*{advice}"):
            run(host.check())
        lab.socket.unlink()
        lab.cut()
        with pytest.raises(HostUnreachable, match=f"service is not running .* on 'box'.*{advice}"):
            run(registry.at("box", over_ssh(lab, *options, url=f"ssh://{lab.user}@lab")).check())
    finally:
        lab.start_engine()
    assert run(execute(host, name, "echo", "hi")) == (b"hi\n", b"", 0)


def test_another_users_socket_is_denied_and_not_missing(run, registry, rootless_podman):
    (folder := rootless_podman.folder / "roots").mkdir(mode=0o700, exist_ok=True)
    host = registry.at("box", over_ssh(rootless_podman, url=f"ssh://lab{folder}/podman.sock"))
    with pytest.raises(HostUnreachable, match=r"permission denied .* sign in as that user"):
        run(host.check())


def test_a_run_goes_on_while_the_service_is_restarted(open_site, podman):
    site = open_site(podman)
    run = site.start_ready("echo ready; until [ -e /go ]; do sleep 0.05; done; seq 3; exit 4")
    podman.restart_engine()
    site.look(": >/go")
    result = site.result(run)
    assert (result.ending, result.stdout) == (("failed", 4), b"ready\n1\n2\n3\n")


def test_a_file_is_read_from_outside_whatever_its_name(run, host, name):
    path = "/??????"  # Podman describes it in the URL-safe kind of base64, with underscores
    run(execute(host, name, "touch", path))
    assert run(host.archive(name, path, running=True)).path == path


def test_a_program_that_sounds_like_podman_is_still_itself(run, host, name):
    words = "Error: read unixpacket @->/proc/self/fd/9/attach: read: connection reset by peer"
    result = run(shell(host, name, f"echo '{words}'; sleep 0.2; echo more; echo 'Error: no' >&2; exit 127"))
    assert result == (f"{words}\nmore\n".encode(), b"Error: no\n", 127)


def test_output_that_podman_breaks_off_never_passes_for_whole(run, host, name):
    async def attempt():
        process = await host.spawn(name, ["seq", "3"])
        flood = asyncio.create_task(process.write(bytes(5 << 20)))
        try:
            return await finish(process, None)
        except HostUnreachable as error:
            return error.message.partition(",")[0]
        finally:
            await asyncio.gather(flood, return_exceptions=True)

    assert {run(attempt()) for _ in range(10)} <= {(b"1\n2\n3\n", b"", 0), "Podman broke off the output"}


def test_a_program_that_ends_on_its_last_line_keeps_its_output(run, host, name):
    text = "stty -echo; echo ready; read -r line; echo $line"

    async def attempt():
        process = await host.spawn(name, ["sh", "-c", text], terminal=(24, 80))
        await process.read()
        return await finish(process, b"last\n")

    for _ in range(5):
        assert run(attempt()).stdout.endswith(b"last\r\n")


def test_the_networks_of_workspaces_are_kept_apart(run, host, podman):
    async def reaches(client, server):
        address = podman.docker(
            "inspect", "-f", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", server
        )
        return (await execute(host, client, "nc", "-w", "1", address, "80")).stdout == b"hi\n"

    async def scenario():
        networks, serve = Networks(host._api), ["nc", "-ll", "-p", "80", "-e", "echo", "hi"]
        async with networks.held("red"), networks.held("blue"):
            names = [
                podman.container(images.BUSYBOX, "--network", network, command=serve)
                for network in ("red", "red", "blue")
            ]
        try:
            await eventually(lambda: reaches(names[1], names[0]))
            assert not await reaches(names[2], names[0])
        finally:
            podman.remove(*names)

    run(scenario())


def test_letting_go_of_a_flood_ends_its_stdin(run, host, name):
    async def scenario():
        process = await host.spawn(name, ["sh", "-c", "cat /dev/zero & read -r _; kill $!; : >/ended"])
        await process.read()
        process.close()
        await shell(host, name, "until [ -e /ended ]; do sleep 0.05; done")

    run(scenario())


def test_the_detach_keys_pass_through_a_pipe(run, host, name):
    async def scenario():
        process = await host.spawn(name, ["cat"])
        for key in (b"\x10", b"\x11", b"\0"):
            await process.write(key)
            assert (await process.read())[1] == key
        assert (await finish(process)).code == 0

    run(scenario())


def test_a_target_that_cannot_run_anything_says_why(run, host, podman, start_container):
    name = start_container(podman)
    with pytest.raises(ProgramNotFound):
        run(execute(host, name, "no-such-program"))
    podman.docker("pause", name)
    with pytest.raises(StartFailed, match="is paused"):
        run(execute(host, name, "true"))
    podman.docker("unpause", name)
    podman.docker("kill", name)
    podman.docker("wait", name)
    with pytest.raises(StartFailed, match="is stopped"):
        run(execute(host, name, "true"))
    assert run(host.sample(name)) is None


def test_lines_of_one_second_can_each_be_resumed_from(run, host, podman, start_container):
    name = start_container(podman, command=["seq", "300"])
    podman.docker("wait", name)

    def read(**options):
        return [piece for batch in run(collect(host.output(name, **options))) for piece in batch]

    whole = read(lines=None)
    assert [piece.data for piece in whole] == [b"%d\n" % number for number in range(1, 301)]
    assert read(lines=7) == whole[-7:] and read(lines=0) == [] and read(lines=2**31 - 1) == whole
    assert read(lines=None, since_ns=whole[200].time_ns) == whole[200:]


def test_a_long_line_counts_as_one_and_comes_in_order(run, host, podman, start_container):
    text = "echo first; echo second; seq 9000 | tr -d '\\n'; echo; echo last"
    name = start_container(podman, command=["sh", "-c", text])
    podman.docker("wait", name)
    printed = b"".join(piece.data for batch in run(collect(host.output(name, lines=3))) for piece in batch)
    assert printed.decode() == f"second\n{''.join(map(str, range(1, 9001)))}\nlast\n"


def test_a_log_that_is_not_kept_names_its_driver(run, host, podman, start_container):
    name = start_container(podman, images.BUSYBOX, "--log-driver", "none")

    async def first_batch(lines):
        async with aclosing(host.output(name, lines=lines, follow=True)) as batches:
            await anext(batches)

    for lines in (5, None):
        with pytest.raises(Unsupported, match=r"'none'.*--log-driver k8s-file"):
            run(first_batch(lines))


def test_cpu_is_measured_against_the_clock(run, host, podman, start_container):
    name = start_container(podman)
    first = run(host.sample(name))
    run(asyncio.sleep(0.3))
    second = run(host.sample(name))
    assert second.clock_ns - first.clock_ns >= 0.3e9 > second.cpu_ns - first.cpu_ns


def test_limits_and_usage_are_offered_only_where_they_hold(run, registry, rootless_podman, start_container):
    host = registry.at("box", Endpoint(url=rootless_podman.docker_host))
    info = run(host.check())
    holds = os.path.exists("/sys/fs/cgroup/cgroup.controllers")  # noqa: PTH110
    assert (Capability.LIMITS in info.capabilities, Capability.USAGE in info.capabilities) == (holds, holds)
    assert any("cgroups v2" in warning for warning in info.warnings) != holds
    assert bool(run(host.sample(start_container(rootless_podman)))) == holds
