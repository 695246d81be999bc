"""Tells `| head` from a lost SSH connection: one cancels a run, and the other only detaches."""

import errno
import os
import select

from runwatch.cli.console import STDERR, STDOUT
from runwatch.core.client.credentials import is_remote

# A server that lost its client closes the two streams one after the other.
BOTH_CLOSE_WITHIN_MS = 100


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
    poll = select.poll()
    poll.register(descriptor, select.POLLHUP | select.POLLERR)
    return bool(poll.poll(within_ms))
