"""Limits, usage and pausing where the engine has cgroup v2. The kernel is slow, so the tests are few."""

from contextlib import closing

import pytest

from runwatch.core.model.errors import Unsupported
from runwatch.core.model.hosts import WatchUsage
from runwatch.core.model.sandboxes import TakeSnapshot
from tests import sites
from tests.core.sandboxes.factory import SandboxFactory
from tests.core.sharing import shared_home
from tests.core.supervisor.feeds import Feed
from tests.lab import images
from tests.waiting import until

pytestmark = [pytest.mark.cgroup2, pytest.mark.one_of()]

MEGABYTE = 1 << 20
MEMORY, PROCESSES = 48 * MEGABYTE, 40


@pytest.fixture(scope="module", params=["engine", "rootless_podman"])
def factory(request, tmp_path_factory):
    lab = request.getfixturevalue(request.param)
    with shared_home(tmp_path_factory) as home, closing(sites.Site(home, lab)) as site:
        factory = SandboxFactory(site, images.BUSYBOX)
        factory.configure(f"processes = {PROCESSES}")
        yield factory
        factory.clear()


@pytest.fixture(scope="module")
def box(factory):
    return factory.create(cpus=0.9, memory_bytes=MEMORY, network="none")


def test_the_kernel_has_each_limit(box):
    limits = box.run("cd /sys/fs/cgroup; cat memory.max pids.max cpu.max").stdout
    assert list(map(int, limits.split())) == [MEMORY, PROCESSES, 90_000, 100_000]


def test_a_command_that_runs_out_of_memory_says_so_and_the_sandbox_lives(factory, box):
    result = box.run(["tail", "/dev/zero"])
    assert (result.ending, "out of memory" in result.run.reason) == (("failed", 137), True)
    assert "SIGKILL" in box.run("kill -9 $$").run.reason
    assert factory.status(box).health == "healthy"


def test_usage_is_what_the_kernel_counts(box):
    run = box.start_ready("dd if=/dev/zero of=/dev/shm/held bs=1M count=16; echo ready; while :; do :; done")
    with Feed(box.home, WatchUsage((box.sandbox.target,))) as feed:
        usage, *_ = feed.until(
            lambda: [one for report in feed.replies for one in report.values() if one.cpu_percent]
        )
    box.result(box.cancel(run))
    box.run("rm /dev/shm/held")
    assert 16 * MEGABYTE < usage.memory_bytes < 32 * MEGABYTE
    assert usage.memory_limit == MEMORY
    assert 1 < usage.cpu_percent < 300  # loosely, as this kernel may miss ticks of its clock


def test_a_run_goes_on_after_a_pause_and_a_snapshot(factory, box):
    run = box.start_ready("echo ready; cat", stdin=True)
    factory.lab.docker("pause", box.container)
    until(lambda: factory.status(box).state == "paused")
    factory.lab.docker("unpause", box.container)
    snapshot = factory.call(TakeSnapshot(box.sandbox.id))  # which pauses it again
    box.client.write_input(run.id, [b"after\n"])
    result = box.result(run)
    assert (result.stdout, result.ending) == (b"ready\nafter\n", ("succeeded", 0))
    assert factory.snapshots() == [snapshot]


@pytest.mark.parametrize("factory", ["engine"], indirect=True)
def test_a_kernel_that_cannot_filter_gives_no_public_network(factory):
    """Debian builds User-Mode Linux without the `inet` family of nftables."""
    before = factory.lab.docker("ps", "--all", "--quiet")
    with pytest.raises(Unsupported, match="its kernel refused an nftables filter"):
        factory.create(network="public")
    assert factory.lab.docker("ps", "--all", "--quiet") == before
