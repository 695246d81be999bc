import subprocess
import sys
from pathlib import Path

HANGING = """
import time, pytest

@pytest.fixture
def first():
    yield
    time.sleep(999)

@pytest.fixture
def second():
    yield
    time.sleep(999)

def test_fails(first, second):
    assert False
"""


def test_fixtures_that_hang_after_a_failure_are_given_up(tmp_path):
    (tmp_path / "test_hanging.py").write_text(HANGING)
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "timeout", "-p", "deadlines", "--timeout", "0.5"],
        cwd=tmp_path,
        env={"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "1 failed, 1 error" in ended.stdout
