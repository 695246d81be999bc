"""What people type out of docker's and kubectl's habit. test_batches.py has the cases with a container."""

import re
import subprocess

import click
import pytest

from runwatch.cli import hints
from runwatch.cli.root import root
from tests.cli.driver import SCRATCH, only_line
from tests.lab.cluster import PATH
from tests.programs import require


@pytest.fixture
def home(reused_home):
    return reused_home


def options_of(name):
    command = root.get_command(click.Context(root), name)
    return {spelling for param in command.params for spelling in param.opts}


def assert_each_option_is_taken_or_answered(program, theirs, ours):
    printed = subprocess.run([program, theirs, "--help"], capture_output=True, text=True, check=True).stdout
    listed = re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", printed, re.MULTILINE)
    assert len(listed) >= 3
    for option in {spelling for pair in listed for spelling in pair if spelling}:
        for name in ours:
            assert option in options_of(name) or hints.advise_on_option(name, option), f"{name} {option}"


@pytest.mark.parametrize("theirs", ["exec", "logs", "cp", "ps"])
def test_each_option_of_docker_is_taken_or_answered(theirs):
    ours = ["logs", "tail"] if theirs == "logs" else [theirs]
    assert_each_option_is_taken_or_answered(require("docker"), theirs, ours)


@pytest.mark.parametrize("theirs", ["exec", "logs", "cp"])
def test_each_option_of_kubectl_is_taken_or_answered(theirs):
    ours = ["logs", "tail"] if theirs == "logs" else [theirs]
    kubectl = require("kubectl", path=PATH, remedy="run `make kubernetes`")
    assert_each_option_is_taken_or_answered(kubectl, theirs, ours)


@pytest.mark.parametrize(
    ("typed", "status", "advice"),
    [
        ("exec --privileged web ls", 125, "no such option '--privileged'; a run has only its container's"),
        ("exec web -n shop -- ls", 125, "write HOST/NAME"),
        ("exec deploy/web -- ls", 125, "write HOST/POD"),
        (f"exec {SCRATCH} -c app -- ls", 125, "has no 'app' to pick; leave out --service, or -c NAME"),
        (f"exec {SCRATCH} -c app --service db -- ls", 125, "both -c TEXT and a program"),
        ("-H ssh://prod ps", 2, "`runwatch host add`"),
        ("logs prod/web", 1, "`runwatch tail prod/web` prints a container's own output"),
        ("logs -f --tail 5 $(web)", 1, "`runwatch tail TARGET`"),
        ("logs -c app web", 2, "`runwatch tail TARGET` a container's own"),
        ("tail --timestamps web", 2, "--json has its time"),
        ("tail -n shop web", 2, "A namespace is the HOST of HOST/NAME"),
        ("tail --tail -2 web", 2, "--lines/--tail: '-2' won't do"),
        ("cp -a site web:/srv", 2, "-u USER"),
        ("ps --format {{.Names}}", 2, "--json has every field"),
        ("ps -q --json", 2, "give one of them"),
        ("shell -it web", 125, "always has your terminal"),
        ("get pods", 2, "`runwatch ps`"),
        ("port-forward web 80", 2, "`runwatch expose TARGET PORT`"),
        ("host get", 2, "no such command 'get'; see `runwatch host --help`"),
    ],
)
def test_a_habit_that_means_nothing_here_is_pointed_to_the_right_form(cli, typed, status, advice):
    assert advice in only_line(cli(*typed.split(), status=status).stderr)


def test_interactive_sends_stdin_and_logs_takes_all_for_a_count(cli):
    assert cli("exec", "--interactive", SCRATCH, "cat", input=b"1\n2\n").stdout == b"1\n2\n"
    for count, printed in (("--tail=all", b"1\n2\n"), ("--tail=-1", b"1\n2\n"), ("--lines=1", b"2\n")):
        assert cli("logs", count, "last").stdout == printed


def test_cp_takes_the_flags_for_what_it_does_anyway(cli, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index").write_text("hello")
    (tmp_path / "link").symlink_to("site")
    cli("cp", "-rLq", tmp_path / "link", f"{SCRATCH}:copy")
    cli("cp", "-R", f"{SCRATCH}:copy", tmp_path / "back")
    assert (tmp_path / "back/index").read_text() == "hello" and not (tmp_path / "back").is_symlink()


def test_ps_prints_names_alone(cli):
    assert cli("ps", "-aq", "local").stdout.decode() == f"{SCRATCH}\n"
