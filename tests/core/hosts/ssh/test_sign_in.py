"""Ways into an SSH server, on both routes, with the real `ssh` on the same files as the judge."""

import asyncio
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from runwatch.core.hosts.base import HostKeyRefused
from runwatch.core.hosts.docker import api
from runwatch.core.hosts.environment import Environment
from runwatch.core.hosts.ssh import asyncssh_connection, masters
from runwatch.core.model.errors import HostFailed, HostUnreachable, NeedsSignIn, UnknownHostKey
from runwatch.core.model.hosts import Endpoint, HostState
from tests.core.hosts.helpers import eventually, execute, finish, over_ssh
from tests.lab.credentials import ssh_key
from tests.lab.lab import free_port
from tests.programs import require
from tests.sites import ASYNCSSH, OPENSSH, ROUTES, TAKES_OPENSSH
from tests.waiting import until

pytestmark = pytest.mark.one_of("route")
both_routes = pytest.mark.parametrize("route", ROUTES)

REFUSED = {ASYNCSSH: "refused the connection", OPENSSH: "Connection refused"}
NO_FORWARDING = "DisableForwarding yes"


@pytest.fixture(scope="module")
def container(remote):
    yield (name := remote.container())
    remote.remove(name)


@pytest.fixture
def known(remote, tmp_path):
    return Path(shutil.copy(remote.known_hosts, tmp_path / "known hosts"))


@pytest.fixture
def route():
    return ASYNCSSH


@pytest.fixture
def configured(remote, tmp_path, known, route):
    """An endpoint whose config has these lines, and then what it takes to reach the lab."""

    def endpoint(*lines, url="ssh://Box", identity=remote.identity):
        rest = ["Host *", "HostName 127.0.0.1", f"Port {remote.ssh_port}", "User root"]
        rest += [f"IdentityFile {identity}", f'UserKnownHostsFile "{known}"', "GlobalKnownHostsFile none"]
        rest += [TAKES_OPENSSH] * (route == OPENSSH)
        (tmp_path / "ssh_config").write_text("\n".join([*lines, *rest]) + "\n")
        return Endpoint(url=url, ssh_config=str(tmp_path / "ssh_config"))

    return endpoint


@pytest.fixture
def caller(registry, caller_env):
    """caller(NAME=VALUE, ...) is a command of the owner's with these variables. It returns them all."""

    def call(**variables):
        environment = Environment(
            caller_env.env | {name: str(value) for name, value in variables.items()}, caller_env.cwd
        )
        registry.environments.add(environment)
        return environment.variables

    return call


@pytest.fixture
def masters_of(monkeypatch):
    """The list of those that have been started."""
    started, start = [], masters.Masters.start

    async def noted(self, *arguments):
        started.append(await start(self, *arguments))
        return started[-1]

    monkeypatch.setattr(masters.Masters, "start", noted)
    return started


@pytest.fixture
def check(run, registry, tmp_path):
    """Contact an endpoint afresh, and make sure that `ssh` fares the same, unless `judged` is false."""

    def check(endpoint, *, judged=True):
        host, variables = registry.at("box", endpoint), registry.environments.candidates(None)[0].variables
        identity = ["-i", endpoint.identity] if endpoint.identity else []
        argv = ["ssh", "-F", endpoint.ssh_config, "-oBatchMode=yes", *identity, endpoint.url, "true"]

        def ssh_gets_in():
            return subprocess.run(argv, env=variables, cwd=tmp_path, capture_output=True).returncode == 0

        host.forget_refusals()
        try:
            state = run(host.check()).state
        except HostFailed:
            assert not (judged and ssh_gets_in())
            raise
        finally:
            run(host.close())
        assert not judged or ssh_gets_in()
        return state

    return check


@pytest.fixture
def start_agent(tmp_path, caller_env):
    """start_agent(*ssh_add_arguments, **variables) returns the socket of an agent that holds those keys."""
    require("ssh-agent", "ssh-add")
    socket, started = tmp_path / "agent", []

    def start(*arguments, **variables):
        argv, env = ["ssh-agent", "-D", "-a", socket], caller_env.env | variables
        started.append(subprocess.Popen(argv, stdout=subprocess.DEVNULL, env=env))
        adding = {"env": env | {"SSH_AUTH_SOCK": str(socket)}, "capture_output": True}
        until(lambda: subprocess.run(["ssh-add", *arguments], **adding).returncode == 0)
        return socket

    yield start
    for process in started:
        process.terminate()
        process.wait()


