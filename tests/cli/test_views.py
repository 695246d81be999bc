"""What real hosts can't be made to do on cue."""

import threading
from datetime import UTC, datetime

import pytest

from runwatch.cli import exits
from runwatch.cli.following.relay import Relay
from runwatch.cli.views.hosts import host_finding, print_finding, print_hosts
from runwatch.cli.views.runs import print_run, print_runs
from runwatch.cli.views.targets import print_targets
from runwatch.core.model.hosts import HostInfo, HostListing, HostState, Target, TargetState
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import Guarantee, Run, Status
from tests.waiting import until

NOW = datetime.now(UTC)


def run(status=Status.SUCCEEDED, **fields):
    return Run(id="1", target="a/b", command=("x",), status=status, principal="p", created_at=NOW, **fields)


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
    assert exits.of_run(record, undelivered=undelivered) == status
