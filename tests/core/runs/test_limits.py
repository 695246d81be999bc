"""Caps on the log, slow readers, a full disk here, the queue, keys and refused requests."""

import hashlib
import os
import time
from itertools import chain, islice

import pytest

from runwatch.core.model import errors
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.logs import ReadLines
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import GetSpec, ListRuns, Prune, WaitRun
from tests import sites
from tests.waiting import until

pytestmark = pytest.mark.extended


def numbers(last):
    return "".join(f"{number}\n" for number in range(1, last + 1)).encode()


def attached_stdout(replies):
    """As `exec` does it: whatever comes twice is skipped, and nothing may be missing."""
    written = bytearray()
    for reply in replies:
        for event in reply.events:
            if event.stream is Stream.STDOUT:
                assert event.offset <= len(written)
                written += event.data[len(written) - event.offset :]
    return bytes(written), reply.run


@pytest.fixture
def here(open_site):
    return open_site()


@pytest.mark.parametrize("size", [499, 500, 501, 999, 1000])
def test_output_up_to_max_bytes_is_whole(here, size):
    result = here.run(f"seq 1 1000 | head -c {size}", max_bytes=1000)
    assert (result.stdout, result.run.truncated, result.remarks) == (numbers(1000)[:size], False, "")


def test_past_max_bytes_the_log_keeps_the_start_a_mark_and_the_end_of_each_stream(here):
    run = here.start("seq 1 100000; sleep 0.1; seq 1 1000 >&2", max_bytes=1000, attach=True)
    result = here.result(run, attach=True)
    assert [event.stream for event in result.events][-3:] == [Stream.SYSTEM, Stream.STDOUT, Stream.STDERR]
    assert (result.stdout, result.stderr) == (
        numbers(100_000)[:500] + numbers(100_000)[-250:],
        numbers(1000)[-250:],
    )
    assert (result.run.truncated, result.run.missing_bytes, result.run.stdout_bytes) == (True, 0, 588_895)


def test_past_the_logs_limit_unwatched_output_counts_as_missing(here):
    here.configure('[limits]\nlog_size = "1MiB"')
    result = here.run("seq 1 1000000")
    assert result.stdout == numbers(10**6)[: (1 << 20) - (128 << 10)] + numbers(10**6)[-(64 << 10) :]
    assert (result.run.truncated, result.run.missing_bytes) == (
        True,
        len(numbers(10**6)) - len(result.stdout),
    )


@pytest.mark.parametrize("no_log", [False, True])
@pytest.mark.parametrize("kills", [0, 3])
def test_an_attached_reader_gets_every_byte_that_the_log_does_not_keep(here, no_log, kills):
    here.configure('[limits]\nlog_size = "1MiB"')
    run = here.start("seq 1 3000000", attach=True, no_log=no_log)

    def interrupted(replies):
        for _ in range(kills):
            yield from islice(replies, 3)
            here.kill_supervisor()
        yield from replies

    written, ended = attached_stdout(interrupted(here.follow(run, attach=True)))
    assert hashlib.sha256(written).digest() == hashlib.sha256(numbers(3_000_000)).digest()
    assert (ended.status, ended.truncated, ended.missing_bytes) == ("succeeded", True, 0)
    assert len(here.result(run).stdout) == (0 if no_log else (1 << 20) - (64 << 10))


@pytest.mark.parametrize("fault", ["cut", "restart"])
@pytest.mark.slow
def test_an_attached_reader_that_is_blocked_through_a_break_misses_nothing(open_site, remote, fault):
    site = open_site(remote, over_ssh=True)
    run = site.start("seq 1 3000000", attach=True, no_log=True)
    replies = site.follow(run, attach=True)
    first = next(replies)

    def standing_still(seconds):
        before, deadline = site.show(run).stdout_bytes, time.monotonic() + seconds
        until(lambda: time.monotonic() > deadline)
        return site.show(run).stdout_bytes == before > 0

    until(lambda: standing_still(0.3), "the run to be held up by its reader")
    remote.cut() if fault == "cut" else site.client.stop_supervisor()
    until(lambda: standing_still(2.5) and site.show(run).connected, "the run to be held up again")
    written, ended = attached_stdout(chain([first], replies))
    assert (written == numbers(3_000_000), ended.missing_bytes) == (True, 0)


