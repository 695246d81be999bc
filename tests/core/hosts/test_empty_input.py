"""An input of nothing ends, even where Docker's containerd opens it late."""

import asyncio

import pytest

from tests.core.hosts.helpers import finish
from tests.lab import images, shims


@pytest.mark.slow
@pytest.mark.parametrize("stdin", [True, False], ids=["empty", "none"])
def test_a_program_that_reads_it_ends(run, registry, remote, start_container, stdin):
    host = registry.at("box", remote.endpoint())
    target = run(host.find(start_container(remote, images.NOSHELL))).id

    async def read_nothing():
        process = await host.spawn(target, ["cat", "/proc/self/comm", "-"], stdin=stdin)
        await process.confirm_started()
        return await finish(process)

    async def some_at_once():
        return await asyncio.gather(*(read_nothing() for _ in range(3)))

    with shims.opening_late(target, 100):
        for _ in range(20):
            assert run(some_at_once()) == [(b"cat\n", b"", 0)] * 3
