"""Tells `| head` from a lost SSH connection: one cancels a run, and the other only detaches."""

import errno
import os
import select
import time

from runwatch.cli.console import STDERR, STDOUT
from runwatch.core.client.credentials import is_remote

# A server that lost its client closes the two streams one after the other.
BOTH_CLOSE_WITHIN_MS = 100
LOOK_SECONDS = 0.005


def caller_hung_up() -> bool:
    """For when a write found its reader gone."""
    if os.path.sameopenfile(STDOUT, STDERR):
        # `2>&1 | head`, unless the one pipe can be the connection itself.
        return "SSH_CONNECTION" in os.environ and "SSH_TTY" not in os.environ
    return is_closed(STDOUT, BOTH_CLOSE_WITHIN_MS) and is_closed(STDERR, BOTH_CLOSE_WITHIN_MS)


def check_end_of_input() -> None:
    """sshd closes stdin when it loses its client, just as when that has sent all. Only stdout tells which."""
    if is_remote() and is_closed(STDOUT, BOTH_CLOSE_WITHIN_MS):
        raise OSError(errno.ECONNRESET, "the SSH connection was lost")


def is_closed(descriptor: int, within_ms: int = 0) -> bool:
    """Say whether an output's reader has left, or does so within a time.

    macOS tells of that reliably only along with room to write, which ends a wait at once, so this looks
    again and again. It also answers POLLNVAL for a terminal or /dev/null, which are open all the same.
    """
    deadline, poll = time.monotonic() + within_ms / 1000, select.poll()
    poll.register(descriptor, select.POLLOUT)
    while not any(events & (select.POLLHUP | select.POLLERR) for _, events in poll.poll(0)):
        if time.monotonic() >= deadline:
            return False
        time.sleep(LOOK_SECONDS)
    return True
