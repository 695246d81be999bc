import asyncio
import os
import re
import shutil
import socket
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from runwatch.core.hosts.base import ProgramNotFound, StartFailed
from runwatch.core.hosts.docker import api
from runwatch.core.hosts.docker.link import FrameDecoder, SocketLink
from runwatch.core.hosts.output_buffer import OutputBuffer
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.hosts import Endpoint, TargetState
from runwatch.core.model.output import Stream
from tests.core.hosts.helpers import execute, finish, over_ssh, over_tls
from tests.core.hosts.relay import Relay, reply
from tests.lab import credentials, images
from tests.lab.lab import free_port


@pytest.fixture
def host(registry, engine):
    return registry.at("box", Endpoint(url=engine.docker_host))


@pytest.fixture(scope="module")
def container(engine):
    name = engine.container()
    yield name
    engine.remove(name)


@pytest.fixture
def through(run, registry):
    """Runs scenario(host) on an engine behind a relay."""

    async def serve(relay, scenario):
        async with relay.listening() as url:
            return await scenario(registry.at("box", Endpoint(url=url, tls=False)))

    return lambda relay, scenario: run(serve(relay, scenario))


@pytest.mark.parametrize(
    ("image", "shell"), [(images.BUSYBOX, b"busybox"), (images.GNU, b"dash"), (images.BASH, b"bash")]
)
def test_each_image_has_the_shell_that_it_is_for(run, host, engine, start_container, image, shell):
    name = start_container(engine, image)
    result = run(execute(host, name, "sh", "-c", "setsid readlink /proc/$$/exe; :", user="nobody"))
    assert result.stdout == b"/bin/%s\n" % shell


def test_an_image_with_no_shell_runs_its_own_programs(run, host, engine, start_container):
    name = start_container(engine, images.NOSHELL)
    assert run(execute(host, name, "seq", "2")) == (b"1\n2\n", b"", 0)
    with pytest.raises(ProgramNotFound):
        run(execute(host, name, "sh", "-s"))


def test_each_state_of_a_container_is_seen_and_explains_a_failure_to_start(
    run, host, engine, start_container
):
    name = start_container(engine)
    first = run(host.inspect(name))
    engine.docker("restart", name)
    assert run(host.inspect(name)).incarnation != first.incarnation
    for order, state, code, words in (
        ("pause", TargetState.PAUSED, None, "is paused"),
        ("kill", TargetState.STOPPED, 137, "is stopped"),
    ):
        engine.docker(order, name)
        if code:
            engine.docker("wait", name)
        inspection = run(host.inspect(name))
        assert (inspection.state, inspection.exit_code) == (state, code)
        assert [target.state for target in run(host.targets()) if target.name == name] == [state]
        with pytest.raises(StartFailed, match=words):
            run(execute(host, name, "true"))
    engine.remove(name)
    assert run(host.inspect(name)) is None
    with pytest.raises(StartFailed, match="no longer exists"):
        run(execute(host, name, "true"))


def test_a_process_whose_container_is_removed_never_reads_as_a_success(run, host, engine, start_container):
    name = start_container(engine)
    process = run(host.spawn(name, ["sh", "-c", "echo up; sleep 60"]))
    assert run(process.read())[1] == b"up\n"
    engine.remove(name)
    assert run(finish(process)).code in (None, 137)


def test_input_that_comes_after_the_engine_hung_up_costs_no_output(run):
    async def scenario():
        ours, engines = socket.socketpair()
        _, link = await asyncio.get_running_loop().create_connection(lambda: SocketLink("box"), sock=ours)
        with engines:
            engines.sendall(b"last words")
        with suppress(HostUnreachable):
            await link.send(b"late")
        return await link.read()

    assert run(scenario()) == b"last words"


def test_an_exit_code_that_the_engine_does_not_report_is_unknown(through, engine, container):
    relay = Relay(engine, on_response=lambda data: data.replace(b'"ExitCode":0,', b'"ExitCodX":0,'))
    assert through(relay, lambda host: execute(host, container, "true")).code is None