@pytest.fixture
def agent(start_agent, remote):
    return start_agent(remote.identity)


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("SendEnv LANG LC_*\nHashKnownHosts yes\nGSSAPIAuthentication yes", ASYNCSSH),  # as on Debian
        ("ForwardAgent yes\nServerAliveInterval 60\nAddKeysToAgent yes\nIdentitiesOnly yes", ASYNCSSH),
        ("Ciphers aes256-ctr", OPENSSH),
        ("StrictHostKeyChecking no", OPENSSH),
        ("IdentityFile ~/.ssh/%h", OPENSSH),
        ("ControlPath /tmp/%C", OPENSSH),
    ],
)
def test_any_option_outside_a_short_list_means_the_users_own_ssh(check, configured, masters_of, line, wanted):
    assert check(configured(line)) is HostState.UP
    assert bool(masters_of) == (wanted == OPENSSH)


def test_a_master_does_nothing_else_that_the_config_asks_for(
    run, registry, configured, caller, agent, tmp_path
):
    caller(SSH_AUTH_SOCK=agent)
    lines = (
        TAKES_OPENSSH,
        f"LocalForward {tmp_path}/forward 127.0.0.1:1",
        "ForwardAgent yes",
        "RequestTTY force",
    )
    local = ("PermitLocalCommand yes", f"LocalCommand touch {tmp_path}/local", "RemoteCommand exit 9")
    server = registry.at("box", configured(*lines, *local, "SetEnv ONE=1")).for_target("@host")
    script = 'echo "agent: $SSH_AUTH_SOCK"; [ ! -t 1 ]'
    assert run(execute(server, "@host", "sh", "-c", script)) == (b"agent: \n", b"", 0)
    assert not (tmp_path / "forward").exists() and not (tmp_path / "local").exists()


@both_routes
def test_an_alias_an_include_and_the_parts_of_the_url_all_count(check, configured, remote, tmp_path):
    (tmp_path / "more").write_text(f"Host Box\n Port {remote.ssh_port}\n")
    assert check(configured(f"Include {tmp_path}/more", "Port 1")) is HostState.UP
    url = f"ssh://root@Box:{remote.ssh_port}{remote.folder}/docker.sock"
    assert check(configured("Port 1", "User nobody", url=url), judged=False) is HostState.UP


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
        check(configured("ProxyCommand sh -c 'echo token for %n expired >&2; exit 1'"))


def test_a_proxy_command_gets_the_callers_variables_and_folder(check, configured, caller, tmp_path):
    (tmp_path / "proxy").write_text('[ "$AWS_REGION" ] && exec busybox nc "$@"; echo "no region" >&2')
    endpoint = configured("ProxyCommand sh ./proxy %h %p")
    with pytest.raises(HostUnreachable, match="ProxyCommand of Box failed: no region;"):
        check(endpoint)
    caller(AWS_REGION="eu-west-1")
    assert check(endpoint) is HostState.UP


def test_a_proxy_that_waits_for_a_person_is_not_started_again(check, run, registry, configured, tmp_path):
    proxy = f"ProxyCommand sh -c 'echo >>{tmp_path}/starts; echo Open the page >&2; exec sleep 30'"
    host = registry.at("box", configured(proxy, "ConnectTimeout 1"))
    for _ in range(2):
        with pytest.raises(NeedsSignIn, match="waits, saying 'Open the page'"):
            run(host.check())
    assert (tmp_path / "starts").read_text() == "\n"


@pytest.mark.slow
@pytest.mark.parametrize("slow", ["proxy", ASYNCSSH, OPENSSH])
def test_a_slow_proxy_and_a_slow_approval_are_waited_for(
    check, configured, caller, start_agent, remote, tmp_path, slow
):
    lines = ["ProxyCommand sh -c 'sleep 11; exec busybox nc %h %p'"]
    if slow != "proxy":
        (approve := tmp_path / "approve").write_text("#!/bin/sh\nsleep 11")
        approve.chmod(0o755)
        caller(
            SSH_AUTH_SOCK=start_agent(
                "-c", remote.identity, SSH_ASKPASS=str(approve), SSH_ASKPASS_REQUIRE="force"
            )
        )
        lines = [TAKES_OPENSSH] * (slow == OPENSSH)
    identity = remote.identity if slow == "proxy" else tmp_path / "none"
    assert check(configured(*lines, identity=identity), judged=slow != OPENSSH) is HostState.UP


