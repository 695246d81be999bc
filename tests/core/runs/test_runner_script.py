import re
import shutil
import subprocess
from pathlib import Path

import pytest

from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.runs import RunSpec
from runwatch.core.runs import runner
from runwatch.core.runs.link import orders
from runwatch.core.store.runs import Placement


def order_for(*command, busy=1):
    spec = RunSpec(target="t", command=command)
    placement = Placement(host="h", endpoint=Endpoint(url="local"), target_id="t", journal="j", mark="m")
    return (
        orders.identity("id", spec, placement, ["/tmp"], busy)
        + "\n"
        + orders.launch("start", spec, {"a.b": "1"}, 1)
    )


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_every_variable_that_the_runner_reads_is_set_by_it_or_by_an_order():
    """Its files share variables, so only the whole can be checked for that."""
    parts = [(Path(runner.__file__).parent / f"{part}.sh").read_text() for part in runner.PARTS]
    script = re.sub(r"# shellcheck shell=.*", "", "".join(parts)) + order_for("true")
    check = ["shellcheck", "--shell=sh", "--include=SC2154", "-"]
    assert subprocess.run(check, input=script, text=True, capture_output=True).stdout == ""


def test_the_frames_of_two_hundred_runs_fit_in_a_third_of_the_supervisors_memory():
    blocks = [int(re.search(r"frame_blocks=(\d+)", order_for("true", busy=n + 1))[1]) for n in range(200)]
    assert (blocks[0], blocks[-1]) == (16, 1)
    assert sum(blocks) * (128 << 10) <= 50 << 20
