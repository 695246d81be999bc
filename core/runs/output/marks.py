"""Takes the runner's marks out of a stream. A mark is the run's own random prefix, a note, and a newline."""

import secrets
from collections.abc import Iterator

END = "end"
LONGEST_NOTE = 1024


def new_mark() -> str:
    # The first byte is rare in output, so little is ever held back as the possible start of a mark.
    return "\x1e" + secrets.token_hex(16)


class MarkSplitter:
    def __init__(self, mark: str) -> None:
        self._mark = mark.encode()
        self.held = b""

    def feed(self, data: bytes) -> Iterator[bytes | str]:
        """Output as bytes, and notes as text."""
        data, self.held = self.held + data if self.held else data, b""
        start = 0
        while (at := data.find(self._mark, start)) >= 0:
            end = data.find(b"\n", at, at + LONGEST_NOTE)
            if end < 0 and len(data) >= at + LONGEST_NOTE:
                yield data[start : at + 1]
                start = at + 1
                continue
            if at > start:
                yield data[start:at]
            if end < 0:
                self.held = data[at:]
                return
            yield data[at + len(self._mark) : end].decode(errors="replace")
            start = end + 1
        at = data.rfind(self._mark[:1], max(start, len(data) - len(self._mark) + 1))
        if at >= 0 and self._mark.startswith(data[at:]):
            data, self.held = data[:at], data[at:]
        if len(data) > start:
            yield data[start:]

    def flush(self) -> bytes:
        held, self.held = self.held, b""
        return held