@both_routes
def test_a_key_that_only_the_agent_holds_is_kept_by_a_caller_with_none(
    check, configured, caller, agent, tmp_path
):
    endpoint = configured(identity=tmp_path / "none")
    with pytest.raises(NeedsSignIn, match="runwatch host login box"):
        check(endpoint)
    caller(SSH_AUTH_SOCK=agent)
    caller()
    assert check(endpoint, judged=False) is HostState.UP
    caller(SSH_AUTH_SOCK=tmp_path / "gone")
    assert check(endpoint, judged=False) is HostState.UP


@both_routes
def test_a_person_who_denies_their_key_is_not_asked_again(
    run, registry, configured, caller, start_agent, remote, tmp_path
):
    (deny := tmp_path / "deny").write_text(f"#!/bin/sh\necho >>{tmp_path}/asked; exit 1")
    deny.chmod(0o755)
    caller(
        SSH_AUTH_SOCK=start_agent("-c", remote.identity, SSH_ASKPASS=str(deny), SSH_ASKPASS_REQUIRE="force")
    )
    host = registry.at("box", configured(identity=tmp_path / "none"))
    for _ in range(2):
        with pytest.raises(NeedsSignIn, match="agent would not sign"):
            run(host.check())
    assert (tmp_path / "asked").read_text() == "\n"


def test_variables_name_a_key_and_an_agent(check, configured, caller, agent, remote, tmp_path):
    shutil.copy(remote.identity, tmp_path / "key")
    assert check(configured(identity="${HOME}/key")) is HostState.UP
    caller(VAULT=agent)
    assert check(configured("IdentityAgent $VAULT", identity=tmp_path / "none")) is HostState.UP


@both_routes
def test_identities_only_keeps_the_agent_to_the_key_that_is_named(
    check, configured, caller, remote, agent, tmp_path
):
    caller(SSH_AUTH_SOCK=agent)
    with pytest.raises(NeedsSignIn, match="accepts none of your keys"):
        check(configured("IdentitiesOnly yes", identity=ssh_key(tmp_path / "other")))
    public = shutil.copy(f"{remote.identity}.pub", tmp_path)
    assert check(configured("IdentitiesOnly yes", identity=public)) is HostState.UP


@both_routes
def test_a_key_with_a_passphrase_asks_for_the_agent_and_works_through_it(
    check, configured, caller, remote, agent, tmp_path
):
    locked = shutil.copy(remote.identity, tmp_path / "locked")
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "secret", "-f", locked], check=True, capture_output=True)
    endpoint = configured("IdentitiesOnly yes", identity=locked)
    with pytest.raises(NeedsSignIn, match=f"ssh-add {locked}"):
        check(endpoint)
    assert check(replace(endpoint, identity=str(remote.identity))) is HostState.UP
    caller(SSH_AUTH_SOCK=agent)
    assert check(endpoint) is HostState.UP


@pytest.mark.parametrize(
    ("option", "gets_in"),
    [
        ("KexAlgorithms sntrup761x25519-sha512@openssh.com", True),
        ("KexAlgorithms diffie-hellman-group14-sha1", False),
        ("Ciphers aes128-cbc", False),
    ],
)
def test_a_servers_algorithms_serve_where_they_do_for_ssh(check, configured, remote, known, option, gets_in):
    port = remote.sshd(option).port
    shutil.copy(remote.known_hosts, known)
    if gets_in:
        assert check(configured(f"Port {port}")) is HostState.UP
    else:
        with pytest.raises(HostUnreachable, match="no matching"):
            check(configured(f"Port {port}"))


@both_routes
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


@pytest.mark.parametrize("route", [OPENSSH])
def test_ssh_trusts_no_new_host_key_with_nobody_there(check, configured, known):
    known.write_text("")
    with pytest.raises(UnknownHostKey, match="runwatch host login box"):
        check(configured())
    assert known.read_text() == ""


@pytest.mark.parametrize("policy", ["accept-new", "no"])
def test_a_new_host_key_is_saved_where_the_config_says_so(check, configured, known, policy):
    known.write_text("# no newline" if policy == "accept-new" else "")
    with pytest.raises(HostFailed, match="forbids asking"):
        check(configured("StrictHostKeyChecking yes"))
    assert check(configured(f"StrictHostKeyChecking {policy}")) is HostState.UP
    assert check(configured("StrictHostKeyChecking yes")) is HostState.UP


@both_routes
@pytest.mark.parametrize(("policy", "kind"), [("ask", "ed25519"), ("accept-new", "ecdsa")])
def test_a_changed_host_key_is_refused(check, configured, known, remote, tmp_path, policy, kind):
    ssh_key(tmp_path / "old", kind=kind)
    known.write_text(before := f"[127.0.0.1]:{remote.ssh_port} {(tmp_path / 'old.pub').read_text()}")
    with pytest.raises(HostFailed, match=r"has changed.*ssh-keygen .*-R") as failure:
        check(configured(f"StrictHostKeyChecking {policy}"))
    assert type(failure.value) is HostKeyRefused and known.read_text() == before


def test_a_name_in_known_hosts_matches_in_any_case(check, configured, known, tmp_path):
    ssh_key(tmp_path / "old")
    known.write_text(f"Prod.Example.com {(tmp_path / 'old.pub').read_text()}")
    with pytest.raises(HostKeyRefused, match="has changed"):
        check(configured("HostKeyAlias prod.example.com", "StrictHostKeyChecking accept-new"))


@both_routes
@pytest.mark.slow
def test_a_slow_login_shell_is_waited_for(check, remote, route):
    slow = 'ForceCommand sleep 11; eval "$SSH_ORIGINAL_COMMAND"'
    assert check(over_ssh(remote, slow, route=route), judged=False) is HostState.UP


def test_a_users_master_that_exits_with_its_last_stream_costs_no_ending(
    run, registry, configured, remote, tmp_path
):
    endpoint = configured(f"ControlPath {remote.folder}/own-master")
    argv = ["ssh", "-F", endpoint.ssh_config, "-M", "Box", "echo in; cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as own:
        own.stdout.readline()
        server = registry.at("box", endpoint).for_target("@host")
        process = run(server.spawn("@host", ["sh", "-c", "sleep 0.5; cat; exit 7"]))
        own.stdin.close()
        assert run(finish(process, b"all")) == (b"all", b"", 7)
        run(eventually(lambda: own.poll() is not None))


@pytest.mark.parametrize("how", ["marker", "list", "compact list"])
def test_a_revoked_host_key_is_refused(check, configured, known, remote, tmp_path, how):
    public = Path(f"{remote.host_key}.pub")
    if how == "marker":
        known.write_text(known.read_text() + f"@revoked * {public.read_text()}")
    elif how == "compact list":
        subprocess.run(["ssh-keygen", "-q", "-k", "-f", tmp_path / "revoked", public], check=True)
    else:
        shutil.copy(public, tmp_path / "revoked")
    with pytest.raises(HostKeyRefused, match="revoked"):
        check(configured(*[f"RevokedHostKeys {tmp_path}/revoked"] * (how != "marker")))


def test_certificates_serve_for_the_host_and_for_a_key_in_a_file_or_an_agent(
    check, configured, caller, start_agent, known, remote, tmp_path
):
    authority, user, host = (ssh_key(tmp_path / name) for name in ("authority", "user", "host"))
    caller(SSH_AUTH_SOCK=start_agent(user))
    for options in (["-n", "root", f"{user}.pub"], ["-h", "-n", "127.0.0.1", f"{host}.pub"]):
        subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "test", *options], check=True)
    port = remote.sshd(
        f"HostKey {host}", f"HostCertificate {host}-cert.pub", f"TrustedUserCAKeys {authority}.pub"
    ).port
    known.write_text(f"@cert-authority * {Path(f'{authority}.pub').read_text()}")
    assert check(configured(f"Port {port}", identity=user)) is HostState.UP
    known.write_text(f"[127.0.0.1]:{port} {Path(f'{host}.pub').read_text()}")
    user.unlink()
    assert check(configured(f"Port {port}", identity=user)) is HostState.UP
    assert (
        check(configured(f"Port {port}", f"CertificateFile {user}-cert.pub", identity="none")) is HostState.UP
    )


