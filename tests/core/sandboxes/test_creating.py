import re
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import Conflict, HostFailed, InvalidInput, NotAllowed, NotFound, Unsupported
from runwatch.core.model.hosts import EditHost
from runwatch.core.model.sandboxes import (
    ExtendSandbox,
    GetSandbox,
    RemoveSandbox,
    TakeSnapshot,
    Volume,
    WatchSandboxes,
)
from runwatch.core.store import sandboxes
from tests.core.sandboxes.factory import on_each_isolation, on_each_provider, on_every_host, on_one_host
from tests.core.supervisor.feeds import Feed
from tests.lab import images
from tests.sites import in_background
from tests.waiting import until

SECRET = "hunter2-and-more"


@on_every_host
def test_a_sandbox_is_made_used_and_removed_and_its_runs_outlive_it(factory):
    box = factory.create()
    sandbox = box.sandbox
    assert re.fullmatch(r"[a-z]+-[a-z]+", sandbox.name)
    assert (sandbox.state, sandbox.target) == ("running", f"{factory.host}/{sandbox.name}")
    assert (sandbox.expires_at - sandbox.created_at).total_seconds() == 3600
    result = box.run('pwd; echo "$PYTHONUNBUFFERED"; ls -A')
    folder, unbuffered = result.stdout.decode().split()
    assert (folder == "/sandbox") == sandbox.isolated
    assert (unbuffered, result.run.sandbox, result.run.target) == ("1", sandbox.id, sandbox.target)
    assert [one.id for one in factory.listed()] == [sandbox.id] == list(factory.present())
    for name in (sandbox.id, sandbox.name, sandbox.target):
        assert factory.call(GetSandbox(name)).health == "healthy"

    assert factory.call(RemoveSandbox(sandbox.name)).state == "removed"
    assert not factory.listed() and not factory.present()
    assert box.result(result.run).stdout == result.stdout
    for box.target in (sandbox.id, sandbox.name, sandbox.target):
        with pytest.raises(NotFound, match=f"{sandbox.target} is gone .*removed by owner"):
            box.start("true")
    assert factory.audited(sandbox.target)[:5] == [
        ("sandbox.create", "accepted"),
        ("run.start", "accepted"),
        ("run.end", "succeeded"),
        ("sandbox.remove", "accepted"),
        ("sandbox.end", "removed"),
    ]


@on_each_isolation
def test_two_sandboxes_share_no_file(factory):
    one, other = factory.create("a"), factory.create("B" * 63)
    one.run("echo mine >file")
    assert (other.run("ls -A").stdout, one.run("cat file").stdout) == (b"", b"mine\n")
    one.target = f"{factory.host}/a"
    assert one.run("cat file").stdout == b"mine\n"


@on_each_provider
def test_variables_and_secrets_reach_each_run_and_are_not_left_lying(factory):
    box = factory.create(env={"PLAIN": "a value", "a.b": "dotted"}, secrets={"TOKEN": SECRET})
    factory.site.kill_supervisor()
    result = box.run('echo "$PLAIN ${#TOKEN} $TOKEN"')
    assert result.stdout.startswith(f"a value {len(SECRET)} ".encode())
    assert SECRET.encode() not in result.stdout
    assert set(result.run.env_names) == {"PLAIN", "a.b", "TOKEN"} == set(box.sandbox.env_names)
    assert b"a.b=dotted\n" in box.run(["env"]).stdout
    assert box.run('echo "$PLAIN $TOKEN"', env={"PLAIN": "own", "TOKEN": "too"}).stdout == b"own too\n"
    with pytest.raises(InvalidInput, match="TOKEN is in the command"):
        box.start(f"echo {SECRET}")
    assert SECRET not in repr(factory.call(ListAudit()))
    if factory.lab:
        assert not re.search(f"{SECRET}|a value", repr(factory.inspect(box)))
    factory.call(RemoveSandbox(box.sandbox.id))
    files = (path for path in factory.site.home.rglob("*") if path.is_file())
    until(lambda: not list(factory.site.home.glob("*secrets/*")))
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]


@on_one_host
def test_it_is_reported_as_running_only_once_that_is_saved(factory):
    replies = factory.site.client.stream(factory.request())
    next(replies)
    with closing(sqlite3.connect(factory.site.client.paths.database, check_same_thread=False)) as database:
        database.execute("BEGIN IMMEDIATE")  # as a slow disk holds up the supervisor's writes
        with in_background(lambda: time.sleep(2) or database.rollback()):
            sandbox = list(replies)[-1].sandbox
            factory.site.kill_supervisor()
        assert sandboxes.latest(database, sandbox.id, None).state == sandbox.state == "running"
    assert factory.site_of(sandbox).run("echo at once").stdout == b"at once\n"


@on_each_isolation
def test_removing_cancels_its_runs_with_their_output_and_ends_its_daemons(factory):
    box = factory.create()
    box.run("setsid sleep 7001 >/dev/null 2>&1 &")
    run = box.start_ready(
        "trap 'echo bye; exit 3' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null"
    )
    assert factory.status(box).active_runs == 1
    factory.call(RemoveSandbox(box.sandbox.id))
    result = box.result(run)
    assert (result.run.status, result.stdout) == ("cancelled", b"ready\nbye\n")
    assert "removed by owner" in result.run.reason
    assert not factory.present() and not sleeping("7001")


