import asyncio
import random
import urllib.request
from contextlib import aclosing

import pytest

from runwatch.core.hosts.base import StartFailed
from runwatch.core.hosts.kubernetes.pods import PodWatcher
from tests.cli.driver import RUNWATCH, Terminal, only_line
from tests.core.hosts.helpers import execute, finish
from tests.lab import images, shims
from tests.waiting import until


def named(name, **more):
    return {"name": name, "env": [{"name": "WHO", "value": name}], **more}


def test_the_annotation_chooses_a_container_and_service_another(cli, shop):
    default = {"kubectl.kubernetes.io/default-container": "app"}
    shop.start("web-1", named("proxy"), named("app"), annotations=default)
    shop.start("web-2", named("proxy"), named("app"))
    shop.start("web-3", named("app"))

    def who(*args):
        return sorted(line.split()[-1] for line in cli("exec", *args, "-c", "echo $WHO").stdout.splitlines())

    assert (who("shop/web-1"), who("shop/web-2"), who("web-2", "--service", "app")) == (
        [b"app"],
        [b"proxy"],
        [b"app"],
    )
    assert cli.json("show", "last")["target"] == "shop/web-2/app"
    assert cli("rerun", "last").stdout == b"app\n"
    assert who("shop/web-*", "--service", "proxy") == [b"proxy"] * 2
    assert who("shop/web-*", "--service", "app") == [b"app"] * 3
    for args in (["shop/web-1", "--service", "db"], ["shop/web-1/db"]):
        line = only_line(cli("exec", *args, "--", "true", status=125).stderr)
        assert line.endswith("has no container 'db'; it has app, proxy")

    cli("workspace", "add", "front", "--target", "shop/web-1")
    token = cli("token", "create", "ci", "--workspace", "front", "--role", "operator").stdout.decode().strip()
    env = {"RUNWATCH_TOKEN": token}
    assert cli("exec", "shop/web-1/proxy", "-c", "echo $WHO", env=env).stdout == b"proxy\n"
    assert "no target" in only_line(cli("exec", "shop/web-2/app", "--", "true", env=env, status=125).stderr)


@pytest.mark.parametrize("how", ["deleted", "evicted"])
def test_a_pod_that_goes_ends_its_runs_with_the_reason(cli, shop, how):
    shop.start("web")
    run = cli.detach("echo ready; sleep 600", target="shop/web")
    until(lambda: cli("logs", run).stdout, "the run's output")
    shop.evict("web") if how == "evicted" else shop.kubectl("delete", "pod", "web", "--wait=false")
    cli("wait", run, status=125)
    ended = cli.json("show", run)
    assert (ended["status"], ended["exit_code"]) == ("lost", None)
    assert ended["reason"].startswith(f"its pod was {how}")
    assert cli("logs", run).stdout == b"ready\n"


def test_a_later_pod_of_the_same_name_is_another_target(run, registry, space):
    host = registry.at("shop", space.cluster.endpoint(space.name))
    space.start("web")
    first = run(host.find("web")).id
    space.kubectl("delete", "pod", "web")
    space.start("web")
    with pytest.raises(StartFailed, match="its pod was deleted"):
        run(host.spawn(first, ["touch", "/touched"]))
    assert run(host.inspect(first)) is None
    assert "touched" not in space.kubectl("exec", "web", "--", "ls", "/")


