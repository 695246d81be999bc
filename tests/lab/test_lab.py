import os
import subprocess
import sys
from pathlib import Path

from tests.waiting import until

OWNER = """
import sys
from tests.lab import Lab
with Lab() as lab:
    lab.container(command=["sleep", "987654"])
    print(lab.folder, flush=True)
    sys.stdin.read()
"""


def processes_that_mention(*words):
    listing = subprocess.run("cat /proc/[0-9]*/cmdline", shell=True, capture_output=True).stdout
    return [word for word in words if word.encode() in listing]


def test_a_lab_leaves_nothing_behind_when_its_owner_is_killed(remote):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], cwd=Path(__file__).parents[2], **pipes) as owner:
        folder = Path(owner.stdout.readline().decode().strip())
        signs = folder.name, "sleep\x00987654"
        assert processes_that_mention(*signs) == list(signs)
        owner.kill()
    until(lambda: not folder.exists() and not processes_that_mention(*signs), "the lab to go")
    assert not [parent for parent, children, _ in os.walk("/sys/fs/cgroup") if folder.name in children]
