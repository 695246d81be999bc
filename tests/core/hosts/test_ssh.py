import asyncio
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from runwatch.core.hosts.base import HostKeyRefused
from runwatch.core.hosts.ssh import connection
from runwatch.core.model.errors import HostFailed, HostUnreachable, NeedsSignIn, UnknownHostKey
from runwatch.core.model.hosts import Endpoint, HostState
from tests.core.hosts.helpers import collect, eventually, execute, finish, over_ssh, with_env
from tests.lab.credentials import ssh_key
from tests.lab.lab import free_port
from tests.programs import require
from tests.waiting import until

NO_FORWARDING = "DisableForwarding yes"


@pytest.fixture(scope="module")
def container(remote):
    yield (name := remote.container())
    remote.remove(name)


@pytest.fixture
def known(remote, tmp_path):
    return Path(shutil.copy(remote.known_hosts, tmp_path / "known hosts"))


@pytest.fixture
def configured(remote, tmp_path, known):
    """An endpoint whose config has these lines, and then what it takes to reach the lab."""

    def endpoint(*lines, url="ssh://Box", identity=remote.identity):
        rest = ["Host *", "HostName 127.0.0.1", f"Port {remote.ssh_port}", "User root"]
        rest += [f"IdentityFile {identity}", f'UserKnownHostsFile "{known}"', "GlobalKnownHostsFile none"]
        (tmp_path / "ssh_config").write_text("\n".join([*lines, *rest]) + "\n")
        return Endpoint(url=url, ssh_config=str(tmp_path / "ssh_config"))

    return endpoint


@pytest.fixture
def check(run, registry):
    def check(endpoint):
        host = registry.at("box", endpoint)
        try:
            return run(host.check()).state
        finally:
            run(host.close())

    return check


@pytest.fixture
def agent(remote, tmp_path, ambient):
    """A caller whose agent holds the lab's key."""
    caller = with_env(ambient, SSH_AUTH_SOCK=tmp_path / "agent")
    require("ssh-agent", "ssh-add")
    with subprocess.Popen(
        ["ssh-agent", "-D", "-a", tmp_path / "agent"], stdout=subprocess.DEVNULL
    ) as process:
        try:
            until(lambda: subprocess.run(["ssh-add", "-q", remote.identity], env=caller.env).returncode == 0)
            yield caller
        finally:
            process.terminate()


def test_an_alias_an_include_and_the_parts_of_the_url_all_count(check, configured, remote, tmp_path):
    (tmp_path / "more").write_text(f"Host Box\n Port {remote.ssh_port}\n")
    assert check(configured(f"Include {tmp_path}/more", "Port 1")) is HostState.UP
    url = f"ssh://root@Box:{remote.ssh_port}{remote.folder}/docker.sock"
    assert check(configured("Port 1", "User nobody", url=url)) is HostState.UP


def test_two_jump_hosts_are_passed_in_order_and_let_go_of(run, registry, configured, remote, known):
    second = remote.sshd(f"PermitOpen 127.0.0.1:{remote.ssh_port}")
    first = remote.sshd(f"PermitOpen 127.0.0.1:{second.port}")
    shutil.copy(remote.known_hosts, known)
    remote.cut()
    endpoint = configured(
        "Host Box", f"ProxyJump one,root@two:{second.port}", "Host one", f"Port {first.port}"
    )
    host = registry.at("box", endpoint)
    assert run(host.check()).state is HostState.UP
    assert remote.ssh_connections() == 3
    run(host.close())
    until(lambda: remote.ssh_connections() == 0)


def test_a_proxy_command_carries_the_link_or_says_why_not(check, configured, remote):
    assert check(configured(f"ProxyCommand ssh -F {remote.ssh_config} -W %h:%p lab")) is HostState.UP
    with pytest.raises(HostUnreachable, match="ProxyCommand of Box failed: token for Box expired"):
        check(configured("ProxyCommand echo token for %n expired >&2"))


def test_a_key_that_only_the_agent_holds_needs_a_caller_with_that_agent(
    run, registry, configured, ambient, agent, tmp_path
):
    endpoint = configured(identity=tmp_path / "none")
    with pytest.raises(NeedsSignIn, match="no key to offer"):
        run(registry.add("box", endpoint, ambient))
    run(registry.add("box", endpoint, agent))
    gone = with_env(ambient, SSH_AUTH_SOCK=tmp_path / "gone")
    states = [run(collect(registry.check("box", caller)))[0].state for caller in (gone, agent)]
    assert states == [HostState.NEEDS_SIGN_IN, HostState.UP]


