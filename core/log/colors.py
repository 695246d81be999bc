"""The colours that earlier output leaves in force."""

import re

from runwatch.core.log.reader import LogReader
from runwatch.core.model.output import Stream

LOOK_BACK_BYTES = 1 << 20
LOOK_BACK_EVENTS = 500  # for one stream alone, which costs a look at each event
DENSE_BYTES = 16 << 10  # how far before the last sequence others are heeded

_SGR = re.compile(rb"\x1b\[[0-9;:]{0,128}m")


def colors_in_force(log: LogReader, stream: Stream | None, seq: int, lead: bytes) -> str:
    """As escape sequences, at the point that `lead` reaches into an event."""
    if not _after_reset(lead):
        earliest = max(seq - LOOK_BACK_EVENTS, 0) if stream else 0
        start = log.first(lambda record: record.end, log.record(seq - 1).end - LOOK_BACK_BYTES, earliest)
        lead = log.joined(min(start, seq), seq, stream) + lead
    if (last := lead.rfind(b"\x1b")) < 0:
        return ""
    recent = lead[max(last - DENSE_BYTES, 0) : last + 256]
    sequences = _SGR.findall(_after_reset(recent) or recent)
    # A sequence only assigns, so of those that are alike the last is enough.
    return b"".join(reversed(dict.fromkeys(reversed(sequences)))).decode()


def _after_reset(data: bytes) -> bytes:
    reset = max(data.rfind(b"\x1b[0m"), data.rfind(b"\x1b[m"))
    return data[reset:] if reset >= 0 else b""
