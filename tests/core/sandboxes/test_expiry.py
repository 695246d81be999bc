from datetime import UTC, datetime, timedelta

import pytest

from runwatch.core.client.connection import supervisor_alive
from runwatch.core.model.errors import Conflict, InvalidInput, NotFound
from runwatch.core.model.sandboxes import ExtendSandbox, RemoveSandbox
from tests.core.sandboxes.factory import on_each_isolation, on_each_provider
from tests.waiting import until

SHORT = 3000


def past(moment, seconds=0):
    until(lambda: datetime.now(UTC) > moment + timedelta(seconds=seconds))


@on_each_provider
@pytest.mark.slow
def test_with_a_supervisor_one_expires_and_one_with_a_run_lasts_until_that_ends(factory):
    busy = factory.create(ttl_ms=SHORT)
    run = busy.start_ready("echo ready; read -r line; echo $line", stdin=True, tty=True)
    idle = factory.create(ttl_ms=1000)
    until(lambda: factory.present() == {busy.sandbox.id})
    assert datetime.now(UTC) >= idle.sandbox.expires_at
    for ask in (lambda: factory.status(idle), lambda: idle.start("true")):
        with pytest.raises(NotFound, match=f"{idle.sandbox.target} has expired"):
            ask()
    until(lambda: ("sandbox.end", "expired") in factory.audited(idle.sandbox.target))

    past(busy.sandbox.expires_at, 3.5)
    status = factory.status(busy)
    assert (status.health, status.time_left_ms, status.active_runs) == ("healthy", 0, 1)
    busy.client.write_input(run.id, [b"last\n"])
    assert busy.result(run).ending == ("succeeded", 0)
    until(lambda: not factory.present())


@on_each_isolation
@pytest.mark.slow
def test_with_no_supervisor_the_deadline_an_extension_and_a_run_all_count(factory):
    extended = factory.create(ttl_ms=SHORT)
    factory.call(ExtendSandbox(extended.sandbox.id, 600_000))
    busy = factory.create(ttl_ms=SHORT + 5000)
    idle = factory.create(ttl_ms=SHORT)
    run = busy.start_ready("echo ready; sleep 2; echo done; exit 7")
    factory.site.kill_supervisor()
    until(lambda: idle.sandbox.id not in factory.running())
    past(busy.sandbox.expires_at, 3.5)
    assert not supervisor_alive(factory.site.client.paths)
    assert factory.running() == {extended.sandbox.id, busy.sandbox.id}

    result = busy.result(run)
    assert (result.ending, result.stdout) == (("failed", 7), b"ready\ndone\n")
    until(lambda: factory.present() == {extended.sandbox.id})
    with pytest.raises(NotFound, match="has expired"):
        factory.status(idle)
    assert 580_000 < factory.status(extended).time_left_ms < 600_000


@on_each_provider
@pytest.mark.slow
def test_neither_an_extension_nor_a_run_takes_it_past_the_maximum(factory):
    factory.configure('ttl = "1h"\nmax_ttl = "10m"')
    box = factory.create(ttl_ms=60_000)
    with pytest.raises(InvalidInput, match=r"past its maximum age; add (9m|8m59s) at most"):
        factory.call(ExtendSandbox(box.sandbox.id, 3_600_000))
    longest = factory.call(ExtendSandbox(box.sandbox.id))
    assert abs(longest.expires_at - longest.max_expires_at) < timedelta(seconds=1)
    with pytest.raises(Conflict, match="maximum age"):
        factory.call(ExtendSandbox(box.sandbox.id))
    factory.call(RemoveSandbox(box.sandbox.id))

    factory.configure('max_ttl = "5s"')
    result = factory.create().run("echo before; sleep 100")
    assert (result.run.status, result.stdout) == ("cancelled", b"before\n")
    assert "maximum age of 5s" in result.run.reason
    until(lambda: not factory.present())


@pytest.mark.slow
def test_the_maximum_holds_with_no_supervisor_whatever_the_command_does(docker):
    docker.configure('max_ttl = "5s"')
    box = docker.create()
    run = box.start_ready(
        "cd /dev/.runwatch; echo '99999999999|99999999999' | tee deadline last; echo ready; sleep 100"
    )
    docker.site.kill_supervisor()
    until(lambda: not docker.running())
    assert box.result(run).run.status == "lost"
    until(lambda: not docker.present())


def test_a_live_sandbox_keeps_the_supervisor(open_factory):
    factory = open_factory()
    factory.configure('[supervisor]\nidle_exit = "100ms"')
    factory.site.client.stop_supervisor()
    box = factory.create(ttl_ms=2000)
    factory.site.client.close()
    until(lambda: not supervisor_alive(factory.site.client.paths))
    assert datetime.now(UTC) > box.sandbox.expires_at
    assert not factory.present()
