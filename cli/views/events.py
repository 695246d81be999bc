"""Events as JSON, one a line."""

from collections.abc import Iterable

from runwatch.cli import console
from runwatch.core.model.output import Event


def print_events(events: Iterable[Event], **origin: str) -> None:
    for event in events:
        fields = {"seq": event.seq, "time": event.time, "stream": event.stream, "text": event.text}
        console.print_json(fields | origin, one_line=True)
