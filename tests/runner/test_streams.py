"""Output and input by their offsets, on pipes and on a terminal."""

import random
import time

import pytest

from runwatch.core.runner import protocol
from runwatch.core.runner.protocol import Kind, Option, State
from tests.runner.driver import AWAIT_GO, unshared

pytestmark = pytest.mark.one_of("build")

MEGABYTE = 1 << 20
MORE_THAN_MEMORY = 20 * MEGABYTE
END_INPUT = protocol.frame(Kind.END_INPUT)
TYPED = Option.WITH_INPUT | Option.ON_TERMINAL


@pytest.fixture
def flood(tmp_path):
    """Return bytes that don't fit in the runner's memory, which are also in the file `flood`."""
    data = random.Random(1).randbytes(MORE_THAN_MEMORY + 123)
    (tmp_path / "flood").write_bytes(data)
    yield data
    (tmp_path / "flood").unlink()


@pytest.fixture
def spill_folder(tmp_path):
    (tmp_path / "spill").mkdir()
    return tmp_path / "spill"


def flood_during_a_break(runner, options=0, **keywords):
    runner.start(f"echo ready >&2; {AWAIT_GO}; cat flood; touch printed", Option(options), **keywords)
    runner.await_status()
    runner.cut_link()
    runner.go()


def feed(runner, data):
    """Send all of the data and its end, as fast as the window allows."""
    sent, status = 0, runner.await_status()
    while sent < len(data):
        if piece := data[sent : min(sent + 50_000, status.input_consumed + status.input_window)]:
            runner.send(protocol.input_at(sent, piece))
            sent += len(piece)
        else:
            runner.receive()
            status = runner.status
    runner.send(END_INPUT)


def is_whole(received, expected):
    """Compare without having pytest show the difference of megabytes."""
    return received == expected


def test_a_flood_on_both_streams_arrives_whole(runner, flood):
    assert runner.run("cat flood & cat flood >&2; wait").exit_code == 0
    assert is_whole(runner.stdout, flood) and is_whole(runner.stderr, flood)


def test_output_is_sent_again_from_any_offset(runner):
    runner.run("printf 0123456789; printf abcdef >&2")
    runner.attach(3, 5)
    runner.finish()
    assert sorted(runner.pieces) == [(0, 3, b"3456789"), (1, 5, b"f")]


def test_acknowledged_output_is_dropped(runner):
    runner.run("printf 0123456789")
    runner.send(protocol.positions(Kind.ACK, [4, 0]))
    runner.attach()
    runner.finish()
    assert runner.pieces == [(0, 4, b"456789")]


def test_output_that_follows_the_exit_closely_is_kept(runner):
    status = runner.run("(while kill -0 $$; do :; done 2>/dev/null; echo late) & echo early")
    assert (runner.stdout, status.left_open) == (b"early\nlate\n", False)


def test_a_break_spills_to_a_file_with_no_name_and_loses_nothing(runner, reconnect, flood, spill_folder):
    flood_during_a_break(runner, spill_limit=1 << 30, spill_folders=["/nowhere", str(spill_folder)])
    runner.await_file("printed")
    assert list(spill_folder.iterdir()) == []
    relay = reconnect(runner)
    relay.attach(1000)
    assert relay.finish().exit_code == 0
    assert is_whole(relay.stdout, flood[1000:])


@pytest.mark.slow
def test_past_the_spill_limit_the_command_goes_on_and_the_middle_is_a_gap(
    runner, reconnect, flood, spill_folder
):
    flood_during_a_break(runner, spill_limit=MEGABYTE, spill_folders=[str(spill_folder)])
    runner.await_file("printed")
    relay = reconnect(runner)
    relay.attach()
    assert relay.finish().stdout_end == len(flood)
    end_size = len(relay.stdout) - MEGABYTE
    assert 0 < end_size < len(flood) - MEGABYTE
    assert is_whole(relay.stdout, flood[:MEGABYTE] + flood[-end_size:])
    pieces = [piece for piece in relay.pieces if piece.stream == 0]
    assert all(flood.startswith(piece.data, piece.offset) for piece in pieces)


