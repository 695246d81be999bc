"""Hosts that need a person, with a real terminal, a real `ssh` and a real sshd."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.cli.driver import only_line
from tests.lab import accounts
from tests.lab.accounts import PASSWORD, USER, count_in_log
from tests.programs import require
from tests.sites import ROUTES, TAKES_OPENSSH
from tests.waiting import until

ASKING = {
    "password": (*accounts.WITH_PASSWORDS, "AuthenticationMethods password"),
    "second factor": (*accounts.WITH_PROMPTS, "AuthenticationMethods publickey,keyboard-interactive"),
}
PROMPT = "assword:"
GUESSES = "Failed (password|keyboard-interactive)|Postponed keyboard-interactive|PAM: Authentication fail"
REFUSALS = "(closed by|reset by|Disconnected from|Disconnecting) authenticating user"


@pytest.fixture(scope="module")
def lab(remote):
    with accounts.guest_account(remote):
        yield remote


@pytest.fixture(scope="module")
def container(lab):
    yield (name := lab.container())
    lab.remove(name)


@pytest.fixture
def configure(lab, tmp_path):
    """Write an SSH config that begins with some lines, for a server with some options."""

    def write(*lines, server=ASKING["password"]):
        config = tmp_path / "ssh_config"
        config.write_text(
            "\n".join([*lines, "Host *", f"User {USER}", lab.sshd(*server).ssh_config.read_text()])
        )
        return str(config)

    yield write
    lab.cut()  # a master that a person started would stay for hours


def answer(screen, *passwords):
    for count, password in enumerate(passwords, 1):
        until(lambda: screen.text.count(PROMPT) == count, "a prompt")  # noqa: B023
        screen.type(f"{password}\n")
    return screen


def add(terminal, config, **options):
    return terminal("runwatch", "host", "add", "prod", "ssh://lab", "--ssh-config", config, **options)


def state(cli):
    return json.loads(cli.start("host", "check", "prod", "--json").communicate()[0])["state"]


@pytest.mark.parametrize("kind", ASKING)
def test_a_person_signs_in_once_and_it_outlasts_the_terminal_and_the_supervisor(
    cli, terminal, configure, container, kind
):
    config = configure(server=ASKING[kind])
    assert answer(terminal("ssh", "-F", config, "lab", "true"), PASSWORD).finish() == 0
    screen = answer(add(terminal, config), "wrong", PASSWORD)
    assert screen.finish() == 0, screen.text
    assert "host prod: up" in screen.text and PASSWORD not in screen.text
    screen.hang_up()
    cli("supervisor", "stop")
    assert cli("exec", f"prod/{container}", "--", "echo", "in").stdout == b"in\n"
    assert b"host prod: up" in cli("host", "login", "prod").stdout  # with nothing to ask


@pytest.mark.parametrize("kind", ASKING)
def test_a_run_goes_on_while_its_host_needs_a_person_and_is_recovered_after(
    cli, terminal, configure, lab, container, kind
):
    assert answer(add(terminal, configure(server=ASKING[kind])), PASSWORD).finish() == 0
    gate = f"/tmp/{os.urandom(4).hex()}"
    run = cli.detach(
        f"echo a; until [ -e {gate} ]; do sleep 0.05; done; echo b; exit 3", target=f"prod/{container}"
    )
    follower = terminal("runwatch", "logs", "-f", run)
    follower.expect("a\n")
    guesses, refusals = count_in_log(lab, GUESSES), count_in_log(lab, REFUSALS)
    lab.cut()
    lab.execute(container, "touch", gate)
    follower.expect("run `runwatch host login prod`. The run goes on meanwhile")
    for _ in range(3):
        refused = cli("exec", f"prod/{container}", "--", "true", status=125)
        assert "it asks for a password or a code" in only_line(refused.stderr)
    assert cli.json("show", run)["status"] == "running"
    assert count_in_log(lab, GUESSES) == guesses and count_in_log(lab, REFUSALS) <= refusals + 1
    assert b"runwatch host login prod" in cli("doctor", status=1).stdout

    assert answer(terminal("runwatch", "host", "login", "prod"), PASSWORD).finish() == 0
    cli("wait", run, status=3)
    assert cli("logs", run).stdout == b"a\nb\n"
    assert len(cli.json("audit", "--action", "host.login")) == 2


def test_the_dashboard_lends_its_terminal_for_a_sign_in(cli, terminal, configure, lab):
    config, screen = configure(), terminal("runwatch", columns=140)
    screen.expect("No runs yet")
    screen.type("5")
    screen.expect("Press a to add a host")
    screen.type("a")
    screen.expect("Add a host")
    screen.type(f"prod\tssh://lab\t{config}\r")
    answer(screen, PASSWORD).expect("prod: ✓ up")
    lab.cut()
    screen.expect("press i on the Hosts")
    screen.raw, refusals = b"", count_in_log(lab, REFUSALS)
    screen.type("i")
    answer(screen, PASSWORD).expect("prod: ✓ up")
    assert count_in_log(lab, REFUSALS) == refusals
    screen.type("x")
    screen.expect("the SSH server itself")
    screen.type("echo $((6 * 7))\r")
    until(lambda: screen.read() and [run["status"] for run in cli.json("runs")] == ["succeeded"], "the run")
    assert (cli.json("show", "last")["target"], cli("logs", "last").stdout) == ("prod/@host", b"42\n")


def test_with_no_terminal_nothing_is_guessed_or_saved(cli, configure, lab):
    config, guesses = configure(), count_in_log(lab, GUESSES)
    refused = cli("host", "add", "prod", "ssh://lab", "--ssh-config", config, status=1)
    assert "it asks for a password or a code; run this on a terminal" in only_line(refused.stderr)
    assert count_in_log(lab, GUESSES) == guesses
    assert [host["name"] for host in cli.json("host ls")] == ["local"]


@pytest.mark.parametrize("lines", [[], [TAKES_OPENSSH]], ids=ROUTES)
def test_a_server_that_hangs_up_on_a_sign_in_is_not_tried_over_and_over(cli, configure, lab, lines):
    config, pam = configure(*lines, server=accounts.WITH_PROMPTS), lab.folder / "pam.d/sshd"
    cli("host", "add", "prod", "ssh://lab", "--ssh-config", config)
    cli("host", "logout", "prod")
    before = count_in_log(lab, "denied for user")
    pam.write_text(accounts.PAM.replace("account required pam_permit", "account required pam_deny"))
    try:
        for _ in range(4):
            assert "hung up while guest was signing in" in only_line(cli("ps", "prod", status=1).stderr)
    finally:
        pam.write_text(accounts.PAM)
    assert count_in_log(lab, "denied for user") == before + 2


def test_a_jump_host_is_never_sent_an_empty_password(cli, terminal, configure, lab):
    behind = ("Host behind", "ProxyJump lab", "HostName 127.0.0.1", f"Port {lab.ssh_port}", "User root")
    config = configure(*behind, f"IdentityFile {lab.identity}", f"UserKnownHostsFile {lab.known_hosts}")
    arguments, guesses = (
        ("host", "add", "prod", "ssh://behind", "--ssh-config", config),
        count_in_log(lab, GUESSES),
    )
    assert "`ssh` asks 'guest@127.0.0.1's password:'" in only_line(cli(*arguments, status=1).stderr)
    assert count_in_log(lab, GUESSES) == guesses

    # The jump is a process of its own, which must outlast the terminal though runwatch was in front on it.
    screen = terminal("sh", "-c", '"$@" 2>/dev/tty && echo added && sleep 60', "sh", "runwatch", *arguments)
    until(lambda: screen.text.count(PROMPT) == 2, "the prompt")
    screen.type(f"{PASSWORD}\n")
    screen.expect("added")
    screen.hang_up()
    screen.process.wait()
    assert state(cli) == "up"


@pytest.mark.parametrize(("key", "status"), [("\x03", 130), ("\x1a", 130)])
def test_calling_a_sign_in_off_leaves_the_terminal_as_it_was(cli, terminal, configure, key, status):
    script = '"$@"; echo "status $?"; stty -a; read -r line; echo "read $line"'
    screen = terminal(
        "sh", "-c", script, "sh", "runwatch", "host", "add", "prod", "ssh://lab", "--ssh-config", configure()
    )
    screen.expect(PROMPT)
    screen.type(key)
    screen.expect(f"status {status}")
    screen.type("on\n")
    assert screen.finish() == 0 and "read on" in screen.text and " echo " in screen.text


def test_logging_out_and_removing_a_host_end_its_connection(cli, terminal, configure, lab):
    lab.cut()
    assert answer(add(terminal, configure()), PASSWORD).finish() == 0
    assert cli("host", "logout", "prod").stdout == b"disconnected from prod\n"
    until(lambda: lab.ssh_connections() == 0)
    assert state(cli) == "needs_sign_in"
    assert "takes a terminal" in only_line(
        cli("host", "login", "prod", status=1, start_new_session=True).stderr
    )
    assert answer(terminal("runwatch", "host", "login", "prod"), PASSWORD).finish() == 0
    cli("host", "rm", "prod")
    until(lambda: lab.ssh_connections() == 0)


def test_a_login_adds_a_connection_once_the_servers_sessions_are_used_up(cli, terminal, configure):
    config = configure(
        server=(*ASKING["password"], "MaxSessions 2", "ForceCommand cd && eval $SSH_ORIGINAL_COMMAND")
    )
    assert answer(add(terminal, config), PASSWORD).finish() == 0
    runs = [cli.detach("echo ready; sleep 60", target="prod/@host") for _ in range(2)]
    until(lambda: all(cli("logs", run).stdout for run in runs), "two runs")
    assert answer(terminal("runwatch", "host", "login", "prod"), PASSWORD).finish() == 0
    assert cli("exec", "prod/@host", "--", "echo", "third").stdout == b"third\n"
    for run in runs:
        cli("cancel", run)
        cli("wait", run, status=130)


def test_a_master_of_the_users_own_is_used_and_never_closed(
    cli, terminal, configure, container, tmp_path_factory
):
    config = configure(
        "ControlMaster auto", f"ControlPath {tmp_path_factory.mktemp('m')}/%p", "ControlPersist 60"
    )
    theirs = answer(terminal("ssh", "-F", config, "lab", "true"), PASSWORD)
    assert theirs.finish() == 0
    cli("host", "add", "prod", "ssh://lab", "--ssh-config", config)
    assert cli("exec", f"prod/{container}", "--", "echo", "in").stdout == b"in\n"
    for words in (
        ("host", "logout", "prod"),
        ("host", "check", "prod"),
        ("host", "rm", "prod"),
        ("supervisor", "stop"),
    ):
        cli(*words)
    subprocess.run(["ssh", "-F", config, "-o", "BatchMode yes", "lab", "true"], check=True)


def test_a_hardware_key_is_touched_by_the_person_who_signs_in(cli, terminal, configure, tmp_path):
    provider, key, touch = tmp_path / "provider.so", tmp_path / "key", tmp_path / "touch"
    source = Path(accounts.__file__).with_name("security_key.c")
    subprocess.run(
        [require("clang-14"), "-shared", "-fPIC", "-o", provider, source, "-l:libcrypto.so.3"], check=True
    )
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519-sk", "-w", provider, "-N", "", "-f", key], check=True)
    server = ("PermitRootLogin yes", f"AuthorizedKeysFile {key}.pub")
    config = configure(f"SecurityKeyProvider {provider}", f"IdentityFile {key}", server=server)
    for command in (
        lambda **options: terminal("ssh", "-F", config, "lab", "true", **options),
        lambda **options: add(terminal, config, **options),
    ):
        touch.unlink(missing_ok=True)
        screen = command(env={"SECURITY_KEY_TOUCH": str(touch)})
        until(lambda: "\nConfirm user presence" in f"\n{screen.text}", "`ssh` to ask")  # noqa: B023
        touch.touch()
        assert screen.finish() == 0, screen.text
    assert state(cli) == "up"


def test_a_proxy_that_has_a_question_asks_it_on_the_terminal(cli, terminal, configure, tmp_path):
    proxy = tmp_path / "proxy"
    proxy.write_text('echo "Enter the code" >&2; read -r code </dev/tty && exec busybox nc "$@"')
    screen = add(terminal, configure(f"ProxyCommand sh {proxy} %h %p", server=("PermitRootLogin yes",)))
    until(lambda: "\nEnter the code" in screen.text, "the proxy's question")
    screen.type("1234\n")
    assert screen.finish() == 0, screen.text


def test_a_command_from_cron_takes_nothing_from_a_run_that_is_reconnecting(
    cli, configure, lab, container, tmp_path
):
    proxy = "ProxyCommand sh -c '[ \"$AWS_REGION\" = eu-west-1 ] && exec busybox nc %h %p'"
    config = configure(proxy, server=("PermitRootLogin yes",))
    shell = {"AWS_REGION": "eu-west-1"}
    cli("host", "add", "prod", "ssh://lab", "--ssh-config", config, env=shell)
    run = cli("exec", "-d", f"prod/{container}", "-c", "echo a; sleep 1; echo b", env=shell).stdout.strip()
    until(lambda: cli("logs", run, env=shell).stdout)
    cli("runs")
    lab.cut()
    cli("wait", run)
    assert cli("logs", run).stdout == b"a\nb\n"
    stored = (file for file in Path(os.environ["RUNWATCH_HOME"]).rglob("*") if file.is_file())
    assert not [file for file in stored if b"eu-west-1" in file.read_bytes()]


def test_only_an_ssh_host_has_a_login(cli):
    assert "is not reached over SSH" in only_line(cli("host", "login", "local", status=1).stderr)