def test_containers_that_vanish_while_the_list_is_read_are_left_out(run, host, engine, start_container):
    stays, *goers = (start_container(engine) for _ in range(3))

    async def scenario():
        removal = asyncio.create_task(asyncio.to_thread(engine.remove, *goers))
        while not removal.done():
            assert stays in [target.name for target in await host.targets()]
        return {target.name for target in await host.targets()}

    assert not run(scenario()) & set(goers)


def test_a_container_that_has_lost_its_name_is_left_out(through, engine):
    listed = [{"Id": "a", "Names": None}, {"Id": "b", "Names": ["/other/alias", "/web"], "Labels": None}]
    relay = Relay(engine, lambda data: reply(200, listed) if b"/containers/json" in data else data)
    assert [target.target for target in through(relay, lambda host: host.targets())] == ["box/web"]


def test_old_and_new_engines_work_and_so_does_an_upgrade_between_two_requests(through, engine, container):
    real = engine.docker("version", "--format", "{{.Server.APIVersion}}").encode()
    takes = [12, 41]

    def on_request(data):
        if data.startswith(b"GET /_ping"):
            return reply(200, "OK", f"Api-Version: 1.{takes[1]}\r\n")
        if (asked := re.match(rb"\w+ /v1\.(\d+)/", data)) and not takes[0] <= int(asked[1]) <= takes[1]:
            return reply(400, {"message": f"client version 1.{int(asked[1])} is not supported"})
        return re.sub(rb"^(\w+) /v1\.\d+/", rb"\1 /v%s/" % real, data)

    async def scenario(host):
        for takes[:] in ([12, 41], [44, 52], [12, 41]):
            assert await execute(host, container, "echo", "hi") == (b"hi\n", b"", 0)
            assert container in [target.name for target in await host.targets()]

    through(Relay(engine, on_request), scenario)


def test_finding_a_container_is_one_request_on_a_link_that_is_kept(through, engine, container):
    requests = []
    relay = Relay(engine, lambda data: requests.append(data) or data)

    async def scenario(host):
        await host.check()
        requests.clear()
        return await host.find(container)

    assert through(relay, scenario).name == container
    assert (len(requests), relay.connections) == (1, 1)


def test_a_silent_tcp_link_fails_its_processes_and_everyone_in_the_queue(
    through, engine, container, monkeypatch
):
    monkeypatch.setattr(api, "HEARTBEAT_SECONDS", 0.05)
    relay = Relay(engine)

    async def scenario(host):
        process = await host.spawn(container, ["cat"])
        relay.flowing.clear()
        with monkeypatch.context() as hurried:
            hurried.setattr(api, "HEARTBEAT_ANSWER_SECONDS", 0.2)
            hurried.setattr(api, "ANSWER_SECONDS", 0.2)
            with pytest.raises(HostUnreachable, match="no answer"):
                await process.read()
            errors = await asyncio.gather(*(host.targets() for _ in range(200)), return_exceptions=True)
        assert {type(error) for error in errors} == {HostUnreachable}
        assert relay.connections < 40
        relay.flowing.set()
        assert await host.find(container)

    through(relay, scenario)


def test_a_request_waits_longer_for_an_engine_that_answers_others_but_not_for_ever(
    through, engine, container, monkeypatch
):
    monkeypatch.setattr(api, "ANSWER_SECONDS", 2)
    monkeypatch.setattr(api, "BUSY_SECONDS", 4)

    async def scenario(host):
        stuck = asyncio.create_task(host.find(container))
        while not (await asyncio.wait([stuck], timeout=0.1))[0]:
            await host.ping()
        await stuck

    relay = Relay(engine, lambda data: b"" if container.encode() in data else data)
    with pytest.raises(HostUnreachable, match="no answer in 4 s"):
        through(relay, scenario)