def test_a_reader_that_delays_the_news_of_the_exit_does_not_lengthen_the_run(here):
    run = here.start("seq 1 100000; sleep 0.2; touch ./exited", attach=True, no_log=True)
    replies = here.follow(run, attach=True)
    next(replies)
    until(lambda: here.look("ls ./exited"))
    exited_by = time.time()
    until(lambda: time.time() > exited_by + 1)
    ended = list(replies)[-1].run
    assert ended.duration_ms >= 190
    assert ended.finished_at.timestamp() < exited_by + 0.7


def test_a_run_goes_on_when_its_attached_reader_leaves(here):
    run = here.start("seq 1 3000000", attach=True, no_log=True)
    replies = here.follow(run, attach=True)
    next(reply for reply in replies if reply.events)
    replies.close()
    assert here.call(WaitRun(run.id)).status == "succeeded"


def test_a_stopped_follower_holds_up_neither_the_run_nor_another_reader(here):
    run = here.start("sleep 0.2; head -c 200000000 /dev/zero", attach=True)
    stopped = here.follow(run, attach=True)
    next(stopped)
    assert sum(len(event.data) for reply in here.follow(run) for event in reply.events) == 200_000_000
    assert here.supervisor_memory() < 150_000_000
    assert sum(len(event.data) for reply in stopped for event in reply.events) == 200_000_000


def test_a_crowd_of_slow_followers_takes_little_memory(here):
    run = here.call(WaitRun(here.start("head -c 4000000 /dev/zero").id))
    feeds = [here.follow(run) for _ in range(150)]
    feeds = [chain([next(feed)], feed) for feed in feeds]
    assert {sum(len(event.data) for reply in feed for event in reply.events) for feed in feeds} == {4_000_000}
    assert here.supervisor_memory() < 150_000_000


def test_a_flood_is_exact_beside_many_other_runs(here):
    for run in [here.start(["sleep", "453"]) for _ in range(32)]:
        here.call(WaitRun(run.id, until_started=True))
    assert here.run("seq 1 2000000").stdout == numbers(2_000_000)


def test_a_tail_and_a_cursor_start_where_they_should(here):
    run = here.run("seq 1 100000; sleep 0.1; printf open").run
    assert here.result(run, tail=3).stdout == b"99999\n100000\nopen"
    assert here.result(run, tail=0).events == []
    assert here.result(run, tail=10**6).stdout == numbers(100_000) + b"open"
    assert here.result(run, after=run.last_seq - 1).stdout == b"open"
    assert here.result(run, after=10**9).events == []
    assert [line.text for line in here.call(ReadLines(run.id, 49_999, 2)).lines] == ["50000", "50001"]


def test_logs_stop_short_of_a_full_disk_and_cancel_and_prune_still_work(tmp_path, engine, home):
    with sites.small_disk(tmp_path, "24m") as disk, sites.opened(disk / "home", engine) as site:
        waiting = site.start_ready("echo ready; sleep 450")
        flood = site.run("seq 1 5000000")
        assert flood.ending == ("succeeded", 0)
        assert flood.stdout.endswith(b"\n5000000\n")
        assert "the disk is nearly full" in flood.remarks
        assert flood.run.missing_bytes == flood.run.stdout_bytes - len(flood.stdout) > 0
        assert os.statvfs(disk).f_bavail > 0
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(24 << 20))
        site.cancel(waiting)
        assert (site.result(waiting).run.status, site.sleepers(450)) == ("cancelled", 0)
        assert site.call(Prune(everything=True)).runs == 2
        assert site.run(["echo", "again"]).stdout == b"again\n"


def test_runs_past_a_hosts_limit_queue_in_order_and_survive_a_restart(here):
    here.configure("[limits]\nruns_per_host = 1\nqueued_per_host = 3")
    first = here.start_ready("echo ready; sleep 451")
    queued = [here.start(f"echo {name} >>order; cat order", timeout_ms=500) for name in "abc"]
    with pytest.raises(errors.TooMany, match="3 queued"):
        here.start(["true"])
    assert here.call(WaitRun(queued[0].id, until_started=True)).status == "queued"
    cancelled = here.result(here.cancel(queued[1])).run
    assert (cancelled.status, cancelled.started_at) == ("cancelled", None)
    here.kill_supervisor()
    assert [run.id for run in here.call(ListRuns(statuses=("queued",)))] == [queued[2].id, queued[0].id]
    here.cancel(first)
    assert here.result(queued[2]).stdout == b"a\nc\n"


