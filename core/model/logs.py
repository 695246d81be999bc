"""Requests that read, search and save a log by its lines.

In a request, `run` names a run, or is the `log` of a `Spool`.
"""

from msgspec import Struct

from runwatch.core.model.output import LinePage, Stream
from runwatch.core.model.request import Call, Feed

LONGEST_QUERY = 1000

Span = tuple[int, int]  # the start and the end of a match, in characters of the line as it is shown


class ReadLines(Call[LinePage], frozen=True):
    """Read a page of a log's lines."""

    run: str
    start: int  # negative: from the end
    count: int
    stream: Stream | None = None  # that stream alone, with line numbers of its own


class Query(Struct, frozen=True):
    """What to search for in the lines as they are shown. Case counts only if the text has a capital."""

    text: str
    regex: bool = False


class SearchState(Struct, frozen=True):
    """How far a search has come."""

    search: str  # names it in the requests below, while the feed is open
    matches: int = 0  # lines that match, among those searched
    lines: int = 0  # how many have been searched
    share: float = 0  # the part of the log's bytes that is searched; 1 once it has caught up
    stalled: bool = False  # the pattern has spent seconds on one piece of the log
    damaged: bool = False  # a part of the log could not be searched


class SearchLog(Feed[SearchState], frozen=True):
    """Search the whole log, and then whatever is added to it, until the feed is closed."""

    run: str
    query: Query
    stream: Stream | None = None


class ReadMatches(Call[LinePage], frozen=True):
    """Read a page of the lines that match. `start` and the page's `total` count only those lines."""

    search: str
    start: int
    count: int


class Match(Struct, frozen=True):
    """A line that matches a search."""

    index: int  # among the lines that match, from 0
    line: int
    excerpt: str = ""  # the match and what is around it, where the line is too long to be read whole


class FindMatch(Call[Match | None], frozen=True):
    """Get the nearest match found so far: on this line, or else after it, or before it if `backward`."""

    search: str
    line: int
    backward: bool = False


class MarkMatches(Call[list[list[Span]]], frozen=True):
    """Get where each of these texts matches, so that the caller never has to run the pattern itself."""

    search: str
    texts: list[str]


class SaveProgress(Struct, frozen=True):
    """How much of a log has been saved."""

    bytes: int
    share: float  # 1 only once the file is in place


class SaveLog(Feed[SaveProgress], frozen=True):
    """Save the bytes that the command wrote to a file on the supervisor's machine, whole or not at all.

    If the file exists, that is a Conflict, unless `overwrite` is set.
    """

    repeatable = False
    run: str
    path: str  # absolute
    stream: Stream | None = None
    overwrite: bool = False
