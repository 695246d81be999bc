"""The search process. It answers the requests on its stdin in order, in the frames of `wire`."""

import os
import signal
import sys
from pathlib import Path

import msgspec

from runwatch.core import wire
from runwatch.core.log.format import LogFiles
from runwatch.core.log.reader import LogReader
from runwatch.core.log.search.matcher import Matcher
from runwatch.core.log.search.requests import AdvanceScan, BeginScan, SearchRequest
from runwatch.core.log.search.scan import Scan
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.logs import FindMatch, MarkMatches, ReadMatches

SLICE_SECONDS = 0.04  # the longest that other requests wait while the log is scanned


class Searcher:
    """Holds one search, and answers each request about it."""

    def answer(self, request: SearchRequest) -> object:
        match request:
            case BeginScan(data, index, query, stream):
                files = LogFiles(Path(os.fsdecode(data)), Path(os.fsdecode(index)), Path(os.devnull))
                self._matcher = Matcher(query)
                self._scan = Scan(LogReader(files, 0), stream, self._matcher)
            case AdvanceScan(count):
                return self._scan.advance(count, SLICE_SECONDS)
            case ReadMatches(_, start, count):
                return self._scan.page(start, count)
            case FindMatch(_, line, backward):
                return self._scan.find(line, backward=backward)
            case MarkMatches(_, texts):
                return [self._matcher.spans(text) for text in texts]
        return None


def main(supervisor: int) -> None:
    """Serve requests until the supervisor, whose process id is given, closes stdin or dies."""

    def leave_if_orphaned(*_: object) -> None:
        if os.getppid() != supervisor:
            os._exit(1)

    # A timer checks for the supervisor's death, since `re` blocks threads but handles signals. Between
    # requests, the end of stdin shows it.
    signal.signal(signal.SIGALRM, leave_if_orphaned)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.nice(5)
    searcher, decoder = Searcher(), msgspec.msgpack.Decoder(SearchRequest)
    while header := sys.stdin.buffer.read(wire.HEADER.size):
        request = decoder.decode(sys.stdin.buffer.read(wire.HEADER.unpack(header)[0]))
        signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)
        try:
            frame = wire.encode(wire.Kind.REPLY, searcher.answer(request))
        except RunwatchError as error:
            frame = wire.encode_error(error)
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.stdout.buffer.write(frame)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
