"""The requests that only the supervisor sends to a search process. Clients' requests are passed on too."""

from runwatch.core.model.logs import FindMatch, MarkMatches, Query, ReadMatches, SearchState
from runwatch.core.model.output import Stream
from runwatch.core.model.request import Call


class BeginScan(Call[None], frozen=True):
    """Set up the search. It is the first request."""

    data: bytes  # the paths of the log's files
    index: bytes
    query: Query
    stream: Stream | None


class AdvanceScan(Call[SearchState], frozen=True):
    """Search on for a moment, and report the progress."""

    count: int  # how many events the log holds


SearchRequest = BeginScan | AdvanceScan | ReadMatches | FindMatch | MarkMatches
