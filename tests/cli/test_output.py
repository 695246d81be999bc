"""What real hosts can't be made to do on cue."""

import threading
from datetime import UTC, datetime

import pytest

from runwatch.cli import exits
from runwatch.cli.batches import LONGEST_LINE, prefixed_relays, say_summary
from runwatch.cli.commands.hosts import host_finding, print_finding, print_hosts
from runwatch.cli.commands.runs import print_run, print_runs
from runwatch.cli.commands.targets import print_targets
from runwatch.cli.output import Relay, StatusReporter
from runwatch.core.model.batches import BatchSummary, ResultGroup
from runwatch.core.model.hosts import HostInfo, HostListing, HostState, Target, TargetState
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import Guarantee, Run, Status
from tests.waiting import until

NOW = datetime.now(UTC)


def run(status=Status.SUCCEEDED, **fields):
    fields = {"id": "1", "target": "a/b"} | fields
    return Run(command=("x",), status=status, principal="p", created_at=NOW, **fields)


def listing(host, **fields):
    target = Target(target=f"{host}/web", host=host, name="web", id="1", state=TargetState.RUNNING, **fields)
    return HostListing(HostInfo(name=host, kind="local", url="local", state=HostState.UP), [target])


def test_what_is_not_isolated_says_so_wherever_it_is_shown(capfd):
    bare, record = listing("local", isolated=False), run(missing_guarantees=(Guarantee.ISOLATION,))
    print_targets([bare])
    print_hosts([bare.host])
    print_finding(host_finding(bare.host))
    print_runs([record])
    print_run(record)
    assert capfd.readouterr().out.count("not isolated") == 5


def test_a_fast_host_is_printed_before_a_slow_one_answers(capfd):
    answer = threading.Event()

    def listings():
        yield listing("fast")
        answer.wait()
        yield listing("slow")

    printer = threading.Thread(target=print_targets, args=[listings()], daemon=True)
    printer.start()
    until(lambda: "fast/web" in capfd.readouterr().out)
    answer.set()
    printer.join()
    assert capfd.readouterr().out.split() == ["slow/web", "running"]


def test_an_empty_list_of_targets_says_so(capfd):
    assert print_targets([HostListing(listing("bare").host, [])])
    assert capfd.readouterr() == ("", "runwatch: there are no targets\n")


def test_repeated_output_is_written_once_and_a_gap_is_not_counted(capfd):
    relay = Relay()
    parts = [(0, b"abc"), (0, b"ab"), (2, b"cde"), (9, b"j"), (8, b"ij")]
    relay.deliver(Event(-1, NOW, Stream.STDOUT, data, offset) for offset, data in parts)
    relay.deliver([Event(0, NOW, Stream.STDERR, b"E", 0), Event(1, NOW, Stream.SYSTEM, b"a gap\n", 0)])
    assert (*capfd.readouterr(), relay.delivered) == ("abcdej", "E\nrunwatch: a gap\n", 7)


@pytest.mark.parametrize(
    ("record", "undelivered", "status"),
    [
        (run(exit_code=0, missing_bytes=1), 0, 125),
        (run(exit_code=0), 1, 125),
        (run(Status.FAILED, exit_code=3, missing_bytes=1), 0, 3),
        (run(Status.FAILED), 0, 125),
        (run(Status.LOST, exit_code=0), 0, 125),
        (run(Status.DENIED), 0, 125),
        (run(Status.CANCELLED, exit_code=0), 0, 130),
    ],
)
def test_an_outcome_in_doubt_never_exits_0(record, undelivered, status):
    assert exits.of_run(record, inexact=bool(undelivered)) == status
    assert exits.of_batch([run(exit_code=0), record], inexact=bool(undelivered)) != 0


def test_a_line_with_no_end_is_let_go_in_pieces_of_whole_characters(capfd):
    relay, data = prefixed_relays([run()])["1"], "€".encode() * LONGEST_LINE
    relay.deliver(Event(0, NOW, Stream.STDOUT, data[at : at + 1000], at) for at in range(0, len(data), 1000))
    early = capfd.readouterr().out
    relay.end()
    assert early.count("€") * 3 >= len(data) - LONGEST_LINE
    assert (early + capfd.readouterr().out).replace("a/b | ", "").replace("\n", "") == data.decode()


def test_a_hosts_lost_link_is_told_once_for_all_its_runs(capfd):
    reporter = StatusReporter()
    for run_id, connected in (("1", False), ("2", False), ("3", True), ("1", True), ("2", True)):
        reporter.report_link(run(Status.RUNNING, id=run_id, connected=connected))
    assert [line.partition(" a ")[2] for line in capfd.readouterr().err.splitlines()] == [
        "is lost; reconnecting",
        "is back",
    ]


def test_the_summary_of_a_thousand_different_results_is_short_and_stays_text(capfd):
    runs = [
        run(Status.FAILED if n < 500 else Status.SUCCEEDED, id=str(n), target=f"a/{n}") for n in range(1000)
    ]
    say_summary(BatchSummary("b", [ResultGroup([each], ["1%\r\x1b[31m9%\x1b]0;x\x07\r"]) for each in runs]))
    text = capfd.readouterr().err
    assert len(text.splitlines()) < 40
    for part in ("500 of 1000 succeeded", "490 more results", "and 488 more", "| 9%\n"):
        assert part in text
    assert "\x1b" not in text and "\x07" not in text