def test_the_same_key_returns_the_first_run_and_starts_nothing(here):
    def start():
        own = sites.Site(here.home)
        with own.client:
            return own.start("echo once >>count", key="deploy-1")

    with sites.in_background(start) as one, sites.in_background(start) as other:
        run = start()
    here.result(run)
    here.kill_supervisor()
    assert {one[0].id, other[0].id, start().id} == {run.id}
    assert here.look("cat count") == "once"
    with pytest.raises(errors.Conflict, match=run.id):
        here.start("echo other", key="deploy-1")


@pytest.mark.parametrize(
    ("command", "options", "error", "message"),
    [
        ([], {}, errors.InvalidInput, "no program"),
        (["echo", "x" * (128 << 10)], {}, errors.TooLarge, "128 KiB"),
        (["echo"], {"env": {"A": "é" * (64 << 10)}}, errors.TooLarge, "128 KiB"),
        (["echo", *["x" * 100_000] * 11], {}, errors.TooLarge, "1 MiB"),
        (["echo", "a\0b"], {}, errors.InvalidInput, "NUL"),
        (["echo"], {"env": {"A=B": "c"}}, errors.InvalidInput, "NAME=VALUE"),
        (["echo"], {"env": {"RUNWATCH_RUN_ID": "c"}}, errors.InvalidInput, "set by runwatch"),
        (["echo"], {"timeout_ms": 0}, errors.InvalidInput, "above zero"),
        (["echo"], {"secrets": {"a.b": "hush-hush"}}, errors.InvalidInput, "plain name"),
        (
            ["curl", "-H", "key: hush-hush"],
            {"secrets": {"KEY": "hush-hush"}},
            errors.InvalidInput,
            "single quotes",
        ),
    ],
)
def test_a_request_that_could_not_run_is_refused_and_audited(here, command, options, error, message):
    with pytest.raises(error, match=message):
        here.start(command, **options)
    (entry,) = here.call(ListAudit())
    assert (entry.action, entry.outcome, here.call(ListRuns())) == ("run.start", "refused", [])
    assert "hush" not in repr(entry)


def test_a_rerun_has_the_variables_but_only_the_secrets_names(here):
    run = here.run("true", env={"A": "1"}, secrets={"KEY": "hush-hush"}).run
    spec = here.call(GetSpec(run.id))
    assert (spec.env, spec.secret_names, run.env_names) == ({"A": "1"}, ("KEY",), ("A", "KEY"))


def test_pruning_deletes_only_what_is_asked_for_and_keeps_the_records(here):
    old, middle, new = (here.run("seq 1 20000").run for _ in range(3))
    going = here.start_ready("echo ready; sleep 452")
    with pytest.raises(errors.InvalidInput, match="nothing says"):
        here.call(Prune())
    with pytest.raises(errors.Conflict, match="not finished"):
        here.call(Prune(runs=(going.id,)))
    assert here.call(Prune(older_than_ms=3_600_000)).runs == 0
    assert here.call(Prune(everything=True, dry_run=True)).runs == 3
    assert here.call(Prune(max_size=250_000)).runs == 1
    assert [here.show(run).pruned for run in (old, middle, new, going)] == [True, False, False, False]
    assert (here.result(old).events, here.show(old).status) == ([], "succeeded")
    assert {entry.action for entry in here.call(ListAudit(run=old.id))} == {
        "run.start",
        "run.end",
        "log.prune",
    }
    assert not list(here.home.glob(f"logs/*/{old.id}*"))

    here.configure('[retention]\nmax_age = "0.001s"')
    here.client.stop_supervisor()
    until(lambda: here.show(new).pruned and here.show(middle).pruned, "the retention to apply")
    assert here.result(going, follow=False).stdout == b"ready\n"
