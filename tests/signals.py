import os
import signal
from pathlib import Path


def named_in(status):
    """The signals in the Sig lines of /proc/PID/status, less the C library's own two, which make ignores."""
    masks = [int(mask, 16) for mask in status.split()[1::2]]
    assert masks
    return {number for number in signal.valid_signals() if any(mask >> (number - 1) & 1 for mask in masks)}


def send_by_another_thread(pid, number):
    """Linux offers a signal to the thread that was named. It picks any by itself when two come at once."""
    os.kill(min({int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()} - {pid}), number)
