import json
import os
import subprocess
import sys

import pytest

from runwatch.core.hosts.endpoints import parse_url
from runwatch.core.hosts.kubernetes import credentials
from runwatch.core.model.errors import HostFailed, InvalidInput, NeedsSignIn
from runwatch.core.model.hosts import Endpoint, HostState
from runwatch.core.model.request import CallerEnvironment
from tests.cli.driver import only_line
from tests.core.hosts.helpers import with_env
from tests.core.hosts.kubernetes.namespace import documented
from tests.core.sharing import shared_home

API = "client.authentication.k8s.io/v1"


@pytest.fixture
def plugin(cluster, tmp_path):
    """plugin(TEXT) is an endpoint whose credential plugin is that script, found on the caller's PATH."""

    def make(text):
        (script := tmp_path / "bin" / "login").parent.mkdir(exist_ok=True)
        script.write_text(f"#!/bin/sh\necho $$ >>{tmp_path}/calls\n{text}\n")
        script.chmod(0o755)
        return cluster.endpoint(
            kubeconfig=cluster.kubeconfig_for({"exec": {"apiVersion": API, "command": "login"}})
        )

    return make


@pytest.fixture
def caller_env(caller_env, tmp_path):
    return with_env(caller_env, PATH=f"{tmp_path}/bin:{os.environ['PATH']}", AWS_PROFILE="work")


@pytest.fixture
def home(tmp_path_factory):
    """Each test here adds a host of its own."""
    with shared_home(tmp_path_factory) as home:
        yield home


def giving(status):
    return f"cat <<END\n{json.dumps({'apiVersion': API, 'kind': 'ExecCredential', 'status': status})}\nEND"


def test_a_context_may_have_slashes_and_a_namespace_is_required():
    address = parse_url("k8s://arn:aws:eks:eu-west-1:1:cluster/prod/shop")
    assert (address.host, address.path) == ("arn:aws:eks:eu-west-1:1:cluster/prod", "shop")
    for url, words in (
        ("k8s://prod", "both"),
        ("k8s://prod/", "both"),
        ("k8s://prod/../x?y", "small letters"),
    ):
        with pytest.raises(InvalidInput, match=words):
            parse_url(url)


def test_the_callers_kubeconfig_is_saved_with_the_host(cli, cluster, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "config").write_text("\ufeff" + cluster.kubeconfig.read_text() + "\r\n")
    host = cli.json(
        "host add", "shop", "k8s://lab/default", env={"KUBECONFIG": "none:empty:config"}, cwd=tmp_path
    )
    assert (host["kind"], host["state"], host["warnings"]) == ("kubernetes", "up", [])
    cli("supervisor", "stop")
    assert cli.json("host check", "shop")["version"].startswith("1.")


def test_what_is_wrong_with_a_host_is_named_and_nothing_is_saved(cli, cluster, tmp_path):
    good = cluster.kubeconfig.read_text()
    for url, content, words in (
        ("k8s://lap/default", good, "no context 'lap'; did you mean 'lab'?"),
        ("k8s://lab/nowhere", good, "no namespace 'nowhere'"),
        ("k8s://lab/default", "a: [", "line 1"),
        ("k8s://lab/default", "just words", "not laid out as a kubeconfig"),
        ("k8s://lab/default", good.replace("ca.pem", "cert.pem"), "is not trusted"),
        ("k8s://lab/default", good.replace(cluster.tokens["admin"], "stale"), "refuses the credentials"),
        ("k8s://lab/default", good.replace('"user": {', '"users": {'), "Expected key user"),
    ):
        (tmp_path / "config").write_text(content)
        line = only_line(
            cli("host", "add", "shop", url, "--kubeconfig", tmp_path / "config", status=1).stderr
        )
        assert words in line and cluster.tokens["admin"] not in line
    assert "shop" not in [host["name"] for host in cli.json("host ls")]