def test_identities_only_keeps_the_agent_to_the_key_that_is_named(
    check, configured, registry, remote, agent, tmp_path
):
    registry.offer(agent)
    with pytest.raises(NeedsSignIn, match="accepts none of your keys"):
        check(configured("IdentitiesOnly yes", identity=ssh_key(tmp_path / "other")))
    public = shutil.copy(f"{remote.identity}.pub", tmp_path)
    assert check(configured("IdentitiesOnly yes", identity=public)) is HostState.UP


def test_a_key_with_a_passphrase_asks_for_the_agent_and_works_through_it(
    check, configured, registry, remote, agent, tmp_path
):
    locked = shutil.copy(remote.identity, tmp_path / "locked")
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "secret", "-f", locked], check=True, capture_output=True)
    endpoint = configured("IdentitiesOnly yes", identity=locked)
    with pytest.raises(NeedsSignIn, match=f"ssh-add {locked}"):
        check(endpoint)
    assert check(replace(endpoint, identity=str(remote.identity))) is HostState.UP
    registry.offer(agent)
    assert check(endpoint) is HostState.UP


def test_hashed_known_hosts_work_among_lines_that_are_broken(check, configured, known):
    subprocess.run(["ssh-keygen", "-H", "-f", known], check=True, capture_output=True)
    assert "127.0.0.1" not in known.read_text()
    known.write_text("nonsense\n|1|bad ssh-ed25519 AAAA\n@what x y z\n" + known.read_text())
    assert check(configured()) is HostState.UP


@pytest.mark.parametrize("option", ["HashKnownHosts no", "HashKnownHosts yes", "HostKeyAlias other"])
def test_an_unknown_host_key_gives_its_fingerprint_and_the_line_that_trusts_it(
    check, configured, known, remote, option
):
    known.write_text("")
    endpoint = configured(option)
    with pytest.raises(UnknownHostKey) as failure:
        check(endpoint)
    details = failure.value.details
    assert details["fingerprint"] in subprocess.check_output(
        ["ssh-keygen", "-lf", remote.host_key], text=True
    )
    assert (details["known_hosts"], known.read_text()) == (str(known), "")
    assert details["line"].startswith("|1|") == (option == "HashKnownHosts yes")
    known.write_text(details["line"] + "\n")
    assert check(endpoint) is HostState.UP
    subprocess.run(["ssh", "-F", endpoint.ssh_config, "-oBatchMode=yes", "Box", "true"], check=True)


@pytest.mark.parametrize("policy", ["accept-new", "no"])
def test_a_new_host_key_is_saved_where_the_config_says_so(check, configured, known, policy):
    known.write_text("# no newline")
    with pytest.raises(HostFailed, match="forbids asking"):
        check(configured("StrictHostKeyChecking yes"))
    assert check(configured(f"StrictHostKeyChecking {policy}")) is HostState.UP
    assert check(configured("StrictHostKeyChecking yes")) is HostState.UP


@pytest.mark.parametrize(("policy", "kind"), [("ask", "ed25519"), ("no", "ed25519"), ("accept-new", "ecdsa")])
def test_a_changed_host_key_is_refused(check, configured, known, remote, tmp_path, policy, kind):
    ssh_key(tmp_path / "old", kind=kind)
    known.write_text(before := f"[127.0.0.1]:{remote.ssh_port} {(tmp_path / 'old.pub').read_text()}")
    with pytest.raises(HostFailed, match=r"has changed.*ssh-keygen -R") as failure:
        check(configured(f"StrictHostKeyChecking {policy}"))
    assert type(failure.value) is HostKeyRefused and known.read_text() == before


def test_a_revoked_host_key_is_refused(check, configured, known, remote):
    known.write_text(known.read_text() + f"@revoked * {Path(f'{remote.host_key}.pub').read_text()}")
    with pytest.raises(HostFailed, match="revoked"):
        check(configured())


def test_certificates_serve_for_the_host_and_for_the_user(check, configured, known, remote, tmp_path):
    authority, user, host = (ssh_key(tmp_path / name) for name in ("authority", "user", "host"))
    for options in (["-n", "root", f"{user}.pub"], ["-h", "-n", "127.0.0.1", f"{host}.pub"]):
        subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "test", *options], check=True)
    server = remote.sshd(
        f"HostKey {host}", f"HostCertificate {host}-cert.pub", f"TrustedUserCAKeys {authority}.pub"
    )
    known.write_text(f"@cert-authority * {Path(f'{authority}.pub').read_text()}")
    assert check(configured(f"Port {server.port}", identity=user)) is HostState.UP


