import subprocess
import sys
from pathlib import Path

SAMPLE = """
import pytest

@pytest.fixture
def engine(): ...

@pytest.fixture
def cluster(): ...

@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("site", ["docker-ash", "local", "kubernetes-ash"])
def test_by_site(site, size): ...

@pytest.mark.one_of("shell")
@pytest.mark.parametrize("shell", ["dash", "ash"])
def test_by_shell(engine, shell): ...

@pytest.mark.smoke
@pytest.mark.parametrize("site", ["local", "ssh-dash"])
def test_main_job(site): ...

@pytest.mark.extended
def test_extended(): ...

@pytest.mark.slow
def test_slow(): ...

def test_in_a_pod(cluster): ...

def test_that_only_mentions_kubernetes(): ...

@pytest.mark.cgroup2
def test_on_its_own_kernel(): ...
"""
ALWAYS = {
    "test_by_site[local-1]",
    "test_by_site[local-2]",
    "test_main_job[local]",
    "test_main_job[ssh-dash]",
    "test_that_only_mentions_kubernetes",
}


def selected(folder, *options):
    (folder / "test_sample.py").write_text(SAMPLE)
    argv = [sys.executable, "-m", "pytest", "-p", "tests.selection", "--collect-only", "-q", *options]
    env = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_PLUGINS": "xdist.plugin"}
    listing = subprocess.check_output(
        argv, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, cwd=folder, text=True
    )
    return {line.partition("::")[2] for line in listing.splitlines() if "::" in line}


def test_by_default_only_the_main_job_runs_on_an_engine(tmp_path):
    assert selected(tmp_path) == ALWAYS


def test_a_file_that_is_named_runs_each_case_on_one_host(tmp_path):
    assert selected(tmp_path, "test_sample.py") == ALWAYS | {"test_by_shell[dash]", "test_extended"}


def test_with_all_only_what_needs_another_kernel_is_left_out(tmp_path):
    assert len(selected(tmp_path, "--all")) == 14
