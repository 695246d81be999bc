"""What is particular to AsyncClient. The logic that it shares with Client is tested through that."""

import asyncio
import hashlib
import inspect
import io
import os
import queue
import random
import signal
import subprocess
import sys
import threading

import pytest

import runwatch
from runwatch import AsyncClient, InvalidInput, Status
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.supervisor import GetStatus
from tests.waiting import until

DATA = random.Random(0).randbytes(9 << 20)
DIGEST = hashlib.sha256(DATA).hexdigest()


@pytest.fixture
def with_scratch(client):
    """Return a function that runs a scenario on local/scratch, with a client of its own."""

    async def main(scenario):
        async with AsyncClient() as async_client:
            return await scenario(async_client.target("local/scratch"))

    return lambda scenario: asyncio.run(main(scenario))


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def yielding(*pieces):
    for piece in pieces:
        yield piece


@pytest.mark.parametrize("name", ["Client", "TargetHandle", "SandboxHandle", "RunHandle"])
def test_both_clients_have_the_same_methods_and_arguments(name):
    def methods(kind):
        return {
            name: inspect.signature(method).parameters
            for name, method in inspect.getmembers(kind, inspect.isfunction)
            if not name.startswith("_")
        }

    assert methods(getattr(runwatch, name)) == methods(getattr(runwatch, f"Async{name}")) != {}


def test_the_blocking_client_does_without_asyncio(client):
    code = "import sys, runwatch; runwatch.Client().target('local/scratch').run('cat', stdin='x', check=True)"
    subprocess.run([sys.executable, "-c", f"{code}; sys.exit('asyncio' in sys.modules)"], check=True)


def test_the_blocking_client_works_inside_a_loop_and_its_streams_outlast_that(scratch):
    async def begin():
        job = scratch.start("echo one; until [ -e after-loop ]; do sleep 0.05; done; echo two")
        events = job.follow()
        return next(events).text, events

    first, events = asyncio.run(begin())
    scratch.write("after-loop", "")
    assert [first, *(event.text for event in events)] == ["one\n", "two\n"]


def test_tasks_share_a_client_and_a_waiting_one_holds_up_no_other(with_scratch):
    async def scenario(scratch):
        waiting = asyncio.create_task(scratch.run("until [ -e shared ]; do sleep 0.05; done"))
        results = await asyncio.gather(*(scratch.run("cat", stdin=str(number)) for number in range(12)))
        await scratch.write("shared", "")
        return [result.stdout for result in results], (await waiting).ok

    assert with_scratch(scenario) == ([str(number) for number in range(12)], True)