def test_a_plugin_runs_once_with_the_callers_variables_and_again_when_refused(
    run, registry, cluster, plugin, tmp_path
):
    first_stale = (
        f"[ $AWS_PROFILE = work ] && [ $(wc -l <{tmp_path}/calls) -gt 1 ] && t={cluster.tokens['admin']}"
    )
    host = registry.at("shop", plugin(f"{first_stale}\n{giving({'token': '${t:-stale}'})}"))
    for _ in range(3):
        assert run(host.check()).state is HostState.UP
    assert len((tmp_path / "calls").read_text().split()) == 2


def test_a_plugin_is_found_before_any_owner_has_called(
    run, registry, cluster, plugin, caller_env, monkeypatch
):
    monkeypatch.setenv("PATH", caller_env.env["PATH"])
    registry.use_environment(CallerEnvironment())
    host = registry.at("shop", plugin(giving({"token": cluster.tokens["admin"]})))
    assert run(host.check()).state is HostState.UP


def test_a_plugin_that_fails_is_not_run_over_and_over(run, registry, plugin, tmp_path):
    host = registry.at("shop", plugin("echo 'the session has expired' >&2; exit 1"))
    for forget, calls in ((False, 1), (False, 1), (True, 2)):
        if forget:
            host.forget_refusals()
        with pytest.raises(NeedsSignIn, match="the session has expired"):
            run(host.targets())
        assert len((tmp_path / "calls").read_text().split()) == calls


def test_a_plugin_that_hangs_is_given_up_on(run, registry, plugin, monkeypatch):
    monkeypatch.setattr(credentials, "PLUGIN_SECONDS", 2)
    with pytest.raises(NeedsSignIn, match="gave no answer"):
        run(registry.at("shop", plugin("exec sleep 600")).check())


def test_a_client_certificate_and_impersonation_decide_who_asks(run, registry, cluster):
    certificate = {"client-certificate": "tls/cert.pem", "client-key": "tls/key.pem"}
    for user, name in (
        (certificate, "cert.pem"),
        ({"token": cluster.tokens["admin"], "as": "guest"}, "guest"),
    ):
        host = registry.at("shop", cluster.endpoint(kubeconfig=cluster.kubeconfig_for(user)))
        with pytest.raises(HostFailed, match=f"'{name}' lacks the permission to list pods in the namespace"):
            run(host.check())


def test_the_documented_role_serves(cli, space, cluster):
    space.grant(documented("Role"))
    space.kubectl("create", "--validate=strict", "-f", "-", input=documented("NetworkPolicy"))
    kubeconfig = cluster.kubeconfig_for({"token": cluster.tokens["guest"]})
    assert cli.json("host add", "shop", space.url, "--kubeconfig", kubeconfig)["warnings"] == []
    cli("sandbox", "create", "box", "--host", "shop", "--image", "runwatch-test/busybox")
    cli("exec", "shop/box", "-c", "echo hello >/proc/1/fd/1")
    assert b"hello" in cli("tail", "shop/box").stdout
    cli("sandbox", "rm", "box")
    assert not space.pods()


def test_a_missing_permission_is_named(cli, space, cluster):
    space.grant(documented("Role").replace(", create, delete", "").replace("pods/exec, ", ""))
    space.start("web")
    kubeconfig = cluster.kubeconfig_for({"token": cluster.tokens["guest"]})
    warnings = cli.json("host add", "shop", space.url, "--kubeconfig", kubeconfig)["warnings"]
    assert [warning.partition(" is missing")[0] for warning in warnings] == [
        "the permission to get and create pods/exec",
        "the permission to create and delete pods",
    ]
    assert "permission to get pods/exec" in only_line(
        cli("exec", "shop/web", "--", "true", status=126).stderr
    )
    refused = cli("sandbox", "create", "--host", "shop", status=1)
    assert "permission to create pods" in only_line(refused.stderr)


def test_without_the_extra_the_error_says_how_to_get_it(run, registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes_asyncio", None)
    with pytest.raises(HostFailed, match=r"runwatch\[kubernetes\]"):
        run(registry.at("shop", Endpoint(url="k8s://lab/default")).check())


def test_the_supervisor_loads_nothing_of_the_extra_unasked():
    text = "import sys, runwatch.core.hosts.registry; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", text]).returncode == 0