def test_each_failure_to_connect_names_its_cause(check, configured, remote):
    for endpoint, words in (
        (lambda: configured(f"Port {free_port()}"), "refused the connection"),
        (lambda: configured("Prot 22"), "SSH config can't be read: .*prot"),
        (lambda: configured("Host Box", "ProxyJump a", "Host a", "ProxyJump Box"), "loop"),
        (lambda: configured("Host Box", "ProxyJump a", f"Port {free_port()}"), "jump host can't reach"),
        (lambda: configured(url=f"ssh://Box{remote.folder}/none.sock"), r"no Docker engine at .*none\.sock"),
        (lambda: over_ssh(remote, NO_FORWARDING, "MaxSessions 0"), "runs no commands"),
        (lambda: over_ssh(remote, NO_FORWARDING, "SetEnv PATH=/nowhere"), "no `docker` command"),
    ):
        with pytest.raises(HostFailed, match=words) as failure:
            check(endpoint())
        assert failure.value.message.isprintable()


def test_a_server_that_only_forwards_works_and_so_does_one_that_only_runs_docker(check, remote):
    assert check(over_ssh(remote, "MaxSessions 0")) is HostState.UP
    assert check(over_ssh(remote, NO_FORWARDING, "ForceCommand docker system dial-stdio")) is HostState.UP


@pytest.mark.parametrize("options", [(), (NO_FORWARDING,)])
def test_the_engine_is_the_one_that_docker_reaches_on_the_server(
    run, registry, remote, container, engine, options
):
    setting = f"SetEnv HOME={remote.folder}/home DOCKER_HOST={engine.docker_host}"
    assert run(registry.at("box", over_ssh(remote, *options)).find(container))
    assert not run(registry.at("box", over_ssh(remote, setting, *options)).find(container))


def test_many_that_ask_at_once_share_one_connection(run, registry, remote):
    host = registry.at("box", over_ssh(remote))
    remote.cut()

    async def scenario():
        await asyncio.gather(*(host.targets() for _ in range(50)))

    run(scenario())
    assert remote.ssh_connections() == 1


def test_without_forwarding_more_connections_make_up_for_max_sessions(run, registry, remote, container):
    host = registry.at("box", over_ssh(remote, NO_FORWARDING, "MaxSessions 3"))
    remote.cut()

    async def scenario():
        processes = await asyncio.gather(*(host.spawn(container, ["cat"]) for _ in range(8)))
        assert 3 <= remote.ssh_connections() <= 4
        return [await finish(process, b"x") for process in processes]

    assert run(scenario()) == [(b"x", b"", 0)] * 8
    assert "forwards no socket" in run(host.check()).warnings[0]


@pytest.mark.parametrize("options", [(), (NO_FORWARDING,)])
@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_break_fails_every_process_and_the_next_request_reconnects(
    run, registry, remote, container, monkeypatch, fault, options
):
    monkeypatch.setattr(connection, "KEEPALIVE_SECONDS", 0.4)
    host = registry.at("box", over_ssh(remote, *options))

    async def scenario():
        reader, writer = [await host.spawn(container, ["sleep", "60"]) for _ in range(2)]
        writing = asyncio.create_task(writer.write(bytes(32 << 20)))
        await reader.confirm_started()
        getattr(remote, fault)()
        try:
            for waiting in (reader.read(), writing):
                with pytest.raises(HostUnreachable, match="the link to 'box' broke"):
                    await waiting
        finally:
            remote.cut()
        assert await execute(host, container, "echo", "back") == (b"back\n", b"", 0)

    run(scenario())


def test_a_server_that_is_silent_or_stopped_is_down_until_it_is_back(run, registry, remote, monkeypatch):
    host = registry.at("box", over_ssh(remote))
    try:
        remote.stall()
        with monkeypatch.context() as hurried, pytest.raises(HostUnreachable, match="gave no answer"):
            hurried.setattr(connection, "CONNECT_SECONDS", 0.5)
            run(host.check())
        remote.stop_sshd()
        with pytest.raises(HostUnreachable, match="refused the connection"):
            run(host.check())
    finally:
        remote.start_sshd()
    assert run(eventually(host.check)).state is HostState.UP


def test_a_rootless_engine_on_the_server_serves_where_there_is_no_other(check, remote, engine, tmp_path):
    (tmp_path / "docker.sock").symlink_to(engine.docker_host.removeprefix("unix://"))
    remote.stop_engine()
    try:
        assert check(over_ssh(remote, f"SetEnv HOME={tmp_path} XDG_RUNTIME_DIR={tmp_path}")) is HostState.UP
    finally:
        remote.start_engine()
