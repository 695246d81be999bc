from contextlib import contextmanager

import pytest

from runwatch.core.model import errors
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.batches import (
    CancelBatch,
    FollowBatch,
    MatchTargets,
    RerunFailed,
    StartBatch,
    SummarizeBatch,
)
from runwatch.core.model.hosts import AddHost, EditHost, Endpoint
from runwatch.core.model.runs import Launch, ListRuns, RunOrder, RunSpec
from tests.core.sharing import shared_home
from tests.lab import images
from tests.sites import Site

NAMES = ["near/batch-a", "near/batch-b", "near/batch-c", "far/batch-d"]


@pytest.fixture(scope="module")
def containers(engine, remote):
    for name in "abc":
        engine.container(images.BUSYBOX, "-e", f"NAME={name}", name=f"batch-{name}")
    engine.docker("create", "--name", "batch-stopped", images.BUSYBOX, "true")
    remote.container(images.GNU, "-e", "NAME=d", name="batch-d")
    yield
    engine.remove("batch-a", "batch-b", "batch-c", "batch-stopped")
    remote.remove("batch-d")


@contextmanager
def fleet_in(home, engine, remote):
    Site(home, remote, "batch-d", over_ssh=True).client.close()
    site = Site(home, engine, "batch-a")
    with site.client:
        yield site


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, containers, engine, remote):
    with shared_home(tmp_path_factory) as home, fleet_in(home, engine, remote) as site:
        yield site


@pytest.fixture
def own_fleet(home, containers, engine, remote):
    """For a test that changes the hosts."""
    with fleet_in(home, engine, remote) as site:
        yield site


def start(site, script, targets=NAMES, parallel=None, **launch):
    spec = RunSpec(target="", command=("sh", "-c", script), no_log=launch.pop("no_log", False))
    return site.call(StartBatch(tuple(targets), spec, Launch(**launch), parallel))


def follow(site, batch, **options):
    output, ended = {}, {}
    for reply in site.client.stream(FollowBatch(batch, **options)):
        output[reply.run_id] = output.get(reply.run_id, b"") + b"".join(event.data for event in reply.events)
        ended |= {reply.run_id: reply.run} if reply.run else {}
    return {run.target: (output[run.id], run) for run in ended.values()}


def test_globs_and_lists_match_running_targets_and_never_guess(own_fleet, engine):
    def match(pattern):
        return [target.target for target in own_fleet.call(MatchTargets(pattern))]

    assert sorted(match("batch-*")) == sorted(NAMES)
    assert match("f*/batch-?, near/batch-[ab],batch-a,local/scratch") == [
        NAMES[3],
        *NAMES[:2],
        "local/scratch",
    ]
    for pattern in ("scr*", "near/batch-a,nope-*", "nohost/*"):
        with pytest.raises(errors.NotFound):
            match(pattern)
    with pytest.raises(errors.TooLarge, match="1,000"):
        match(",".join(f"near/{number}" for number in range(1001)))
    own_fleet.call(AddHost("twin", Endpoint(url=engine.docker_host)))
    assert len(match("batch-*")) == 4
    hosts = own_fleet.home / "hosts.toml"
    hosts.write_text(hosts.read_text().replace(engine.docker_host, "unix:///no/engine"))
    assert match("far/batch-*") == [NAMES[3]]
    with pytest.raises(errors.HostUnreachable, match="could match on 'near'"):
        match("batch-*")


def test_identical_results_are_grouped_and_only_the_failures_are_rerun(fleet):
    script = "case $NAME in a|d) echo same;; b) echo diff;; c) echo bad >&2; exit 3;; esac"
    runs = start(fleet, script, [*NAMES, "near/batch-gone"])
    batch = runs[0].batch
    assert {target: output for target, (output, _) in follow(fleet, batch).items()} == dict(
        zip([*NAMES, "near/batch-gone"], [b"same\n", b"diff\n", b"bad\n", b"same\n", b""], strict=True)
    )
    groups = fleet.call(SummarizeBatch(runs[1].id)).groups
    assert [
        ([run.target[-1] for run in group.runs], group.runs[0].status, group.last_lines) for group in groups
    ] == [
        (["c"], "failed", ["bad"]),
        (["e"], "not_started", []),
        (["a", "d"], "succeeded", ["same"]),
        (["b"], "succeeded", ["diff"]),
    ]
    again = fleet.call(RerunFailed("last"))
    assert [run.target for run in again] == ["near/batch-c", "near/batch-gone"]
    assert again[0].batch != batch
    assert len(fleet.call(ListAudit(text=f"RERUN {batch}"))) == 2
    follow(fleet, again[0].batch)
    follow(fleet, start(fleet, "true")[0].batch)
    with pytest.raises(errors.Conflict, match="nothing to rerun"):
        fleet.call(RerunFailed("last"))


def test_the_limit_on_how_many_at_once_holds_across_a_restart(fleet):
    batch = start(fleet, "sleep 0.3", parallel=2)[0].batch
    fleet.kill_supervisor()
    runs = [run for _, run in follow(fleet, batch).values()]
    assert {run.status for run in runs} == {"succeeded"}
    assert max(sum(o.started_at <= run.started_at < o.finished_at for o in runs) for run in runs) <= 2


def test_cancelling_a_batch_starts_none_of_its_queued_runs(fleet):
    runs = start(fleet, "echo ready; sleep 480", parallel=1)
    fleet.await_output(runs[0])
    fleet.call(CancelBatch(runs[0].batch))
    ended = [run for _, run in follow(fleet, runs[0].batch).values()]
    assert ({run.status for run in ended}, sum(bool(run.started_at) for run in ended)) == ({"cancelled"}, 1)


def test_an_attached_reader_gets_unlogged_output_and_a_key_starts_one_batch(fleet):
    runs = start(fleet, "seq 1 200000", attach=True, no_log=True, key="k")
    assert {len(output) for output, _ in follow(fleet, runs[0].batch, attach=True).values()} == {1_288_895}
    assert [run.id for run in start(fleet, "seq 1 200000", no_log=True, key="k")] == [run.id for run in runs]
    assert len(fleet.call(SummarizeBatch("last")).groups) == 4


def test_a_read_only_host_refuses_a_whole_batch_and_a_run_that_was_queued(own_fleet):
    first, queued = start(own_fleet, "echo ready; sleep 481", [NAMES[0], NAMES[3]], parallel=1)
    own_fleet.await_output(first)
    own_fleet.call(EditHost("far", read_only=True))
    with pytest.raises(errors.NotAllowed, match="read-only"):
        start(own_fleet, "true")
    own_fleet.cancel(first)
    assert (own_fleet.result(queued).run.status, len(own_fleet.call(ListRuns()))) == ("denied", 2)


def test_runs_are_searched_and_sorted_over_the_whole_history(open_site):
    site = open_site()
    slow, odd, quick = (
        site.run(script).run for script in ("sleep 0.3", "echo '100% \"中\"'; exit 1", "true")
    )
    assert site.call(ListRuns(text='ECHO "中" 100%')) == [odd]
    assert site.call(ListRuns(text="%")) == [odd]
    assert site.call(ListRuns(order=RunOrder.LONGEST, limit=1)) == [slow]
    assert site.call(ListRuns(order=RunOrder.STATUS)) == [odd, quick, slow]
    assert site.call(ListRuns(reverse=True, skip=1, principal="owner")) == [odd, quick]
    assert site.call(ListRuns(principal="nobody")) == []
