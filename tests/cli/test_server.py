"""An SSH server itself as the target HOST/@host. tests/faults breaks its link too."""

import subprocess
from contextlib import closing

import pytest

from tests import sites
from tests.cli.driver import only_line
from tests.waiting import until

SERVER = "far/@host"
pytestmark = pytest.mark.one_of("route")


@pytest.fixture(params=sites.ROUTES)
def route(request):
    return request.param


@pytest.fixture
def server(cli, home, remote, route):
    with closing(sites.ServerSite(home, remote, route)) as site:
        yield site


@pytest.fixture
def bare_config(remote, route, tmp_path):
    """An SSH config for a server that has neither an engine's socket nor its command."""
    tools = tmp_path / "bin"
    tools.mkdir()
    subprocess.run(["busybox", "--install", "-s", tools], check=True)
    script = f'mount -t tmpfs none /run && PATH={tools} && eval "$SSH_ORIGINAL_COMMAND"'
    hide = f"unshare --mount sh -c '{script}'"
    return sites.ssh_endpoint(remote.sshd(f"ForceCommand exec {hide}").ssh_config, route).ssh_config


def test_a_command_runs_on_the_server_as_it_does_by_ssh(cli, server):
    text = 'id -un; pwd; echo "$SSH_CONNECTION" | wc -w; cat; echo oops >&2; exit 3'
    done = cli("exec", "-i", SERVER, "-c", text, input=b"piped\n", status=3)
    assert (done.stdout.decode(), done.stderr) == (server.look("id -un; pwd") + "\n4\npiped\n", b"oops\n")
    run = cli.json("show", "last")
    assert (run["target"], run["missing_guarantees"], run["no_runner"]) == (SERVER, ["isolation"], None)
    words = (
        "exec",
        "-w",
        "/etc",
        "-e",
        "A=it's $HOME",
        SERVER,
        "--",
        "sh",
        "-c",
        'echo "$PWD $A $1"',
        "sh",
        "a b",
    )
    assert cli(*words).stdout == b"/etc it's $HOME a b\n"
    cli("exec", SERVER, "--", "no-such-program", status=127)
    cli("exec", SERVER, "-c", "kill -KILL $$", status=137)
    assert "another user" in only_line(cli("exec", "-u", "nobody", SERVER, "--", "id", status=125).stderr)
    cli("supervisor", "stop")
    server.await_no_leftovers()


@pytest.mark.parametrize("runner", ["--runner", "--no-runner"])
def test_a_timeout_ends_every_process_of_the_command_and_no_other(cli, server, runner):
    cli("host", "edit", "far", runner)
    other = cli.detach("echo ready; sleep 702", target=SERVER)
    until(lambda: server.sleepers(702))
    cli("exec", "--timeout", "1s", SERVER, "-c", "setsid sleep 701 & sleep 701 | cat", status=124)
    assert (server.sleepers(701), server.sleepers(702)) == (0, 1)
    cli("cancel", other)
    until(lambda: not server.sleepers(702))


def test_its_files_are_copied_and_it_has_a_shell(cli, server, terminal, tmp_path):
    (tmp_path / "note").write_text("hello")
    cli("cp", tmp_path / "note", f"{SERVER}:notes/one")
    assert server.look("cat notes/one") == "hello"
    assert cli("cp", f"{SERVER}:notes/one", "-").stdout == b"hello"
    screen = terminal("runwatch", "shell", SERVER)
    screen.type("[ -t 0 ] && echo $((6 * 7)); exit 5\n")
    assert screen.finish() == 5 and "42" in screen.text


def test_no_list_and_no_glob_has_it(cli, server, remote, start_container):
    name = start_container(remote)
    assert "@host" not in cli("ps", "--json").stdout.decode()
    assert "no running target matches" in only_line(cli("exec", "far/@*", "--", "true", status=125).stderr)
    cli("exec", "@host", "--", "true", status=125)
    assert "only an ssh:// host" in only_line(cli("exec", "local/@host", "--", "true", status=125).stderr)
    cli("exec", f"{SERVER},far/{name}", "--", "true")
    assert {run["target"] for run in cli.json("runs")} == {SERVER, f"far/{name}"}


def test_it_is_the_owners_alone(cli, server):
    cli("exec", SERVER, "--", "true")
    cli("workspace", "add", "team", "--target", "far/*", "--previews")
    env = {
        "RUNWATCH_TOKEN": cli.json("token create", "ada", "--workspace", "team", "--role", "admin")["token"]
    }
    for words in (
        ("exec", SERVER, "--", "true"),
        ("cp", f"{SERVER}:/etc/passwd", "-"),
        ("expose", SERVER, "22"),
    ):
        refused = cli.start(*words, env=env)
        assert f"there is no target '{SERVER}'" in only_line(refused.communicate()[1])
    assert cli.json("runs", env=env) == []


def test_the_read_only_switch_holds_for_it_under_every_name(cli, server, remote):
    cli("host", "add", "twin", "ssh://lab", "--ssh-config", remote.ssh_config)
    cli("host", "edit", "twin", "--read-only")
    for target in (SERVER, "twin/@host"):
        assert "is read-only" in only_line(cli("exec", target, "--", "true", status=125).stderr)


@pytest.mark.parametrize("socket", ["/@host", "{engine.socket}"])
def test_the_switch_holds_for_the_server_whichever_engine_a_name_means(cli, server, remote, engine, socket):
    cli("host", "add", "twin", f"ssh://lab{socket.format(engine=engine)}", "--ssh-config", remote.ssh_config)
    cli("host", "edit", "far", "--read-only")
    assert "is read-only" in only_line(cli("exec", "twin/@host", "--", "true", status=125).stderr)


def test_a_server_with_no_engine_is_added_for_itself(cli, bare_config):
    added = cli("host", "add", "bare", "ssh://lab", "--ssh-config", bare_config)
    assert b"up, ssh://lab, no engine, so only bare/@host" in added.stdout
    assert cli("exec", "bare/@host", "--", "echo", "here").stdout == b"here\n"
    assert [target["target"] for target in cli.json("ps")] == ["local/scratch"]
    cli("exec", "scratch", "--", "true")  # a bare name is refused while any host is down
    assert "it has no engine" in only_line(cli("exec", "bare/web", "--", "true", status=125).stderr)
    assert "it has no engine" in only_line(cli("sandbox", "create", "--host", "bare", status=1).stderr)
    cli("host", "add", "twin", "ssh://root@lab", "--ssh-config", f"{bare_config}", "--identity", "/dev/null")
    cli("host", "edit", "twin", "--read-only")
    assert "is read-only" in only_line(cli("exec", "bare/@host", "--", "true", status=125).stderr)


def test_it_is_there_when_the_engine_is_not(cli, server, remote):
    remote.stop_engine()
    try:
        assert cli("exec", SERVER, "--", "echo", "here").stdout == b"here\n"
        config = ("--ssh-config", remote.ssh_config)
        assert "end the URL with /@host" in only_line(
            cli("host", "add", "b", "ssh://lab", *config, status=1).stderr
        )
        cli("host", "add", "b", "ssh://lab/@host", *config)
        cli("exec", "b/@host", "--", "true")
    finally:
        remote.start_engine()
