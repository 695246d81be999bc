"""Every operation: its request, and the one handler that serves it."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, NamedTuple

from runwatch.core.model import requests
from runwatch.core.supervisor.handlers import (
    audit,
    cancel,
    follow,
    hosts,
    prune,
    runs,
    start,
    stdin,
    supervisor,
    watch,
)
from runwatch.core.supervisor.services import Session


class Operation(NamedTuple):
    handle: Callable[[Session, Any], Awaitable[object] | AsyncGenerator[object, None]]
    changes: bool = False  # it is carried through even if its client leaves
    needs_settings: bool = True  # a broken settings file must not stand between anyone and a run under way


OPERATIONS: dict[type[requests.Request], Operation] = {
    requests.StartRun: Operation(start.start_run, changes=True),
    requests.CancelRun: Operation(cancel.cancel_run, changes=True, needs_settings=False),
    requests.WriteInput: Operation(stdin.write_input, needs_settings=False),
    requests.GetRun: Operation(runs.get_run, needs_settings=False),
    requests.GetSpec: Operation(runs.get_spec),
    requests.ListRuns: Operation(runs.list_runs),
    requests.WaitRun: Operation(runs.wait_run, needs_settings=False),
    requests.WatchRuns: Operation(watch.watch_runs, needs_settings=False),
    requests.FollowRun: Operation(follow.follow_run, needs_settings=False),
    requests.ReadLines: Operation(follow.read_lines, needs_settings=False),
    requests.Prune: Operation(prune.prune, changes=True),
    requests.ListTargets: Operation(hosts.list_targets),
    requests.ListHosts: Operation(hosts.list_hosts),
    requests.CheckHosts: Operation(hosts.check_hosts, needs_settings=False),
    requests.AddHost: Operation(hosts.add_host, changes=True),
    requests.RemoveHost: Operation(hosts.remove_host, changes=True),
    requests.ListAudit: Operation(audit.list_audit),
    requests.GetSettings: Operation(supervisor.get_settings),
    requests.GetStatus: Operation(supervisor.get_status, needs_settings=False),
    requests.StopSupervisor: Operation(supervisor.stop_supervisor, changes=True, needs_settings=False),
}
