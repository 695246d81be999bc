"""Requests that read a log as lines. `run` names a run, or the `log` of a `Spool`."""

from runwatch.core.model.output import LinePage, Stream
from runwatch.core.model.requests.base import Call


class ReadLines(Call[LinePage], frozen=True):
    run: str
    start: int  # negative: from the end
    count: int
    stream: Stream | None = None  # that stream alone, with line numbers of its own