def sleeping(seconds):
    def command(path):
        with suppress(OSError):
            return path.read_bytes()

    return f"sleep\0{seconds}\0".encode() in map(command, Path("/proc").glob("[0-9]*/cmdline"))


@on_each_provider
def test_a_name_in_use_is_refused_and_is_free_again_after_removal(factory, start_container):
    first = factory.create("twin")
    for taken in ("twin", start_container(factory.lab) if factory.lab else "scratch"):
        with pytest.raises(Conflict, match=f"{factory.host}/{taken} exists already") as refusal:
            factory.create(taken)
        assert refusal.value.details == {"field": "name"}
    assert factory.present() == {first.sandbox.id}
    factory.call(RemoveSandbox("twin"))
    assert factory.create("twin").run("echo hi").stdout == b"hi\n"


@on_one_host
def test_the_same_key_gives_the_first_sandbox(factory):
    first = factory.create(key="once")
    assert factory.create(key="once").sandbox.id == first.sandbox.id
    with pytest.raises(Conflict, match="different request"):
        factory.create(key="once", ttl_ms=5000)
    assert factory.present() == {first.sandbox.id}


@on_each_provider
def test_a_watcher_hears_of_each_change(factory):
    with Feed(factory.site.home, WatchSandboxes()) as feed:
        feed.until(lambda: feed.replies == [[]])
        box = factory.create(ttl_ms=60_000)
        feed.until(lambda: [one.state for one in feed.replies[-1]] == ["running"])
        later = factory.call(ExtendSandbox(box.sandbox.id)).expires_at
        feed.until(lambda: feed.replies[-1][0].expires_at == later)
        box.start("sleep 100")
        feed.until(lambda: feed.replies[-1][0].active_runs == 1)
        factory.call(RemoveSandbox(box.sandbox.id))
        feed.until(lambda: feed.replies[-1] == [])


