import pytest

from runwatch.core.model.errors import TooMany
from runwatch.core.model.hosts import (
    AddHost,
    EditHost,
    Endpoint,
    HostState,
    RemoveHost,
    TargetState,
    WatchTargets,
    WatchUsage,
)
from tests.core.hosts.helpers import over_ssh
from tests.core.supervisor.feeds import Feed
from tests.lab import images


class Watcher(Feed):
    def __init__(self, home):
        super().__init__(home, WatchTargets())

    def listing(self, host):
        return next((one for one in reversed(self.replies) if one.host.name == host), None)

    def host(self, name, seconds=30, **fields):
        def matches():
            info = self.listing(name) and self.listing(name).host
            return info and all(getattr(info, key) == value for key, value in fields.items()) and info

        return self.until(matches, seconds)

    def target(self, host, name, state):
        def found():
            return next((one for one in self.listing(host).targets if one.name == name), None)

        self.until(lambda: self.listing(host) and getattr(found(), "state", None) is state)
        return found()


def test_targets_follow_what_happens_to_their_containers(client, home, engine, start_container):
    client.call(AddHost("near", Endpoint(url=engine.docker_host)))
    with Watcher(home) as watcher:
        info = watcher.host("near", state=HostState.UP)
        assert info.latency_ms is not None and info.version
        assert info.endpoint == Endpoint(url=engine.docker_host)
        watcher.target("local", "scratch", TargetState.RUNNING)
        watcher.host("docker", state=HostState.ABSENT)

        name = start_container(engine)
        assert watcher.target("near", name, TargetState.RUNNING).status == "Up"
        for verb, state, status in (
            ("pause", TargetState.PAUSED, "Up (Paused)"),
            ("unpause", TargetState.RUNNING, "Up"),
            ("kill", TargetState.STOPPED, "Exited (137)"),
        ):
            engine.docker(verb, name)
            assert watcher.target("near", name, state).status == status
        engine.docker("rename", name, f"{name}-new")
        watcher.target("near", f"{name}-new", TargetState.STOPPED)
        watcher.target("near", name, None)
        engine.remove(f"{name}-new")
        watcher.target("near", f"{name}-new", None)


def test_hosts_that_are_added_edited_and_removed_show_at_once(client, home, engine, remote, start_container):
    far = start_container(remote)
    with Watcher(home) as watcher:
        watcher.host("local", state=HostState.UP)
        client.call(AddHost("box", Endpoint(url=engine.docker_host)))
        watcher.host("box", state=HostState.UP, color=None)
        client.call(EditHost("box", color="red", read_only=True))
        watcher.host("box", state=HostState.UP, color="red", read_only=True)
        client.call(EditHost("box", over_ssh(remote)))
        watcher.target("box", far, TargetState.RUNNING)
        watcher.host("box", kind="ssh", color="red", read_only=True)
        client.call(RemoveHost("box"))
        watcher.host("box", state=HostState.ABSENT)
        assert watcher.listing("box").targets == []


@pytest.mark.slow
def test_a_silent_link_shows_as_down_and_what_was_missed_arrives_afterwards(
    client, home, remote, start_container
):
    client.call(AddHost("far", over_ssh(remote)))
    with Watcher(home) as watcher:
        watcher.host("far", state=HostState.UP)
        remote.stall()
        try:
            name = start_container(remote)
            assert watcher.host("far", seconds=15, state=HostState.DOWN).problem
        finally:
            remote.cut()
        watcher.target("far", name, TargetState.RUNNING)
        watcher.host("far", state=HostState.UP, problem=None)


def test_usage_is_what_docker_stats_says_for_the_targets_that_run(client, home, engine, start_container):
    client.call(AddHost("near", Endpoint(url=engine.docker_host)))
    spin = ("sh", "-c", "head -c 30000000 /dev/zero >/dev/shm/held; echo ready; while :; do :; done")
    busy = start_container(engine, images.BUSYBOX, "--memory", "64m", "--cpus", "0.2", command=spin)
    idle, stopped = start_container(engine), start_container(engine, command=("echo",))
    engine.docker("wait", stopped)
    names = [f"near/{name}" for name in (busy, idle, stopped, "nothing", "../x", "")]
    with Feed(home, WatchUsage((*names, "local/scratch", "nowhere/x"))) as feed:

        def settled():
            report = feed.replies[-1] if feed.replies else {}
            ready = len(report) == 2 and all(usage.cpu_percent is not None for usage in report.values())
            return (
                ready and report[names[0]].memory_bytes > 30e6 and report[names[1]].cpu_percent < 1 and report
            )

        report = feed.until(settled)
    assert set(report) == set(names[:2])
    assert 2 < report[names[0]].cpu_percent < 30
    assert report[names[0]].memory_limit == 64 << 20
    said = engine.docker("stats", "--no-stream", "--format", "{{.MemUsage}}", busy)
    assert report[names[0]].memory_bytes / (1 << 20) == pytest.approx(float(said.split("MiB")[0]), abs=0.5)


def test_usage_of_too_many_targets_is_refused(client):
    with pytest.raises(TooMany, match="10,000"):
        next(client.stream(WatchUsage(tuple(f"a/{n}" for n in range(10_001)))))
