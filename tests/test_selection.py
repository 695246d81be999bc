import subprocess
import sys
from pathlib import Path

SAMPLE = """
import pytest

@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("site", ["near", "far"])
def test_by_site(site, size): ...

@pytest.mark.one_of("shell")
@pytest.mark.parametrize("shell", ["ash", "dash"])
@pytest.mark.parametrize("site", ["near", "far"])
def test_by_shell(site, shell): ...

@pytest.mark.slow
def test_slow(): ...

def test_on_kubernetes(): ...

def test_plain(): ...

@pytest.mark.cgroup2
def test_on_its_own_kernel(): ...
"""


def selected(folder, *options):
    (folder / "test_sample.py").write_text(SAMPLE)
    argv = [sys.executable, "-m", "pytest", "-p", "tests.selection", "--collect-only", "-q", *options, folder]
    env = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_PLUGINS": "xdist.plugin"}
    listing = subprocess.check_output(
        argv, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, cwd=folder, text=True
    )
    return [line.partition("::")[2] for line in listing.splitlines() if "::" in line]


def test_with_all_only_what_needs_another_kernel_is_left_out(tmp_path):
    assert len(set(selected(tmp_path, "--all"))) == 11


def test_otherwise_each_input_runs_in_one_place(tmp_path):
    names = selected(tmp_path)
    assert [name.partition("[")[0] for name in names] == [
        *["test_by_site"] * 2,
        *["test_by_shell"] * 2,
        "test_plain",
    ]
    assert {name[-2] for name in names[:2]} == {"1", "2"}
    assert {name.partition("[")[2].partition("-")[0] for name in names[2:4]} == {"near", "far"}


def test_quick_takes_a_quarter_of_each_file_and_at_least_one(tmp_path):
    (tmp_path / "test_small.py").write_text("def test_alone(): ...")
    everyday, quick = selected(tmp_path), selected(tmp_path, "--quick")
    assert (len(everyday), len(quick)) == (5 + 1, 2 + 1)
    assert "test_alone" in quick and set(quick) < set(everyday)
