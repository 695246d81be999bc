"""What the command line says where a run has no runner, or some of its output may be missing."""

import pytest

from tests.cli.driver import SCRATCH, only_line
from tests.lab import images
from tests.waiting import until

pytestmark = pytest.mark.extended


def test_a_host_with_the_runner_turned_off_is_named_by_exec_show_and_doctor(cli):
    assert cli.json("host edit", "local", "--no-runner")["runner"] is False
    done = cli("exec", SCRATCH, "--", "echo", "hi")
    assert done.stdout == b"hi\n"
    for said in (done.stderr, cli("show", "last").stdout):
        assert b"no recovery" in said and b"`runwatch host edit local --runner`" in said
    [host] = [finding for finding in cli.json("doctor") if finding["name"] == "host local"]
    assert "runner = false" in host["warnings"][-1]
    assert "runner true -> false" in [entry["detail"] for entry in cli.json("audit")]
    cli("host", "edit", "local", "--runner")
    assert cli("exec", SCRATCH, "--", "true").stderr == b""


def test_a_broken_hosts_file_does_not_turn_the_runner_back_on(cli, home):
    (home / "hosts.toml").write_text("[builtin.local]\nrunner = false\noops\n")
    assert "runner = false" in cli.json("exec", SCRATCH, "true")["no_runner"]


def test_doctor_names_a_target_where_the_runner_could_not_be_had(cli, engine, start_container):
    env, name = {"DOCKER_HOST": engine.docker_host}, start_container(engine, images.NOSHELL, "--read-only")
    cli("exec", f"docker/{name}", "--", "echo", env=env)
    [finding] = [one for one in cli.json("doctor", env=env) if one["name"] == f"target docker/{name}"]
    lacking, why = finding["warnings"]
    assert "no recovery" in lacking and "can't be stopped" in lacking
    assert "no shell" in why and "add busybox to its image" in why


def test_a_gap_of_unknown_size_is_called_unknown(cli):
    run = cli.detach("echo ready; sleep 0.2; kill -9 $PPID")
    until(lambda: cli.json("show", run)["status"] == "lost")
    assert b"an unknown amount of the output is missing" in cli("logs", run).stderr


def test_output_that_is_cut_off_after_the_exit_is_spoken_of(cli):
    done = cli("exec", SCRATCH, "-c", "sleep 3 & echo started")
    assert "later output is not logged" in only_line(done.stderr)
