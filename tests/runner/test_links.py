"""Coming back after a break, who may do so, and what a bad frame costs."""

import errno
import signal
import socket

import pytest

from runwatch.core.runner import protocol
from runwatch.core.runner.protocol import Kind, Option, State
from tests.runner.driver import AWAIT_GO, PATIENCE_SECONDS, unshared

pytestmark = pytest.mark.one_of("build")

WRONG_KEY = bytes(16)
NONCE_SIZE, PROOF_SIZE = 16, 8
SCRIPT = f"echo ready; {AWAIT_GO}; echo done; exit 6"
WHOLE = (6, b"ready\ndone\n")
START = protocol.start("another", ["touch", "twice"], {}, ".", Option(0))
BAD_FRAMES = {
    "unknown-kind": b"\xff\0\0\0",
    "the-runners-own-kind": protocol.frame(Kind.STATUS),
    "too-long": protocol.NUMBER.pack((protocol.LARGEST_FRAME + 1) << 8 | Kind.INPUT),
    "second-start": START,
    "start-cut-short": protocol.frame(Kind.START, START[4:-1]),
    "short-ack": protocol.frame(Kind.ACK, bytes(23)),
    "short-resize": protocol.frame(Kind.RESIZE, bytes(3)),
    "stop-with-no-cause": protocol.frame(Kind.STOP, bytes(4)),
    "input-with-a-hole": protocol.input_at(1, b"x"),
    "input-past-the-window": protocol.input_at(0, bytes(5 << 20)),
    "string-with-no-end": protocol.frame(Kind.GREP, b"path\0text"),
    "connect-during-a-run": protocol.frame(Kind.CONNECT, WRONG_KEY, b"address\0"),
    "no-such-channel": protocol.frame(Kind.DATA, protocol.NUMBER.pack(protocol.MOST_CHANNELS)),
}


@pytest.fixture
def busy(runner):
    """Return a runner whose command has begun, and waits for `go`."""
    runner.start(SCRIPT, Option.WITH_INPUT)
    runner.await_output()
    return runner


def outcome(link):
    link.go()
    return link.finish().exit_code, link.stdout


def call(runner):
    caller = socket.socket(socket.AF_UNIX)
    caller.settimeout(PATIENCE_SECONDS)
    caller.connect(f"\0{runner.address}")
    return caller


def refusal(caller, listener, key=None):
    caller.send(caller.order_about(Kind.CONNECT, listener, key))
    return protocol.number_in(caller.expect(Kind.REFUSED))


def test_a_second_runner_leads_back_to_the_run(busy, reconnect):
    busy.cut_link()
    relay = reconnect(busy)
    relay.attach()
    assert outcome(relay) == WHOLE


def test_every_build_signs_in_with_that_of_this_machine(busy, reconnect, native_build):
    relay = reconnect(busy, build=native_build)
    relay.attach()
    assert outcome(relay) == WHOLE


def test_a_newer_link_ends_the_older_ones(busy, reconnect):
    first = reconnect(busy)
    busy.await_link_end()
    second = reconnect(busy)
    assert first.wait() == 0
    second.attach()
    assert outcome(second) == WHOLE


def test_a_start_that_a_break_cut_short_is_known_not_to_have_happened(runner, reconnect):
    runner.send(runner.start_order(["true"])[:-1])
    runner.cut_link()
    relay = reconnect(runner)
    relay.attach()
    assert relay.await_status().state == State.IDLE
    assert relay.run("exit 8").exit_code == 8


def test_a_runner_that_was_suspended_is_woken_by_the_caller(busy, reconnect):
    busy.process.send_signal(signal.SIGSTOP)
    relay = reconnect(busy)
    relay.attach()
    assert outcome(relay) == WHOLE


def test_a_runner_that_has_gone_is_said_to_refuse_the_connection(start_runner):
    gone = start_runner()
    gone.send(protocol.frame(Kind.QUIT))
    gone.wait()
    assert refusal(start_runner(), gone) == errno.ECONNREFUSED


def test_a_runner_that_was_left_behind_can_be_dismissed(start_runner):
    left, other = start_runner(), start_runner()
    left.cut_link()
    other.send(other.order_about(Kind.DISMISS, left))
    assert left.wait() == 0


def test_a_runner_with_another_key_does_not_take_the_link(busy, start_runner):
    assert refusal(start_runner(), busy, WRONG_KEY) == errno.EACCES
    assert outcome(busy) == WHOLE


@pytest.mark.parametrize("echoed", [False, True], ids=["guessed", "the-listeners-own"])
def test_a_caller_with_a_wrong_proof_is_told_nothing(busy, echoed):
    with call(busy) as caller:
        caller.sendall(bytes(NONCE_SIZE))
        challenge = caller.recv(NONCE_SIZE + PROOF_SIZE)
        caller.sendall(challenge[NONCE_SIZE:] if echoed else bytes(PROOF_SIZE))
        assert caller.recv(1) == b""
    assert outcome(busy) == WHOLE


def test_a_listener_with_a_wrong_proof_is_given_none(runner):
    address = f"{runner.address}-other"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        listener.bind(f"\0{address}")
        listener.listen()
        runner.send(protocol.frame(Kind.CONNECT, runner.key, protocol.strings([address])))
        with listener.accept()[0] as caller:
            caller.recv(NONCE_SIZE)
            caller.sendall(bytes(NONCE_SIZE + PROOF_SIZE))
            assert caller.recv(1) == b""
    assert protocol.number_in(runner.expect(Kind.REFUSED)) == errno.EACCES


def test_silent_callers_do_not_keep_the_supervisor_out(busy, reconnect):
    callers = [call(busy) for _ in range(20)]
    relay = reconnect(busy)
    relay.attach()
    assert outcome(relay) == WHOLE
    for caller in callers:
        caller.close()


def test_a_caller_outside_its_pid_namespace_gets_no_challenge(start_runner):
    inside = start_runner(wrapper=unshared("--pid", "--fork", "--mount-proc"))
    with call(inside) as caller:
        assert caller.recv(1) == b""


def test_a_listener_outside_its_pid_namespace_is_refused_despite_its_key(busy, start_runner):
    inside = start_runner(wrapper=unshared("--pid", "--fork", "--mount-proc"))
    assert refusal(inside, busy) == errno.EACCES


@pytest.mark.parametrize("bad", BAD_FRAMES)
def test_a_bad_frame_ends_the_link_and_not_the_run(busy, reconnect, bad):
    busy.send(BAD_FRAMES[bad])
    busy.await_link_end()
    relay = reconnect(busy)
    relay.attach()
    assert outcome(relay) == WHOLE


def test_orders_may_come_a_byte_at_a_time(runner):
    for byte in runner.start_order(SCRIPT):
        runner.send(bytes([byte]))
    assert outcome(runner) == WHOLE
