"""Real log files and the real handlers, behind the stage that keeps ids and times steady."""

from functools import partial

from runwatch.core.access import Caller
from runwatch.core.log.format import LARGEST_EVENT, LogFiles
from runwatch.core.log.writer import LogWriter
from runwatch.core.model import logs
from runwatch.core.model.output import Stream
from runwatch.core.store.database import Database
from runwatch.core.supervisor.handlers.logs import (
    find_match,
    mark_matches,
    read_lines,
    read_matches,
    save_log,
    search_log,
)
from runwatch.tui.app import Dashboard
from tests.tui.driving import drive
from tests.tui.stage import NOW

HANDLERS = {
    logs.ReadLines: read_lines,
    logs.SearchLog: search_log,
    logs.ReadMatches: read_matches,
    logs.FindMatch: find_match,
    logs.MarkMatches: mark_matches,
    logs.SaveLog: save_log,
}


class Logs:
    """It is the handlers' session too, in which every log is a spool."""

    def __init__(self, stage, folder):
        self.stage, self.services, self.spools = stage, self, {}
        self.caller = Caller(via="dashboard")
        self.database = Database(folder.with_name("audit.db"))
        self._folder = folder
        stage.answers |= {kind: partial(handler, self) for kind, handler in HANDLERS.items()}

    def spool(self, name):
        return self.spools.get(name)

    async def find_log(self, name):
        return self.spools[name].files, self.spools[name].count

    def start(self, command, *lines, target="docker/api"):
        run = self.stage.start(target, command, ago=42)
        self.spools[run] = LogWriter(LogFiles.of(self._folder, run), lambda: int(NOW.timestamp()) * 10**9)
        self.write(run, *lines)
        return run

    def write(self, run, *lines, stream=Stream.STDOUT):
        log = self.spools[run]
        data = "".join(line + "\n" for line in lines).encode(errors="surrogateescape")
        for start in range(0, len(data), LARGEST_EVENT):
            event = data[start : start + LARGEST_EVENT]
            offset = log.last.offset(stream) + len(event)
            log.append(stream, event, offset, offset, 0)
        self.stage.change(run, last_seq=log.count - 1, last_output_at=NOW)

    def watch(self, runs, flow, size=(80, 24)):
        drive(Dashboard(self.stage, watch=[self.stage.runs[run] for run in runs]), flow, size)

    def migration(self):
        """Two errors among 2,000 lines, the second on stderr and cut in two by a colour."""
        run = self.start("./migrate.sh", *applying(1, 700), "error: retrying", target="prod/shop-web-1")
        self.write(run, *applying(700, 1400))
        self.write(run, *FAILURE, stream=Stream.STDERR)
        self.write(run, *applying(1400, 1997))
        return run


FAILURE = ("\x1b[1;31mERR\x1b[0mOR: deadlock detected", "DETAIL:\tprocess 41 waits", "HINT: see 日志")


def applying(start, stop):
    return [f"applying {n:04}_orders ... \x1b[32mok\x1b[0m" for n in range(start, stop)]


def numbered(count):
    return [f"line {n}." for n in range(1, count + 1)]
