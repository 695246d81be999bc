"""Pseudo-terminals on this machine."""

import os
import termios

IUTF8 = 0x4000  # the same on Linux and macOS; Python names it only from 3.13


def open_terminal(size: tuple[int, int]) -> tuple[int, int]:
    """Our end, and the process's."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, size)
    modes = termios.tcgetattr(theirs)
    modes[0] |= IUTF8
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs
