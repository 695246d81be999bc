"""The sender as the dashboard and the gateway use it. api/ has its restarts and its forms of input."""

import asyncio

import pytest

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.runs import FollowRun, GetRun, RunSpec, StartRun, Status, WaitRun
from tests.waiting import until


def test_a_source_that_fails_before_its_first_byte_cancels_the_run(home):
    def missing_file():
        yield (home / "missing").read_bytes()

    with SupervisorClient(home) as client:
        run = client.call(StartRun(RunSpec(target="local/scratch", command=("cat",), stdin=True)))
        with pytest.raises(FileNotFoundError):
            asyncio.run(AsyncSupervisorClient(home).write_input(run.id, missing_file()))
        ended = client.call(WaitRun(run.id))
    assert (ended.status, "stdin could not be sent" in ended.reason) == (Status.CANCELLED, True)


def test_a_run_that_is_cancelled_for_its_stdin_is_not_said_to_be_waiting_for_it(home):
    command = ("sh", "-c", "trap '' TERM; echo ready; cat")
    with SupervisorClient(home) as client:
        run = client.call(
            StartRun(RunSpec(target="local/scratch", command=command, stdin=True, grace_ms=300))
        )
        until(lambda: client.call(GetRun(run.id)).stdout_bytes, "the command to ignore TERM")
        with pytest.raises(FileNotFoundError):
            client.write_input(run.id, (path.read_bytes() for path in [home / "missing"]))
        replies = list(client.stream(FollowRun(run.id)))
    assert [event.text for reply in replies for event in reply.events] == ["ready\n"]
