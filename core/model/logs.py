"""Requests that read a log as lines. `run` names a run, or the `log` of a `Spool`."""

from msgspec import Struct

from runwatch.core.model.output import LinePage, Stream
from runwatch.core.model.request import Call, Feed

LONGEST_QUERY = 1000

Span = tuple[int, int]  # characters of a line as it is shown, from and up to


class ReadLines(Call[LinePage], frozen=True):
    run: str
    start: int  # negative: from the end
    count: int
    stream: Stream | None = None  # that stream alone, with line numbers of its own


class Query(Struct, frozen=True):
    """Matches a line as it is shown. Case counts only where the text has a capital letter."""

    text: str
    regex: bool = False


class SearchState(Struct, frozen=True):
    search: str  # names it in the requests below, while the feed is open
    matches: int = 0  # lines that match, among those searched
    lines: int = 0  # searched
    share: float = 0  # of the log's bytes; 1 once it has caught up
    stalled: bool = False  # the pattern has spent seconds on one piece of the log
    damaged: bool = False  # a part of the log could not be searched


class SearchLog(Feed[SearchState], frozen=True):
    """Searches the whole log, then whatever is added to it, until the feed is closed."""

    run: str
    query: Query
    stream: Stream | None = None


class ReadMatches(Call[LinePage], frozen=True):
    """As ReadLines, but `start` and the page's `total` count only the lines that match."""

    search: str
    start: int
    count: int


class Match(Struct, frozen=True):
    index: int  # among the lines that match, from 0
    line: int
    excerpt: str = ""  # the match and what is around it, where the line is too long to be read whole


class FindMatch(Call[Match | None], frozen=True):
    """The nearest match found so far: on this line, or else after it (before it, if `backward`)."""

    search: str
    line: int
    backward: bool = False


class MarkMatches(Call[list[list[Span]]], frozen=True):
    """Where each of these lines' texts matches. The caller never has to run the pattern itself."""

    search: str
    texts: list[str]


class SaveProgress(Struct, frozen=True):
    bytes: int
    share: float  # 1 only once the file is in place


class SaveLog(Feed[SaveProgress], frozen=True):
    """Writes the bytes that the command wrote to a file on the supervisor's machine, whole or not at all.

    A file that exists is a Conflict, unless `overwrite`.
    """

    repeatable = False
    run: str
    path: str  # absolute
    stream: Stream | None = None
    overwrite: bool = False
