import json
import signal

from runwatch.core.client.blocking import SupervisorClient
from tests import sites
from tests.cli.driver import only_line
from tests.core.sandboxes import test_orphans
from tests.core.sandboxes.factory import SandboxFactory
from tests.lab import images
from tests.waiting import until

CREATE = ("sandbox", "create", "--host", "shop", "--image", images.BUSYBOX)


def test_a_sandbox_is_a_confined_pod_that_holds_no_secret(cli, shop, tmp_path_factory):
    options = ("--cpus", "0.5", "--memory", "64MiB", "-e", "PLAIN=seen", "--secret", "KEY")
    id = cli(*CREATE, "My-Box", *options, env={"KEY": "hush-a-bye"}).stdout.decode().strip()
    ((name, pod),) = shop.pods().items()
    assert "hush" not in json.dumps(pod) and "seen" not in json.dumps(pod)
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "500m", "memory": "67108864"}
    assert 24 * 3600 <= pod["spec"]["activeDeadlineSeconds"] < 24 * 3600 + 60
    text = "pwd; echo $PLAIN ${#KEY}; grep NoNewPrivs /proc/self/status; ls /var/run/secrets 2>/dev/null; :"
    assert cli("exec", "shop/My-Box", "-c", text).stdout == b"/sandbox\nseen 10\nNoNewPrivs:\t1\n"
    status = cli.json("sandbox status", id)
    assert (status["health"], status["processes"]) == ("healthy", None)
    assert "exists already" in only_line(cli(*CREATE, "My-Box", status=1).stderr)
    assert "snapshots" in only_line(cli("sandbox", "snapshot", id, status=1).stderr)

    pod["metadata"] = {key: pod["metadata"][key] for key in ("labels", "annotations")} | {"name": "copy"}
    shop.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(pod))
    elsewhere = {"RUNWATCH_HOME": str(tmp_path_factory.mktemp("home"))}
    try:
        cli("host", "add", "far", shop.url, "--kubeconfig", shop.cluster.kubeconfig, env=elsewhere)
        assert [one["id"] for one in cli.json("sandbox ls", env=elsewhere)] == [id]
        cli("exec", id, "--", "true", env=elsewhere)
        cli("sandbox", "rm", id, env=elsewhere)
    finally:
        SupervisorClient(elsewhere["RUNWATCH_HOME"]).stop_supervisor()
    assert list(shop.pods()) == ["copy"] != [name]
    assert cli.json("sandbox ls") == []


def test_expiry_holds_with_the_supervisor_down_and_can_be_put_off(cli, shop):
    cli(*CREATE, "kept", "--ttl", "15")
    cli("sandbox", "extend", "kept", "1h")
    cli(*CREATE, "brief", "--ttl", "15")
    cli("supervisor", "stop")
    until(lambda: shop.pods()["brief"]["status"]["phase"] == "Succeeded", "the expiry", 60)
    assert "has expired" in only_line(cli("exec", "shop/brief", "--", "true", status=125).stderr)
    until(lambda: list(shop.pods()) == ["kept"], "the finished pod to be removed")
    cli("exec", "shop/kept", "--", "true")


def test_a_pending_sandbox_says_why_and_can_be_called_off(cli, shop):
    creating = cli.start(*CREATE, "huge", "--cpus", "999")
    assert b"can't be scheduled: 0/1 nodes are available: 1 Insufficient cpu" in creating.stderr.readline()
    (listed,) = cli.json("sandbox ls")
    assert listed["state"] == "creating" and "Insufficient cpu" in listed["reason"]
    cli("supervisor", "stop")
    until(lambda: "Insufficient cpu" in str(cli.json("sandbox ls")), "the next supervisor to take it up")
    creating.send_signal(signal.SIGINT)
    creating.wait()
    until(lambda: not shop.pods(), "the pod to be removed")


def test_an_image_that_will_not_do_leaves_nothing(cli, shop):
    for image, words in (("127.0.0.1:1/none", "can't pull"), (shop.cluster.load(images.NOSHELL), "/bin/sh")):
        failed = cli("sandbox", "create", "--host", "shop", "--image", image, status=1)
        assert words in failed.stderr.decode().splitlines()[-1]
        assert not shop.pods()


def test_a_restricted_namespace_gets_an_ordinary_user(cli, shop, request):
    label = ("label", "namespace", shop.name)
    shop.kubectl(*label, "pod-security.kubernetes.io/enforce=restricted")
    request.addfinalizer(lambda: shop.kubectl(*label, "pod-security.kubernetes.io/enforce-"))
    cli(*CREATE, "box")
    assert cli("exec", "shop/box", "-c", "id -u >~/me; cat me").stdout == b"1000\n"


def test_an_evicted_sandbox_is_gone_and_says_why(cli, shop):
    id = cli(*CREATE, "box").stdout.decode().strip()
    run = cli.detach("echo ready; sleep 600", target=id)
    until(lambda: cli("logs", run).stdout, "the run's output")
    shop.evict("box")
    until(lambda: not cli.json("sandbox ls"), "the sandbox to go")
    assert "evicted" in only_line(cli("exec", id, "--", "true", status=125).stderr)
    until(lambda: "evicted" in (cli.json("show", run)["reason"] or ""), "the run to end")


def test_a_killed_supervisor_leaves_a_listed_sandbox_or_nothing(home, cluster, tmp_path):
    factory = SandboxFactory(sites.Site(tmp_path, cluster), images.BUSYBOX)
    try:
        test_orphans.test_a_caller_rides_through_a_kill_and_gets_one_sandbox(factory)
        factory.clear()
        for seconds in (0, 0.02, 0.1, 0.6):
            factory.listed()
            test_orphans.kill_during(factory, factory.request(), seconds)
            until(lambda: test_orphans.agrees(factory), "the list and the cluster to agree", 60)
    finally:
        factory.clear()
        factory.site.close()
    assert not factory.present()
