"""Timeouts and cancels end every process of the run, and no other."""

import pytest

from runwatch.core.model.audit import ListAudit
from tests.lab import images
from tests.waiting import until

pytestmark = pytest.mark.one_of("site", "image")

ESCAPES = {
    "a child": "sleep {n} &",
    "an orphan": "(sleep {n} &)",
    "a new session": "(setsid sleep {n} &)",
    "a new session with no environment": "(setsid env -i sleep {n} &)",
    "one with its own limits": "({{ ulimit -x 9 || ulimit -w 9; }} 2>/dev/null; setsid sleep {n} &)",
    "one that ignores TERM": "(trap '' TERM; setsid sleep {n} &)",
    "one that is stopped": "sleep {n} & sleep 0.1; kill -STOP $!",
}


@pytest.mark.parametrize("prelude", ["", "trap '' TERM; "])
def test_a_timeout_keeps_the_output_and_leaves_no_process(site, prelude):
    result = site.run(f"{prelude}echo before; sleep 3; touch ./late", timeout_ms=1000, grace_ms=1000)
    assert (result.run.status, result.stdout) == ("timed_out", b"before\n")
    assert "timeout of 1s" in result.run.reason
    assert result.run.duration_ms >= (1950 if prelude else 950)
    assert site.sleepers(3) == 0
    assert site.look("grep -ls 'touch ./l[a]te' /proc/[0-9]*/cmdline; ls ./lat? 2>/dev/null") == ""


def test_a_cancel_finds_processes_that_detached_and_spares_all_others(site):
    bystander = site.start_ready("echo ready; sleep 410")
    site.run("sleep 411 & echo $! >./daemon")
    run = site.start_ready(
        "\n".join([*(text.format(n=412) for text in ESCAPES.values()), "echo ready; wait"]), grace_ms=300
    )
    until(lambda: site.sleepers(412) == len(ESCAPES), "all of them to start")
    assert site.cancel(run, reason="enough").stopping
    result = site.result(run)
    assert (result.run.status, result.run.reason) == ("cancelled", "it was cancelled by owner (enough)")
    assert (site.sleepers(410), site.sleepers(411), site.sleepers(412)) == (1, 1, 0)
    site.look("kill $(cat ./daemon)")
    site.result(site.cancel(bystander))


def test_a_command_may_clean_up_in_its_grace_period(site):
    run = site.start_ready("trap 'sleep 0.3; echo cleaned; exit 0' TERM; echo ready; sleep 413 & wait")
    site.cancel(run)
    result = site.result(run)
    assert (result.stdout, result.ending) == (b"ready\ncleaned\n", ("cancelled", 0))
    entries = site.call(ListAudit(run=run.id))[::-1]
    assert [(entry.action, entry.outcome) for entry in entries] == [
        ("run.start", "accepted"),
        ("run.cancel", "accepted"),
        ("run.end", "cancelled"),
    ]


def test_a_command_that_keeps_forking_is_stopped(site):
    run = site.start_ready(
        "trap '' TERM; echo ready; while :; do (sleep 414 &); sleep 0.01; done", grace_ms=100
    )
    site.cancel(run)
    assert site.result(run).run.status == "cancelled"
    assert site.sleepers(414) == 0


def test_a_cancel_at_any_moment_of_the_start_leaves_no_process(site):
    for _ in range(10):
        run = site.start(["sleep", "415"])
        site.cancel(run)
        assert site.result(run).run.status == "cancelled"
    assert site.sleepers(415) == 0


def test_cancelling_a_finished_run_changes_nothing(site):
    run = site.run(["true"]).run
    assert site.cancel(run) == run


def test_a_timeout_that_is_not_reached_delays_nothing(site):
    assert site.run(["true"], timeout_ms=3_600_000, idle_timeout_ms=3_600_000).ending == ("succeeded", 0)


def test_an_idle_timeout_counts_from_the_last_output(site):
    result = site.run(
        "for n in 1 2 3 4 5 6; do echo $n >&2; sleep 0.25; done; sleep 416", idle_timeout_ms=1000
    )
    assert (result.run.status, result.stderr.split()[-1]) == ("timed_out", b"6")
    assert "printed nothing for 1s" in result.run.reason
    assert site.sleepers(416) == 0


def test_a_flood_is_cut_at_max_bytes_and_still_times_out(site):
    result = site.run(["yes"], max_bytes=1_000_000, timeout_ms=1500)
    assert (result.run.status, result.run.truncated, result.run.missing_bytes) == ("timed_out", True, 0)
    assert 900_000 < len(result.stdout) <= 1_000_000 < result.run.stdout_bytes
    assert "leaves out output" in result.remarks
    assert site.supervisor_memory() < 150_000_000


@pytest.mark.parametrize("image", [images.BUSYBOX, images.GNU])
def test_a_parent_is_told_to_stop_before_its_children_are(open_site, engine, image):
    """Else a script that waits for one ends without its trap. /proc lists the process 100 before 20."""
    site = open_site(engine, image)
    script = """trap 'echo cleaned; exit' TERM
        while [ "${!:-0}" -lt 199 ]; do sleep 417 & [ "$first" ] || [ $! -lt 100 ] || first=$!; done
        echo ready; wait $first"""
    run = site.start_ready(script)
    site.cancel(run)
    assert site.result(run).stdout == b"ready\ncleaned\n"
