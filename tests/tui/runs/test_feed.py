from msgspec.structs import replace

from runwatch.core.model.runs import Status
from runwatch.tui.runs.feed import MAX_CACHED, RunCache


def test_a_late_reply_does_not_bring_a_finished_run_back(stage):
    running = stage.runs[stage.start("docker/api", "true")]
    cache = RunCache()
    cache.update([replace(running, status=Status.SUCCEEDED)])
    assert not cache.update([running])
    assert cache.runs[running.id].status is Status.SUCCEEDED


def test_old_runs_are_forgotten_unless_one_is_being_read(stage):
    oldest = stage.start("docker/api", "still running", ago=9000)
    for ago in range(3000, 0, -1):
        stage.end(stage.start("docker/api", "true", ago=ago), Status.SUCCEEDED, 0)
    cache = RunCache()
    cache.update(list(stage.runs.values()))
    cache.trim(cache.order[-1])
    assert len(cache.runs) == 3001
    cache.trim(oldest)
    assert (len(cache.runs), cache.order[0], cache.page_end.id) == (MAX_CACHED + 1, oldest, cache.order[-1])
