"""Requests about batches. A batch is one command in several targets, with a run for each.

In a request, `batch` is its id, a unique prefix of that, the id of one of its runs, or `last`.
"""

from msgspec import Struct, field
from msgspec.structs import replace

from runwatch.core.model.hosts import Target
from runwatch.core.model.output import Event
from runwatch.core.model.request import Call, Feed
from runwatch.core.model.runs import Launch, Masks, Run, RunSpec


class MatchTargets(Call[list[Target]], frozen=True):
    """Get the targets that a comma list of names and globs stands for. A glob matches only running ones."""

    pattern: str
    service: str | None = None


class StartBatch(Call[list[Run]], frozen=True):
    """Start a run in each target (HOST/NAME). All are recorded or none. The spec's target is ignored."""

    targets: tuple[str, ...]
    spec: RunSpec
    launch: Launch = Launch()
    parallel: int | None = None  # None: as many as the hosts allow


class RerunFailed(Call[list[Run]], frozen=True):
    """Start a new batch from those of a batch's finished runs that did not succeed."""

    batch: str
    launch: Launch = Launch()
    parallel: int | None = None  # None: as the first batch had it
    env: dict[str, str] = field(default_factory=dict)  # added to each run's variables, or in their place


class CancelBatch(Call[list[Run]], frozen=True):
    """Cancel each run of a batch that is unfinished and can be stopped. Queued ones never start."""

    batch: str
    reason: str | None = None


class BatchProgress(Struct, frozen=True):
    """The next events of one run of a batch that is being followed."""

    run_id: str
    events: list[Event]
    run: Run | None = None  # as in RunProgress
    masks: Masks | None = None


class FollowBatch(Feed[BatchProgress], frozen=True):
    """Follow all the runs of a batch at once, as FollowRun follows one.

    After a restart of the supervisor, a finished run's record may come again.
    """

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
    last_lines: list[str]  # the last few lines of their output


class BatchSummary(Struct, frozen=True):
    """A batch's runs, grouped by their results."""

    batch: str
    groups: list[ResultGroup]  # those that did not succeed first, then the largest


class SummarizeBatch(Call[BatchSummary], frozen=True):
    """Group a batch's runs by their results."""

    batch: str
