"""Requests about batches. `batch` is an id, a unique prefix of one, the id of one of its runs, or `last`."""

from msgspec import Struct, field
from msgspec.structs import replace

from runwatch.core.model.hosts import Target
from runwatch.core.model.output import Event
from runwatch.core.model.request import Call, Feed
from runwatch.core.model.runs import Launch, Masks, Run, RunSpec


class MatchTargets(Call[list[Target]], frozen=True):
    """The targets that a comma list of names and globs stands for. A glob matches running ones only."""

    pattern: str
    service: str | None = None


class StartBatch(Call[list[Run]], frozen=True):
    """One run for each target (HOST/NAME), all recorded or none. The spec's own target is ignored."""

    targets: tuple[str, ...]
    spec: RunSpec
    launch: Launch = Launch()
    parallel: int | None = None  # None: as many as the hosts allow


class RerunFailed(Call[list[Run]], frozen=True):
    """A new batch, of a batch's finished runs that did not succeed."""

    batch: str
    launch: Launch = Launch()
    parallel: int | None = None  # None: as the first batch had it
    env: dict[str, str] = field(default_factory=dict)  # in addition to its own, or in their place


class CancelBatch(Call[list[Run]], frozen=True):
    """As CancelRun, for each run that is unfinished and can be stopped. Queued ones never start."""

    batch: str
    reason: str | None = None


class BatchProgress(Struct, frozen=True):
    run_id: str
    events: list[Event]
    run: Run | None = None  # as in Progress
    masks: Masks | None = None


class FollowBatch(Feed[BatchProgress], frozen=True):
    """FollowRun for all its runs at once. After a restart, a finished run's record may come again."""

    batch: str
    after: dict[str, int] = field(default_factory=dict)
    attach: bool = False
    unmask: dict[str, str] | None = None

    def resumed(self, last: BatchProgress) -> "FollowBatch":
        if logged := [event.seq for event in last.events if event.seq >= 0]:
            return replace(self, after=self.after | {last.run_id: logged[-1]})
        return self


class ResultGroup(Struct, frozen=True):
    """Runs with the same status, exit code, stdout and stderr. Unfinished ones are grouped by status."""

    runs: list[Run]
    last_lines: list[str]  # of the output, a few


class BatchSummary(Struct, frozen=True):
    batch: str
    groups: list[ResultGroup]  # those that did not succeed first, then the largest


class SummarizeBatch(Call[BatchSummary], frozen=True):
    batch: str
