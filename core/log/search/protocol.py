"""What the supervisor asks of a searching process, besides the clients' own requests."""

from runwatch.core.model.output import Stream
from runwatch.core.model.requests.base import Call
from runwatch.core.model.requests.lines import FindMatch, MarkMatches, Query, ReadMatches, SearchState


class Begin(Call[None], frozen=True):
    data: bytes  # the paths of the log's files
    index: bytes
    query: Query
    stream: Stream | None


class Advance(Call[SearchState], frozen=True):
    count: int  # how many events the log holds


Question = Begin | Advance | ReadMatches | FindMatch | MarkMatches