@pytest.mark.slow
def test_with_no_room_a_command_waits_for_a_reader_who_wants_every_byte(start_runner, reconnect, flood):
    awaited, other = start_runner(), start_runner()
    awaited.start(f"{AWAIT_GO}; cat flood", Option.READER_WAITS)
    awaited.await_status()
    awaited.cut_link()
    flood_during_a_break(other)
    other.await_file("printed")  # so the time that any other run is given has passed
    relay = reconnect(awaited)
    relay.attach()
    relay.finish()
    assert is_whole(relay.stdout, flood)


def test_input_larger_than_the_window_arrives_whole(runner, flood):
    runner.start(["cmp", "-", "flood"], Option.WITH_INPUT)
    feed(runner, flood)
    status = runner.finish()
    assert (status.exit_code, status.input_consumed) == (0, len(flood))


def test_a_filter_does_not_stall_when_its_input_takes_all_the_memory(start_runner, tmp_path, flood):
    (tmp_path / "meminfo").write_text("MemAvailable: 30000 kB\n")
    short_of_memory = [
        *unshared("--mount"),
        "sh",
        "-c",
        'mount --bind meminfo /proc/meminfo && exec "$@"',
        "-",
    ]
    runner = start_runner(wrapper=short_of_memory)
    runner.start("cat flood; cat >/dev/null", Option.WITH_INPUT)
    runner.send(protocol.input_at(0, bytes(runner.await_status().input_window)), END_INPUT)
    runner.finish()
    assert is_whole(runner.stdout, flood)


def test_input_that_comes_again_is_given_once(runner):
    runner.start(["cat"], Option.WITH_INPUT)
    runner.send(*map(protocol.input_at, (0, 2, 0, 6), (b"abcd", b"cdef", b"ab", b"g")), END_INPUT)
    runner.finish()
    assert runner.stdout == b"abcdefg"


def test_a_break_is_not_the_end_of_the_input(runner, reconnect):
    runner.start(["cat"], Option.WITH_INPUT)
    runner.send(protocol.input_at(0, b"before "))
    runner.await_output(b"before ")
    runner.cut_link()
    relay = reconnect(runner)
    relay.attach()
    relay.send(protocol.input_at(relay.await_status().input_received, b"after"), END_INPUT)
    relay.finish()
    assert relay.stdout == b"before after"


def test_a_command_that_closes_its_input_is_said_to_take_no_more(runner):
    runner.start(f"exec <&-; echo ready; {AWAIT_GO}", Option.WITH_INPUT)
    runner.await_output()
    runner.send(protocol.input_at(0, b"unwanted"))
    status = runner.await_status(lambda status: status.input_closed)
    assert (status.state, status.input_consumed) == (State.RUNNING, 0)


def test_without_input_a_command_reads_an_end_at_once(runner):
    assert runner.run(["cat"]).exit_code == 0


def test_a_terminal_is_the_commands_own_and_has_the_size_given(runner):
    runner.run("stty size </dev/tty; echo err >&2", Option.ON_TERMINAL, window=(31, 101))
    assert (runner.stdout, runner.stderr) == (b"31 101\r\nerr\r\n", b"")


def test_a_terminal_can_be_resized(runner):
    runner.start("echo ready; read _; stty size", TYPED, window=(24, 80))
    runner.await_output()
    runner.send(protocol.resize(50, 132), protocol.input_at(0, b"\n"))
    runner.finish()
    assert runner.stdout.endswith(b"50 132\r\n")


@pytest.mark.parametrize("typed", [b"line\n", b"half a line"])
def test_the_end_of_input_reaches_a_command_on_a_terminal(runner, tmp_path, typed):
    runner.start("cat >typed", TYPED)
    feed(runner, typed)
    runner.finish()
    assert (tmp_path / "typed").read_bytes() == typed


def test_ctrl_c_on_a_terminal_interrupts_the_command(runner):
    runner.start(["cat"], TYPED)
    runner.await_status(lambda status: status.state == State.RUNNING)
    runner.send(protocol.input_at(0, b"\x03"))
    assert runner.finish().exit_code == 130


@pytest.mark.slow
def test_input_for_a_terminal_that_the_command_has_left_does_not_make_it_spin(runner):
    runner.start("exec <&- >&- 2>&-; touch left; sleep 2", TYPED)
    runner.await_file("left")
    began, used = time.monotonic(), runner.processor_seconds()
    runner.send(protocol.input_at(0, b"line\n" * 40_000))
    assert runner.finish().exit_code == 0
    assert runner.processor_seconds() - used < (time.monotonic() - began) / 10
