import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.waiting import until

pytestmark = pytest.mark.extended

OWNER = """
import sys
from tests.lab.lab import Lab
from tests.lab.podman import PodmanLab
with {}() as lab:
    lab.container(command=["sleep", "987654"])
    print(lab.folder, flush=True)
    sys.stdin.read()
"""


def processes_that_mention(*words):
    listing = subprocess.run("cat /proc/[0-9]*/cmdline", shell=True, capture_output=True).stdout
    return [word for word in words if word.encode() in listing]


@pytest.mark.parametrize(("kind", "fixture"), [("Lab", "remote"), ("PodmanLab", "podman")])
def test_a_lab_leaves_nothing_behind_when_its_owner_is_killed(request, kind, fixture):
    request.getfixturevalue(fixture)  # skips where there can be none
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", OWNER.format(kind)], cwd=Path(__file__).parents[2], **pipes
    ) as owner:
        folder = Path(owner.stdout.readline().decode().strip())
        signs = folder.name, "sleep\x00987654"
        assert processes_that_mention(*signs) == list(signs)
        owner.kill()
    until(lambda: not folder.exists() and not processes_that_mention(*signs), "the lab to go")
    assert not [parent for parent, children, _ in os.walk("/sys/fs/cgroup") if folder.name in children]


def cgroups_of(pid):
    return dict(line.split(":", 2)[1:] for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())


def test_podmans_containers_stay_below_the_current_cgroup(podman, start_container):
    start_container(podman, command=["sleep", "876543"])
    found = subprocess.run(r"grep -lzx 87654[3] /proc/[0-9]*/cmdline", shell=True, capture_output=True)
    (pid,) = [path.split(b"/")[2].decode() for path in found.stdout.split()]
    ours, its = cgroups_of("self"), cgroups_of(pid)
    moved = {name: path for name, path in its.items() if path != ours[name]}
    assert moved
    for name, path in moved.items():
        assert Path(path).is_relative_to(Path(ours[name], podman.folder.name))


def test_podmans_script_refuses_to_run_outside_its_lab(podman):
    """As nobody, who could do no harm if it went on."""
    script = Path(__file__).with_name("podman.sh").read_bytes()
    for arguments in ([], [podman.folder, "root"]):
        done = subprocess.run(
            ["sh", "-s", *arguments], input=script, capture_output=True, user=65534, cwd="/"
        )
        assert (done.returncode, b"only inside a lab" in done.stderr) == (1, True)
