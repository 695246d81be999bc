"""The sender as the dashboard and the gateway use it. api/ has its restarts and its forms of input."""

import asyncio

import pytest

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.runs import RunSpec, StartRun, Status, WaitRun


def test_a_source_that_fails_before_its_first_byte_cancels_the_run(home):
    def missing_file():
        yield (home / "missing").read_bytes()

    with SupervisorClient(home) as client:
        run = client.call(StartRun(RunSpec(target="local/scratch", command=("cat",), stdin=True)))
        with pytest.raises(FileNotFoundError):
            asyncio.run(AsyncSupervisorClient(home).write_input(run.id, missing_file()))
        ended = client.call(WaitRun(run.id))
    assert (ended.status, "stdin could not be sent" in ended.reason) == (Status.CANCELLED, True)
