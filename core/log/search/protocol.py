"""What the supervisor asks of a searching process, besides the clients' own requests."""

from runwatch.core.model.logs import FindMatch, MarkMatches, Query, ReadMatches, SearchState
from runwatch.core.model.output import Stream
from runwatch.core.model.request import Call


class BeginScan(Call[None], frozen=True):
    data: bytes  # the paths of the log's files
    index: bytes
    query: Query
    stream: Stream | None


class AdvanceScan(Call[SearchState], frozen=True):
    count: int  # how many events the log holds


SearchRequest = BeginScan | AdvanceScan | ReadMatches | FindMatch | MarkMatches
