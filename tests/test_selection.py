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
"""


def selected(folder, *options):
    (folder / "test_sample.py").write_text(SAMPLE)
    argv = [sys.executable, "-m", "pytest", "-p", "tests.selection", "--collect-only", "-q", *options, folder]
    env = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_PLUGINS": "xdist.plugin"}
    listing = subprocess.check_output(
        argv, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, cwd=folder, text=True
    )
    return [line.partition("::")[2] for line in listing.splitlines() if "::" in line]


def test_with_all_no_case_is_left_out(tmp_path):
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
