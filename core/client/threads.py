"""Starts a thread beside a main thread that blocks."""

import signal
import threading


def start_without_signals(thread: threading.Thread) -> None:
    """Only the main thread runs handlers, and a signal that another one takes does not wake it."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()  # it inherits the mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
