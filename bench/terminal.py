"""A program on a real terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time

ROWS, COLUMNS = 40, 140
PATIENCE_SECONDS = 120


class Terminal:
    def __init__(self, *command: str) -> None:
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        environment = os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self._since = time.perf_counter()
        self.process = subprocess.Popen(
            command, stdin=slave, stdout=slave, stderr=slave, env=environment, start_new_session=True
        )
        os.close(slave)

    def press(self, keys: str) -> None:
        self._since = time.perf_counter()
        os.write(self._master, keys.encode())

    def until(self, text: str) -> float:
        """Seconds from the start, or from the last key, until it is drawn."""
        received, deadline = b"", time.monotonic() + PATIENCE_SECONDS
        while text.encode() not in received:
            if not select.select([self._master], [], [], max(deadline - time.monotonic(), 0))[0]:
                raise RuntimeError(f"{text!r} was never drawn: {received[-2000:]!r}")
            received = received[-2000:] + os.read(self._master, 1 << 16)
        return time.perf_counter() - self._since

    def ignore(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self._master], [], [], left)[0]:
                os.read(self._master, 1 << 16)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._master)