@both_routes
def test_each_failure_to_connect_names_its_cause(check, configured, remote, route):
    for endpoint, words in (
        (lambda: configured(f"Port {free_port()}"), REFUSED[route]),
        (lambda: configured("Prot 22"), "SSH config can't be read: .*prot"),
        (
            lambda: configured("Host Box", "ProxyJump a", f"Port {free_port()}"),
            "connect failed: Connection refused",
        ),
        (lambda: configured(url=f"ssh://Box{remote.folder}/none.sock"), r"no Docker engine at .*none\.sock"),
        (lambda: over_ssh(remote, NO_FORWARDING, "MaxSessions 0", route=route), "runs no commands"),
        (lambda: over_ssh(remote, NO_FORWARDING, "SetEnv PATH=/nowhere", route=route), "no `docker` command"),
    ):
        with pytest.raises(HostFailed, match=words) as failure:
            check(endpoint(), judged=False)
        assert failure.value.message.isprintable()


def test_jump_hosts_that_go_round_in_a_loop_are_refused(check, configured):
    with pytest.raises(HostFailed, match="loop"):
        check(configured("Host Box", "ProxyJump a", "Host a", "ProxyJump Box"), judged=False)


@both_routes
def test_a_server_that_only_forwards_works_and_so_does_one_that_only_runs_docker(check, remote, route):
    for options in (["MaxSessions 0"], [NO_FORWARDING, "ForceCommand docker system dial-stdio"]):
        assert check(over_ssh(remote, *options, route=route), judged=False) is HostState.UP


@pytest.mark.parametrize("options", [(), (NO_FORWARDING,)])
def test_the_engine_is_the_one_that_docker_reaches_on_the_server(
    run, registry, remote, container, engine, options
):
    setting = f"SetEnv HOME={remote.folder}/home DOCKER_HOST={engine.docker_host}"
    assert run(registry.at("box", over_ssh(remote, *options)).find(container))
    assert not run(registry.at("box", over_ssh(remote, setting, *options)).find(container))


@both_routes
def test_many_that_ask_at_once_share_one_connection(run, registry, remote, route):
    host = registry.at("box", over_ssh(remote, route=route))
    remote.cut()

    async def scenario():
        await asyncio.gather(*(host.targets() for _ in range(50)))

    run(scenario())
    assert remote.ssh_connections() == 1


@both_routes
def test_without_forwarding_more_connections_make_up_for_max_sessions(
    run, registry, remote, container, route
):
    host = registry.at("box", over_ssh(remote, NO_FORWARDING, "MaxSessions 3", route=route))
    remote.cut()

    async def scenario():
        processes = await asyncio.gather(*(host.spawn(container, ["cat"]) for _ in range(8)))
        assert 3 <= remote.ssh_connections() <= 4
        return [await finish(process, b"x") for process in processes]

    assert run(scenario()) == [(b"x", b"", 0)] * 8
    assert "forwards no socket" in run(host.check()).warnings[0]


@pytest.mark.parametrize("options", [(), (NO_FORWARDING,)])
@pytest.mark.parametrize("fault", ["cut", "stall"])
@both_routes
def test_a_break_fails_every_process_and_the_next_request_reconnects(
    run, registry, remote, container, monkeypatch, fault, options, route
):
    monkeypatch.setattr(asyncssh_connection, "KEEPALIVE_SECONDS", 0.4)
    monkeypatch.setattr(api, "HEARTBEAT_ANSWER_SECONDS", 2)
    words = "gave no answer" if (route, fault) == (OPENSSH, "stall") else "the link to 'box' broke"
    host = registry.at("box", over_ssh(remote, *options, route=route))

    async def scenario():
        reader, writer = [await host.spawn(container, ["sleep", "60"]) for _ in range(2)]
        writing = asyncio.create_task(writer.write(bytes(32 << 20)))
        await reader.confirm_started()
        getattr(remote, fault)()
        try:
            for waiting in (reader.read(), writing):
                with pytest.raises(HostUnreachable, match=words):
                    await waiting
        finally:
            remote.cut()
        assert await execute(host, container, "echo", "back") == (b"back\n", b"", 0)

    run(scenario())


@both_routes
def test_a_server_that_is_silent_or_stopped_is_down_until_it_is_back(
    run, registry, remote, monkeypatch, route
):
    host = registry.at("box", over_ssh(remote, route=route))
    try:
        remote.stall()
        with monkeypatch.context() as hurried, pytest.raises(HostUnreachable, match="gave no answer"):
            hurried.setattr(masters if route == OPENSSH else asyncssh_connection, "CONNECT_SECONDS", 1)
            run(host.check())
        remote.stop_sshd()
        with pytest.raises(HostUnreachable, match=REFUSED[route]):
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
