import os
import re

import pytest

from runwatch.core.client.blocking import SupervisorClient
from tests.cli.driver import RUNWATCH, only_line, remove_sandboxes
from tests.programs import require_isolation
from tests.sites import broken_bubblewrap


@pytest.fixture
def home(reused_home):
    yield reused_home
    remove_sandboxes(SupervisorClient(reused_home))


def test_a_sandbox_from_creation_to_removal_with_no_engine(cli, tmp_path):
    require_isolation()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").write_text("given ")
    (tmp_path / "env").write_bytes(b"\xef\xbb\xbfexport ONE='a b'\r\n")
    options = ("--ttl", "10m", "-v", "./data:/data:ro", "--env-file", "env", "--secret", "KEY")
    made = cli("sandbox", "create", "lab", *options, env={"KEY": "not-for-logs"}, cwd=tmp_path)
    assert re.fullmatch(rb"sb-[0-9a-f]{12}\n", made.stdout) and not made.stderr
    sandbox = made.stdout.decode().strip()
    printed = cli("exec", sandbox, "-c", 'cat /data/file; echo "$ONE $KEY" | tee note', status=125).stdout
    assert printed.startswith(b"given a b ") and b"not-for-logs" not in printed

    assert re.search(rf"{sandbox} +local/lab +running +(10m|9m5\ds) ", cli("sandbox", "ls").stdout.decode())
    status = cli("sandbox", "status", "lab").stdout.decode()
    assert re.search(r"health +healthy", status) and f"{tmp_path}/data:/data:ro" in status
    assert re.match(rb"local/lab has (15m|14m\d+s) left", cli("sandbox", "extend", "lab", "5m").stdout)
    assert cli.json("sandbox extend", "lab")["time_left_ms"] > 74 * 60_000

    snapshot = cli("sandbox", "snapshot", "lab").stdout.decode().strip()
    assert re.search(rf"{snapshot} +local/lab", cli("sandbox", "snapshots").stdout.decode())
    cli("sandbox", "create", "copy", "--from", snapshot)
    assert cli("exec", "copy", "ls").stdout == b"note\n"
    removal = cli("sandbox", "rm", "lab", "typo", "copy", status=1)
    assert removal.stdout == b"removed lab\nremoved copy\n"
    assert "no sandbox 'typo'" in only_line(removal.stderr)
    assert cli.json("sandbox ls") == []
    assert "local/lab is gone" in only_line(cli("exec", sandbox, "ls", status=125).stderr)
    refusal = only_line(cli("sandbox", "snapshots", "rm", "snap-typo", snapshot, status=1).stderr)
    assert "no snapshot 'snap-typo'" in refusal
    assert cli.json("sandbox snapshots") == []


def test_a_plain_folder_is_a_sandbox_only_where_local_is_named(cli, home, tmp_path):
    SupervisorClient(home).stop_supervisor()
    env = {"PATH": f"{broken_bubblewrap(tmp_path)}:{os.environ['PATH']}"}
    try:
        assert "nothing would isolate a sandbox" in only_line(
            cli("sandbox", "create", env=env, status=1).stderr
        )
        assert "give --host local" in only_line(cli("sandbox", "run", "true", env=env, status=125).stderr)
        assert cli.json("sandbox create", "--host", "local", env=env)["isolated"] is False
    finally:
        remove_sandboxes(SupervisorClient(home))
        SupervisorClient(home).stop_supervisor()


def test_sandbox_run_carries_files_and_exits_as_the_command_did(cli):
    assert cli("sandbox", "run", "-i", "-c", "cat >file; exit 4", input=b"carried", status=4).stderr == b""
    assert cli("sandbox", "run", "wc", "-c", "file").stdout == b"7 file\n"
    assert "not found" in only_line(cli("sandbox", "run", "no-such-program", status=127).stderr)
    run = cli.json("sandbox run", "-d", "--", "cat", "file")
    result = cli.json("wait", run["id"])
    assert (result["sandbox"], result["stdout"]) == (run["sandbox"], "carried")
    assert result["snapshot"] == cli.json("sandbox snapshots")[0]["id"]


def test_sandbox_run_takes_the_options_of_exec(cli):
    run = cli.json(
        "sandbox run", "--tty", "--idle-timeout", "5m", "-e", "A=b", "-c", 'test -t 1 && echo "$A"'
    )
    assert (run["stdout"], run["idle_timeout_ms"]) == ("b\r\n", 300_000)


def test_removal_asks_first_on_a_terminal(cli, terminal):
    cli("sandbox", "create", "busy")
    cli.detach("sleep 100", target="busy")
    for answer, status, left in (("n", 1, 1), ("y", 0, 0)):
        screen = terminal(RUNWATCH, "sandbox", "rm", "busy")
        screen.expect("remove local/busy with its files, and cancel its run?")
        screen.type(f"{answer}\n")
        assert (screen.finish(), len(cli.json("sandbox ls"))) == (status, left)


def test_a_shell_has_the_sandboxs_variables(cli, terminal):
    cli("sandbox", "create", "lab", "-e", "WORD=forty")
    screen = terminal(RUNWATCH, "shell", "lab")
    screen.expect("@")  # in the prompt
    screen.type('echo "$WORD-two"\n')
    screen.expect("forty-two")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("create -v data", 2, "SOURCE:PATH"),
        ("create -v a:/b:ro:x", 2, "SOURCE:PATH"),
        ("create --cpus many", 2, "number of CPUs"),
        ("create --network host", 2, "default"),
        ("create --host nowhere", 1, "no host 'nowhere'"),
        ("create --secret UNSET_NAME", 1, "not set"),
        ("create --from snap-0", 1, "no snapshot"),
        ("status sb-000000000000", 1, "no sandbox"),
        ("rm scratch", 1, "not a sandbox"),
        ("run", 125, "nothing to run"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, status, words):
    assert words in only_line(cli("sandbox", *arguments.split(), status=status).stderr)