def test_every_way_in_works_again_after_the_engine_restarts(run, registry, remote, start_container):
    endpoints = Endpoint(url=remote.docker_host), over_tls(remote), over_ssh(remote)
    hosts = [registry.at("box", one) for one in (*endpoints, over_ssh(remote, "DisableForwarding yes"))]
    for host in hosts:
        run(host.check())
    remote.stop_engine()
    try:
        for host in hosts[0], hosts[2], hosts[3]:
            with pytest.raises(HostUnreachable, match=r"docker\.sock"):
                run(host.check())
    finally:
        remote.start_engine()
    name = start_container(remote)
    assert [run(execute(host, name, "echo", "up")).stdout for host in hosts] == [b"up\n"] * 4


def test_each_failure_to_connect_names_its_cause(run, registry, remote, tmp_path, monkeypatch):
    def problem(endpoint):
        with pytest.raises(HostFailed) as failure:
            run(registry.at("box", endpoint).check())
        assert "\n" not in failure.value.message and "; " in failure.value.message
        return failure.value.message

    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(f"{tmp_path}/s")
    assert "is not running" in problem(Endpoint(url=f"unix://{tmp_path}/s"))
    assert "no Docker engine" in problem(Endpoint(url=f"unix://{tmp_path}/{'x' * 120}/s"))
    assert "refused the connection" in problem(Endpoint(url=f"tcp://127.0.0.1:{free_port()}"))
    not_docker = f"tcp://127.0.0.1:{remote.ssh_port}"
    assert "does not answer as a Docker engine" in problem(Endpoint(url=not_docker, tls=False))
    assert "serves TLS" in problem(Endpoint(url=not_docker))
    assert "HTTPS server" in problem(Endpoint(url=remote.tls_url, tls=False))

    strangers = credentials.certificates(tmp_path / "tls")
    endpoint = Endpoint(url=remote.tls_url, tls_dir=str(strangers))
    assert "is not trusted" in problem(endpoint)
    shutil.copy(remote.tls_dir / "ca.pem", strangers)
    assert "check cert.pem and key.pem" in problem(endpoint)
    (strangers / "key.pem").write_text("nonsense")
    assert "can't be used" in problem(endpoint)
    assert "is not trusted" in problem(
        replace(over_tls(remote), url=remote.tls_url.replace("127.0.0.1", "localhost"))
    )

    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "'engine.invalid' does not resolve" in problem(Endpoint(url="tcp://engine.invalid:2376"))


def test_a_socket_that_the_user_may_not_open_says_how_to_get_access(run, registry, remote):
    host = registry.at("docker", Endpoint(url=remote.docker_host))
    os.seteuid(65534)  # a lab takes root, so there is a way back
    try:
        assert host.absence() is None
        with pytest.raises(HostUnreachable, match=r"permission denied on .*docker\.sock; join the group"):
            run(host.check())
    finally:
        os.seteuid(0)


def test_an_unverified_certificate_works_only_when_asked_for_and_is_warned_about(
    run, registry, remote, tmp_path
):
    for name in ("cert.pem", "key.pem"):
        shutil.copy(remote.tls_dir / name, tmp_path)
    info = run(
        registry.at("box", Endpoint(url=remote.tls_url, tls_dir=str(tmp_path), tls_verify=False)).check()
    )
    assert "not verified" in info.warnings[0]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.binary(max_size=40))), st.integers(1, 30))
def test_frames_are_read_the_same_however_they_are_cut(frames, size):
    data = b"".join(bytes([kind, 0, 0, 0]) + len(body).to_bytes(4) + body for kind, body in frames)

    async def read():
        output, pieces = OutputBuffer(lambda paused: None), []
        parser = FrameDecoder(output)
        for start in range(0, len(data), size):
            parser.feed(data[start : start + size])
        parser.end(None)
        while piece := await output.take():
            pieces += [(piece[0], byte) for byte in piece[1]]
        return pieces

    streams = {1: Stream.STDOUT, 2: Stream.STDERR}
    assert asyncio.run(read()) == [(streams[kind], byte) for kind, body in frames for byte in body]