@pytest.mark.parametrize(
    ("options", "field", "words"),
    [
        *(
            ({"name": name}, "name", "letters, digits")
            for name in ("", "a b", "a_b", "-a", "é", "a\n", "x" * 64)
        ),
        ({"name": "sb-0123456789ab"}, "name", "pass for"),
        ({"image": "a b"}, "image", "not an image's name"),
        ({"image": "../containers/x"}, "image", "not an image's name"),
        ({"image": "x", "snapshot": "latest"}, "snapshot", "both"),
        ({"ttl_ms": 0}, "ttl_ms", "above zero"),
        ({"ttl_ms": 86_400_001}, "ttl_ms", "at most 1d"),
        ({"flavor": "huge"}, "flavor", "no flavor 'huge'"),
        ({"cpus": 0}, "cpus", "from 0.01"),
        ({"cpus": float("nan")}, "cpus", "from 0.01"),
        ({"cpus": 4000}, "cpus", "refused: .*CPUs"),
        ({"memory_bytes": 512}, "memory_bytes", "6 MiB"),
        ({"env": {"A=B": ""}}, "env", "variable's name"),
        ({"volumes": (Volume("data", "relative"),)}, "volumes", "absolute path"),
        ({"volumes": (Volume("data", "/dev/.runwatch"),)}, "volumes", "needs that place"),
        ({"volumes": (Volume("../up", "/data"),)}, "volumes", "its source"),
        ({"volumes": (Volume("aa", "/d"), Volume("bb", "/d/"))}, "volumes", "another volume"),
        ({"volumes": (Volume("made", "/d"), Volume("/no/such", "/e"))}, "volumes", "does not exist"),
        ({"image": images.NOSHELL, "volumes": (Volume("made", "/d"),)}, "image", "must have /bin/sh"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("factory", ["docker-ash"], indirect=True)
def test_bad_input_is_refused_by_name_and_leaves_nothing(factory, options, field, words):
    if options.get("image") == images.NOSHELL:
        factory.lab.docker("image", "inspect", images.NOSHELL)
    with pytest.raises(InvalidInput, match=words) as refusal:
        factory.create(**options)
    assert refusal.value.details["field"] == field
    assert not factory.listed() and not factory.present()
    if "volumes" in options:
        assert "made" not in factory.lab.docker("volume", "ls", "--quiet").split()
    assert factory.call(ListAudit(limit=1))[0].outcome in ("refused", "failed")


@pytest.mark.parametrize(
    ("options", "named"),
    [({"image": "x"}, "--image"), ({"cpus": 1}, "--cpus"), ({"memory_bytes": 1 << 30}, "--memory")],
)
@pytest.mark.parametrize("factory", ["local"], indirect=True)
def test_local_refuses_by_name_what_it_can_not_honour(factory, options, named):
    with pytest.raises(Unsupported, match=f"'local' can't .*{named}"):
        factory.create(**options)


@on_each_isolation
def test_volumes_are_mounted_and_kept(factory, tmp_path):
    (tmp_path / "given").write_text("from the host")
    volumes = (Volume(str(tmp_path), "/in", read_only=True), Volume("kept", "/sandbox/out"))
    if factory.host == "local" and not factory.site.isolated:
        with pytest.raises(Unsupported, match=r"volume \(-v\)"):
            factory.create(volumes=volumes)
        return
    box = factory.create(volumes=volumes)
    result = box.run("cp /in/given out/copy; touch /in/new")
    assert b"Read-only" in result.stderr
    assert factory.status(box).volumes == volumes
    factory.call(RemoveSandbox(box.sandbox.id))
    assert factory.create(volumes=(Volume("kept", "/data"),)).run("cat /data/copy").stdout == b"from the host"


@on_each_isolation
def test_with_the_network_off_runs_share_a_loopback_and_nothing_else(factory):
    if factory.host == "local" and not factory.site.isolated:
        with pytest.raises(Unsupported, match="--network none"):
            factory.create(network=False)
        return
    box = factory.create(network=False)
    look = "readlink /proc/self/ns/net; cat /proc/net/route | wc -l; grep -c '^ *eth' /proc/net/dev"
    busy = box.start_ready(f"{look}; echo ready; sleep 100")
    seen = box.run(look).stdout
    box.cancel(busy)
    assert seen + b"ready\n" == box.result(busy).stdout
    assert seen.split()[1:] in ([b"0", b"0"], [b"1", b"0"])  # at most the table's heading


def test_a_container_is_safe_by_default_and_has_its_limits(docker):
    docker.configure('processes = 64\nflavor = "small"\n[flavors.small]\ncpus = 0.5\nmemory = "64MiB"')
    box = docker.create(cpus=1)
    assert (box.sandbox.flavor, box.sandbox.cpus, box.sandbox.memory_bytes) == ("small", 1, 64 << 20)
    assert docker.inspect(box)["HostConfig"]["NanoCpus"] == 10**9
    status = dict(re.findall(r"(\w+):\s+(\w+)", box.run("cat /proc/self/status").stdout.decode()))
    assert (status["NoNewPrivs"], int(status["CapBnd"], 16).bit_count()) == ("1", 8)
    box.run("(true &) ; killall sh sleep; pkill -9 -f deadline")
    assert b"Z" not in box.run("sleep 0.1; ps -o stat").stdout
    assert "out of memory" in box.run(["dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"]).run.reason
    assert b"can't fork" in box.run("for i in $(seq 99); do sleep 1 & done").stderr
    until(lambda: docker.status(box).health == "healthy")


def test_an_image_with_a_user_an_entrypoint_and_a_volume_works_and_leaves_no_volume(docker, start_container):
    changes = ("USER nobody", 'ENTRYPOINT ["false"]', "VOLUME /cache", "WORKDIR /etc")
    origin = start_container(docker.lab)
    docker.lab.docker("commit", *(f"--change={change}" for change in changes), origin, "odd")
    volumes = docker.lab.docker("volume", "ls", "--quiet")
    box = docker.create(image="odd")
    assert box.run("id -un; touch here; ls").stdout == b"nobody\nhere\n"
    assert box.run("id -un", user="root").stdout == b"root\n"
    assert docker.call(ExtendSandbox(box.sandbox.id)).time_left_ms > 3_600_000
    docker.clear()
    assert docker.lab.docker("volume", "ls", "--quiet") == volumes
    docker.lab.docker("rmi", "odd")


def test_a_paused_sandbox_is_unhealthy_and_one_that_cannot_start_again_says_how_to_save_its_files(docker):
    box = docker.create()
    box.run(["true"])  # else its first shell may be starting, and a pause at that moment hangs the engine
    docker.lab.docker("pause", box.container)
    status = docker.status(box)
    assert (status.state, status.health) == ("paused", "unhealthy")
    with pytest.raises(Conflict, match="is paused; unpause it"):
        docker.call(ExtendSandbox(box.sandbox.id))
    docker.lab.docker("unpause", box.container)
    box.run("rm /bin/sh /bin/sleep /bin/busybox")
    docker.site.client.stop_supervisor()
    assert docker.status(box).health == "unhealthy"
    docker.lab.docker("stop", "--time", "100", box.container)
    with pytest.raises(HostFailed, match="`runwatch sandbox snapshot` can still save its files"):
        box.start(["true"])
    assert docker.call(TakeSnapshot(box.sandbox.id)).sandbox_id == box.sandbox.id
    docker.lab.docker("rm", box.container)
    until(lambda: not docker.listed())
    with pytest.raises(NotFound, match="from elsewhere"):
        docker.status(box)


def test_a_read_only_host_refuses_every_change(docker, request):
    box = docker.create()
    request.addfinalizer(lambda: docker.call(EditHost("near", read_only=False)))
    docker.call(EditHost("near", read_only=True))
    for request in (ExtendSandbox, TakeSnapshot, RemoveSandbox):
        with pytest.raises(NotAllowed, match="read-only"):
            docker.call(request(box.sandbox.id))
    for start in (docker.create, lambda: docker.carry("true")):
        with pytest.raises(NotAllowed, match="read-only"):
            start()
    assert docker.status(box).health == "unknown"