def test_a_client_can_be_used_by_one_loop_after_another(client):
    code = (
        "import asyncio, runwatch; c = runwatch.AsyncClient(); asyncio.run(c.runs()); asyncio.run(c.runs())"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("form", [bytes, io.BytesIO, lambda data: yielding(data[:5], b"", data[5:])])
def test_stdin_arrives_whole_in_each_form(with_scratch, form):
    assert (
        with_scratch(lambda scratch: scratch.run("sha256sum", stdin=form(DATA))).stdout.split()[0] == DIGEST
    )


def test_stdin_is_sent_again_after_the_supervisor_is_killed(with_scratch, scratch):
    async def pieces():
        yield DATA[: 3 << 20]  # the command reads nothing yet, so the supervisor dies with most of this
        with SupervisorClient() as inner:
            os.kill(inner.call(GetStatus()).pid, signal.SIGKILL)
        await asyncio.to_thread(scratch.write, "killed", "")
        yield DATA[3 << 20 :]

    command = "until [ -e killed ]; do sleep 0.05; done; sha256sum"
    assert with_scratch(lambda target: target.run(command, stdin=pieces())).stdout.split()[0] == DIGEST


def test_a_source_of_stdin_that_fails_cancels_the_run_and_is_raised(with_scratch, client):
    async def failing():
        yield b"part"
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        with_scratch(lambda scratch: scratch.run("cat", stdin=failing()))
    assert client.runs(limit=1)[0].status is Status.CANCELLED


def test_closing_waits_for_stdin_but_not_for_a_source_whose_run_has_ended(with_scratch, client):
    never = queue.Queue()

    async def scenario(scratch):
        await scratch.start("true", stdin=iter(never.get, None))
        return (await scratch.start("sha256sum", stdin=DATA)).id

    assert client.get_run(with_scratch(scenario)).wait().stdout.split()[0] == DIGEST
    never.put(None)


def test_the_blocking_client_refuses_an_async_stdin(scratch):
    with pytest.raises(InvalidInput, match="needs AsyncClient"):
        scratch.run("cat", stdin=yielding(b""))


def test_cancelling_run_cancels_the_run(with_scratch, client):
    def printing():
        return [run for run in client.runs() if "302" in run.command[-1] and run.stdout_bytes]

    async def scenario(scratch):
        task = asyncio.create_task(scratch.run("echo ready; sleep 302"))
        [run] = await asyncio.to_thread(until, printing)
        await cancel(task)
        return run.id

    assert client.get_run(with_scratch(scenario)).wait().run.status is Status.CANCELLED


@pytest.mark.parametrize(("key", "is_stopped"), [(None, True), ("findable", False)])
def test_a_start_that_is_cancelled_before_its_reply_stays_only_with_a_key(
    with_scratch, client, key, is_stopped
):
    async def scenario(scratch):
        task = asyncio.create_task(scratch.start(["sleep", "303"], key=key))
        await asyncio.sleep(0)
        await cancel(task)

    with_scratch(scenario)
    [run] = client.runs(limit=1)
    assert (run.command, run.stopping or run.status is Status.CANCELLED) == (("sleep", "303"), is_stopped)
    client.get_run(run.id).cancel()


def test_cancelling_wait_or_follow_leaves_the_run_going(with_scratch):
    async def scenario(scratch):
        job = await scratch.start("until [ -e spared ]; do sleep 0.05; done; echo done")
        for waiting in (job.wait(), anext(job.follow())):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.05):
                    await waiting
        await scratch.write("spared", "")
        return [event.text async for event in job.follow()], (await job.wait()).ok

    assert with_scratch(scenario) == (["done\n"], True)


def test_copies_report_on_the_loop_and_an_error_of_the_progress_stops_them(with_scratch):
    back, threads = io.BytesIO(), set()

    async def scenario(scratch):
        await scratch.upload(io.BytesIO(DATA), "copies/data")
        with pytest.raises(ZeroDivisionError):
            await scratch.upload(io.BytesIO(bytes(len(DATA))), "copies/data", progress=lambda *_: 1 / 0)
        await scratch.download(
            "copies/data", back, progress=lambda *_: threads.add(threading.current_thread())
        )

    with_scratch(scenario)
    assert (hashlib.sha256(back.getvalue()).hexdigest(), threads) == (DIGEST, {threading.current_thread()})


@pytest.mark.parametrize("direction", ["upload", "download"])
def test_a_cancelled_copy_changes_nothing(with_scratch, scratch, tmp_path, direction):
    scratch.run(f"mkdir {direction}; truncate -s 4G {direction}/file", check=True)
    (folder := tmp_path / "local").mkdir()
    (local := folder / "file").touch()
    os.truncate(local, 5 << 30)

    async def scenario(target):
        begun, paths = asyncio.Event(), [local, f"{direction}/file"][:: 1 if direction == "upload" else -1]
        task = asyncio.create_task(getattr(target, direction)(*paths, progress=lambda *_: begun.set()))
        await begun.wait()
        await cancel(task)

    with_scratch(scenario)
    until(lambda: [entry.size for entry in scratch.list_folder(direction).entries] == [4 << 30])
    assert [path.stat().st_size for path in folder.iterdir()] == [5 << 30]


@pytest.mark.parametrize("moment", ["creating", "in the block"])
def test_a_cancelled_task_leaves_no_sandbox(client, with_engine, engine, moment):
    async def use(async_client, entered):
        async with await async_client.sandbox("abandoned") as box:
            entered.set()
            await box.run(["sleep", "304"])

    async def main():
        async with AsyncClient() as async_client:
            task = asyncio.create_task(use(async_client, entered := asyncio.Event()))
            await (asyncio.sleep(0) if moment == "creating" else entered.wait())
            await cancel(task)
            return await async_client.sandboxes()

    assert asyncio.run(main()) == []
    assert not engine.docker("ps", "--all", "--quiet", "--filter", "name=abandoned")