def test_timeouts_stopping_stdin_copies_and_shells_work_in_a_locked_down_pod(cli, shop, tmp_path):
    locked = {"securityContext": {"readOnlyRootFilesystem": True, "runAsUser": 65534}}
    shop.start("web", locked | {"env": [{"name": "discovery.type", "value": "two\nlines"}]})
    seen = set(cli("exec", "shop/web", "--", "env").stdout.decode().splitlines())
    (added,) = seen ^ set(shop.kubectl("exec", "web", "--", "env").splitlines())
    assert added.startswith("RUNWATCH_RUN_ID=") and {"discovery.type=two", "lines"} <= seen
    cli("exec", "--timeout", "1", "shop/web", "-c", "setsid sleep 601 & sleep 601", status=124)
    run = cli.detach("echo ready; sleep 601", target="shop/web")
    until(lambda: cli("logs", run).stdout, "the run's output")
    cli("cancel", run)
    cli("wait", run, status=130)
    assert "sleep 601" not in shop.kubectl("exec", "web", "--", "ps")

    data = random.Random(1).randbytes(3 << 20)
    assert cli("exec", "-i", "shop/web", "--", "cat", input=data).stdout == data
    assert cli("exec", "-i", "shop/web", "--", "head", "-c", "5", input=data).stdout == data[:5]
    (tmp_path / "in").write_bytes(data)
    cli("cp", tmp_path / "in", "shop/web:/dev/shm/a/b")
    cli("cp", "shop/web:/dev/shm/a/b", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == data
    assert "ead-only" in only_line(cli("cp", tmp_path / "in", "shop/web:/in", status=1).stderr)

    terminal = Terminal([RUNWATCH, "shell", "-w", "/etc", "shop/web"])
    try:
        terminal.expect("$ ")
        terminal.type("stty size; pwd; exit 4\n")
        assert terminal.finish() == 4 and "30 80\n/etc\n" in terminal.text
    finally:
        terminal.close()


def test_what_a_cluster_cannot_do_is_refused_by_name(cli, shop):
    shop.start("web")
    assert "another user" in only_line(cli("exec", "-u", "root", "shop/web", "--", "id", status=125).stderr)
    for option in (["--network", "none"], ["-v", "data:/data"]):
        assert option[0] in only_line(cli("sandbox", "create", "--host", "shop", *option, status=1).stderr)
    assert "snapshots" in only_line(cli("sandbox", "run", "--host", "shop", "--", "id", status=125).stderr)
    cli("workspace", "add", "shut", "--sandbox-host", "shop", "--image", images.BUSYBOX, "--network", "none")
    token = cli("token", "create", "bot", "--workspace", "shut", "--role", "operator").stdout.decode().strip()
    assert "no network" in only_line(cli("sandbox", "create", env={"RUNWATCH_TOKEN": token}, status=1).stderr)
    assert list(shop.pods()) == ["web"]


def test_a_pod_with_no_shell_runs_programs_and_says_what_it_cannot(cli, shop):
    shop.start("bare", {"image": images.NOSHELL})
    assert cli("exec", "shop/bare", "--", "echo", "a b&c=%", "").stdout == b"a b&c=% \n"
    assert cli("exec", "-i", "shop/bare", "--", "cat", input=b"in").stdout == b"in"
    cli("exec", "shop/bare", "--", "cat", "/none", status=1)
    cli("exec", "shop/bare", "--", "none", status=127)
    assert b"no shell can't give" in cli("exec", "-e", "A=b", "shop/bare", "--", "echo", status=126).stderr


def test_with_no_shell_an_empty_input_ends_though_the_node_opens_it_late(run, registry, space):
    host = registry.at("shop", space.cluster.endpoint(space.name))
    space.start("bare", {"image": images.NOSHELL})

    async def scenario():
        process = await host.spawn((await host.find("bare")).id, ["cat", "/proc/self/comm", "-"])
        await process.confirm_started()
        return await finish(process)

    with shims.opening_late(space.cluster.folder, 50):
        for _ in range(30):
            assert run(scenario()) == (b"cat\n", b"", 0)


@pytest.mark.parametrize("stdin", [True, False])
def test_a_node_that_goes_away_is_no_success(run, registry, space, stdin):
    host = registry.at("shop", space.cluster.endpoint(space.name))
    space.start("bare", {"image": images.NOSHELL})

    async def scenario():
        process = await host.spawn((await host.find("bare")).id, ["sleep", "600"], stdin=stdin)
        await process.confirm_started()
        with space.cluster.without("kubelet"):
            return (await finish(process)).code

    assert run(scenario()) is None


def test_a_run_waits_for_a_node_that_is_restarting(cli, shop):
    shop.start("web")
    with shop.cluster.without("kubelet"):
        running = cli.start("exec", "shop/web", "--", "echo", "late")
        until(
            lambda: cli.json("runs", "--status", "queued") or cli.json("runs", "--status", "running"),
            "the run",
        )
    assert (running.communicate()[0], running.returncode) == (b"late\n", 0)


def test_an_exit_with_input_left_over_is_noticed(run, registry, space):
    host = registry.at("shop", space.cluster.endpoint(space.name))
    space.start("web")
    target = run(host.find("web")).id
    result = run(execute(host, target, "sh", "-c", "sleep 1; echo bye; exit 3", stdin=bytes(1 << 20)))
    assert result.stdout == b"bye\n" and result.code in (3, None)


def test_a_preview_is_relayed_or_else_forwarded(cli, shop):
    server = {"name": "server", "command": ["httpd", "-f", "-p", "127.0.0.1:8000", "-h", "/etc"]}
    shop.start("web", server, {"name": "bare", "image": images.NOSHELL})
    for service in ("server", "bare"):
        url = cli("expose", "shop/web", "8000", "--service", service).stdout.decode().strip()
        with urllib.request.urlopen(f"{url}/passwd") as page:
            assert page.read().startswith(b"root:")
    assert b"nothing listens" in cli("expose", "shop/web/bare", "8001").stderr


def test_a_forwarded_connection_that_is_given_up_does_not_pass_for_ended(run, registry, space, monkeypatch):
    monkeypatch.setattr("runwatch.core.hosts.kubernetes.forwarding.LINGER_SECONDS", 0.1)
    host = registry.at("shop", space.cluster.endpoint(space.name))
    space.start("web", {"command": ["httpd", "-f", "-p", "127.0.0.1:8000"]})
    until(lambda: ":1F40" in space.kubectl("exec", "web", "--", "cat", "/proc/net/tcp"), "the server")

    async def ask_nothing():
        duplex = await host.dial((await host.find("web")).id, 8000)
        await duplex.write_eof()
        await duplex.read()

    with pytest.raises(ConnectionResetError, match="silent"):
        run(ask_nothing())


def test_a_watch_outlives_its_end_and_the_expiry_of_its_version(run, registry, space, monkeypatch):
    """The first list claims a version that the server has long forgotten."""
    space.cluster.restart("kube-apiserver")  # until then, it may remember every version since the first
    listed, real = [], PodWatcher.all

    async def stale_at_first(census):
        pods, version = await real(census)
        listed.append(version)
        return pods, version if len(listed) > 1 else "1"

    monkeypatch.setattr(PodWatcher, "all", stale_at_first)
    monkeypatch.setattr("runwatch.core.hosts.kubernetes.pods.WATCH_SECONDS", 1)
    host = registry.at("shop", space.cluster.endpoint(space.name))

    async def scenario():
        async with aclosing(host.watch()) as changes:
            assert await anext(changes) == await anext(changes) == []
            starting = asyncio.create_task(asyncio.to_thread(space.start, "web"))
            while [one.status for one in await anext(changes)] != ["Running"]:
                pass
            await starting
            await asyncio.to_thread(space.kubectl, "delete", "pod", "web")
            while await anext(changes):
                pass

    run(scenario())
    assert len(listed) == 2


def test_pods_that_do_not_run_say_why(cli, shop):
    metadata = {"namespace": shop.name}
    shop.cluster.create(
        shop.cluster.pod("huge", {"resources": {"limits": {"cpu": "999"}}}, metadata=metadata),
        shop.cluster.pod("job", {"command": ["echo", "done"]}, metadata=metadata, restartPolicy="Never"),
    )
    wanted = [("huge", "pending", "Unschedulable"), ("job", "stopped", "Completed")]
    until(
        lambda: [(t["name"], t["state"], t["status"]) for t in cli.json("ps", "shop")] == wanted, wanted, 60
    )
    assert "Unschedulable" in only_line(cli("exec", "shop/huge", "--", "true", status=126).stderr)
    assert cli("tail", "shop/huge").stdout == b""
    assert cli("tail", "shop/job").stdout.endswith(b"done\n")
