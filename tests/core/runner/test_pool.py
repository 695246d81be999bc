import asyncio

import pytest

from runwatch.core.hosts.docker.host import DockerHost
from runwatch.core.runner.link import ExecTarget, RunnerLink
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runner.protocol import Kind
from tests.core.hosts.helpers import one_loop
from tests.waiting import until


@pytest.mark.parametrize("moment", [Kind.ENVIRONMENT, Kind.LINES, Kind.READY], ids=lambda kind: kind.name)
def test_a_runner_that_is_no_longer_wanted_as_it_starts_does_not_stay(
    engine, start_container, monkeypatch, moment
):
    container, expect, takers = start_container(engine), RunnerLink.expect, []

    async def expect_and_cancel(link, *kinds):
        frame = await expect(link, *kinds)
        if frame.kind is moment:
            takers[0].cancel()
            await asyncio.sleep(0)
        return frame

    async def scenario():
        host = DockerHost("box", engine.endpoint())
        pool = RunnerPool("test", b"secret", lambda host: True)
        takers.append(asyncio.create_task(pool.acquire(ExecTarget(host, container))))
        await asyncio.wait(takers)
        await pool.close()
        await host.close()

    monkeypatch.setattr(RunnerLink, "expect", expect_and_cancel)
    with one_loop() as run:
        run(scenario())
    assert takers[0].cancelled()
    until(lambda: "runwatch" not in engine.execute(container, "ps"), "the runner to leave", 10)
