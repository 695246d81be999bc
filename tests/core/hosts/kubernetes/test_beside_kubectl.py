"""Kubeconfigs and networks in which kubectl works. Each test gives it and runwatch the same file."""

import json
import socket
import ssl
import subprocess
import urllib.request
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.cli.driver import only_line
from tests.core.hosts.kubernetes.front import Front
from tests.core.hosts.kubernetes.namespace import Namespace, documented
from tests.lab import cluster_setup, images
from tests.programs import require
from tests.waiting import until

API = "client.authentication.k8s.io/v1"
PROXYS_ADDRESS = "127.0.0.2"  # from which it connects onward


@pytest.fixture(scope="module")
def web(cluster):
    """Yield a namespace with the pod `web`, whose second container has no shell."""
    space = Namespace(cluster)
    server = {"name": "server", "command": ["httpd", "-f", "-p", "127.0.0.1:8000", "-h", "/etc"]}
    space.start("web", server, {"name": "bare", "image": images.NOSHELL})
    space.grant(documented("Role"))
    yield space
    space.kubectl("delete", "pods", "--all", "--wait=false")


class Config:
    """One kubeconfig, for kubectl and for the host `shop`."""

    def __init__(self, cli, space, folder):
        self._cli, self._space, self._folder = cli, space, folder
        self.file = folder / "config"

    def write(self, user=None, **entries):
        cluster = self._space.cluster
        user = {"token": cluster.tokens["admin"]} if user is None else user
        document = cluster_setup.kubeconfig(cluster.server, cluster.tls_dir, user)
        document["clusters"][0]["cluster"] |= {key.replace("_", "-"): one for key, one in entries.items()}
        self.file.write_text(json.dumps(document))

    def plugin(self, text, **entries):
        """Return a user whose credential plugin is that script, beside the kubeconfig."""
        (script := self._folder / "login").write_text(f"#!/bin/sh\ncd {self._folder}\n{text}\n")
        script.chmod(0o755)
        return {"exec": {"apiVersion": API, "command": "./login", "interactiveMode": "Never"} | entries}

    def kubectl(self, *args):
        argv = self._space.cluster.command(f"--kubeconfig={self.file}", "-n", self._space.name, *args)
        return subprocess.run(argv, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)

    def kubectl_lists(self):
        return b'"web"' in self.kubectl("get", "--raw", f"/api/v1/namespaces/{self._space.name}/pods").stdout

    def add(self):
        self._cli("host", "add", "shop", self._space.url, "--kubeconfig", self.file)

    def diagnosis(self):
        findings = json.loads(self._cli("doctor", "--json", status=1).stdout)
        [problem] = [one["problem"] for one in findings if "shop" in one["name"]]
        return problem


@pytest.fixture
def config(cli, web, tmp_path):
    yield Config(cli, web, tmp_path)
    if "shop" in [host["name"] for host in cli.json("host ls")]:
        cli("host", "rm", "shop")


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack.enter_context


def answer(**status):
    return json.dumps({"apiVersion": API, "kind": "ExecCredential", "status": status})


def certificate(cluster, expires):
    """Return a plugin's fields for a client certificate of `guest`."""
    pem = {name: (cluster.tls_dir / f"{name}.pem").read_bytes() for name in ("ca", "ca-key", "key")}
    signer, key = (serialization.load_pem_private_key(pem[name], None) for name in ("ca-key", "key"))
    builder = x509.CertificateBuilder(
        issuer_name=x509.load_pem_x509_certificate(pem["ca"]).subject,
        subject_name=x509.Name.from_rfc4514_string("CN=guest"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=from_now(-7200),
        not_valid_after=expires,
    )
    signed = builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return {"clientCertificateData": signed.decode(), "clientKeyData": pem["key"].decode()}


def from_now(seconds):
    return datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=seconds)


@pytest.mark.parametrize("provided", [True, False])
def test_a_plugin_is_told_what_kubectl_tells_it(config, cluster, tmp_path, provided):
    text = f"printf '%s\\n' \"$KUBERNETES_EXEC_INFO\" >>told; echo '{answer(token=cluster.tokens['admin'])}'"
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": ["shop"]}}]
    user = config.plugin(text, provideClusterInfo=provided)
    config.write(user, tls_server_name="127.0.0.1", extensions=extensions)
    assert config.kubectl_lists()
    config.add()
    theirs, *_, ours = map(json.loads, (tmp_path / "told").read_text().split())
    assert ours == theirs and ("cluster" in ours["spec"]) == provided


def test_a_token_in_the_file_comes_before_its_plugin(config, cluster):
    config.write(config.plugin("exit 1") | {"token": cluster.tokens["admin"]})
    assert config.kubectl_lists()
    config.add()


def test_doctor_says_what_is_wrong_with_a_plugin(config):
    config.write()
    config.add()
    for text, entries, words in (
        ("", {"command": "absent", "installHint": "ask for it at the desk"}, "PATH (ask for it at the desk)"),
        ("seq 99999 >&2; echo locked out >&2; exit 3", {}, "locked out"),
        ("echo Welcome", {}, "printed no ExecCredential"),
        (f"echo '{answer()}'", {}, "neither a token nor a certificate"),
        (f"echo '{answer(clientKeyData='key')}'", {}, "only one of a certificate and its key"),
        (f"echo '{answer(token='t')}'", {"apiVersion": f"{API}beta1"}, f"answers in {API},"),
    ):
        config.write(config.plugin(text, **entries))
        assert not config.kubectl_lists()
        assert words in config.diagnosis()


@pytest.mark.slow
@pytest.mark.parametrize("gateway", [False, True])
def test_a_plugins_certificate_is_replaced_as_it_expires(cli, config, cluster, held, tmp_path, gateway):
    """For the gateway, which just ends the handshake, the plugin does not even say when."""

    def issue(expires):
        told = {} if gateway else {"expirationTimestamp": f"{expires:%FT%TZ}"}
        (tmp_path / "answer").write_text(answer(**certificate(cluster, expires), **told))

    server = held(Front(cluster, signs_in=True)).server if gateway else cluster.server
    config.write(config.plugin("cat answer"), server=server)
    issue(from_now(3600))
    config.add()
    issue(expires := from_now(10))
    config.file.touch()  # so that it is read again, and the short one taken
    cli("ps", "shop")
    issue(from_now(3600))
    until(lambda: from_now(0) > expires, "the certificate to expire")
    assert config.kubectl_lists()
    assert cli("exec", "shop/web", "echo", "in").stdout == b"in\n"


def test_a_plugin_may_give_a_certificate_for_a_gateway_and_a_token(config, cluster, held, tmp_path):
    (tmp_path / "answer").write_text(answer(**certificate(cluster, from_now(3600)), token="for the cluster"))
    config.write(config.plugin("cat answer"), server=held(Front(cluster, signs_in=True)).server)
    assert config.kubectl_lists()
    config.add()


@pytest.mark.parametrize("gateway", [True, False])
def test_doctor_names_a_certificate_that_has_expired(config, cluster, held, tmp_path, gateway):
    config.write()
    config.add()
    (tmp_path / "answer").write_text(answer(**certificate(cluster, expired := from_now(-3600))))
    server = held(Front(cluster, signs_in=True)).server if gateway else cluster.server
    config.write(config.plugin("cat answer"), server=server)
    assert not config.kubectl_lists()
    assert f"certificate of the context 'lab' expired at {expired:%F %R} UTC" in config.diagnosis()


@pytest.fixture
def proxy(cluster, held, tmp_path):
    """proxy(SCHEME) starts one, for the user `me` with the password `p.ss`, and returns its address."""
    started = []

    def start(scheme):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        if scheme == "socks5":
            options = f"-i 127.0.0.1 -p {port} -b {PROXYS_ADDRESS} -u me -P p.ss"
            argv = [require("microsocks"), *options.split()]
        else:
            settings = f"Listen 127.0.0.1\nPort {port}\nBind {PROXYS_ADDRESS}\nBasicAuth me p.ss\n"
            (tmp_path / "proxy.conf").write_text(settings)
            argv = [require("tinyproxy"), "-d", "-c", tmp_path / "proxy.conf"]
        with (tmp_path / "proxy.log").open("w") as log:
            started.append(subprocess.Popen(argv, stdout=log, stderr=log))
        until(lambda: listens(port), "the proxy")
        return f"127.0.0.1:{held(Front(cluster, plain_to=port)).port if scheme == 'https' else port}"

    yield start
    for process in started:
        process.kill()
        process.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("scheme", ["socks5", "http", "https"])
def test_requests_execs_and_port_forwards_go_through_a_proxy(
    cli, config, cluster, proxy, held, tmp_path, scheme
):
    server = f"localhost:{held(Front(cluster, only_from=PROXYS_ADDRESS)).port}"
    url = f"{scheme}://me:p%2Ess@{proxy(scheme)}"
    config.write(server=f"https://{server}", tls_server_name="127.0.0.1", proxy_url=url)
    assert config.kubectl_lists()
    config.add()
    assert cli("exec", "-i", "shop/web", "cat", input=b"through").stdout == b"through"
    cli("tail", "shop/web")
    address = cli("expose", "shop/web/bare", "8000").stdout.decode().strip()
    with urllib.request.urlopen(f"{address}/passwd") as page:
        assert page.read().startswith(b"root:")
    log = (tmp_path / "proxy.log").read_text()
    assert server in log and server.replace("localhost", "127.0.0.1") not in log  # it resolves the name


def test_the_proxy_of_the_environment_serves_and_cron_does_not_take_it_away(
    cli, config, cluster, proxy, held, monkeypatch
):
    # 0.0.0.0 leads to the dialler's own loopback address. Spelt as that, it would be given no proxy.
    server = f"https://0.0.0.0:{held(Front(cluster, address=PROXYS_ADDRESS)).port}"
    config.write(server=server, tls_server_name="127.0.0.1")
    with monkeypatch.context() as shell:
        shell.setenv("HTTPS_PROXY", f"socks5://me:p%2Ess@{proxy('socks5')}")
        assert config.kubectl_lists()
        config.add()
        cli("ps", "shop")
    assert cli("exec", "shop/web", "--", "echo", "through").stdout == b"through\n"
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "example.com,0.0.0.0/8")
    config.write(server=cluster.server.replace("127.0.0.1", "0.0.0.0"), tls_server_name="127.0.0.1")
    assert config.kubectl_lists()
    cli("ps", "shop")


@pytest.mark.parametrize(
    ("scheme", "refusal"), [("socks5", "authentication failure"), ("http", "answers 40")]
)
def test_doctor_names_the_proxy_and_never_its_password(config, proxy, held, scheme, refusal):
    config.write()
    config.add()
    (deaf := held(socket.socket())).bind(("127.0.0.1", 0))
    up, down = proxy(scheme), f"127.0.0.1:{deaf.getsockname()[1]}"
    for url, *words in (
        (f"{scheme}://me:hunter2@{up}", f"through the proxy at {up}", refusal),
        (f"{scheme}://me:hunter2@{down}", f"through the proxy at {down}: connection refused"),
        (f"socks4://me:hunter2@{up}", "its proxy-url is not an http://, https:// or socks5:// address"),
    ):
        config.write(proxy_url=url)
        assert not config.kubectl_lists()
        problem = config.diagnosis()
        assert all(part in problem for part in words) and "hunter2" not in problem, problem


def test_each_kind_of_request_outlasts_a_429_and_is_done_once(cli, config, cluster, web, held):
    front = held(Front(cluster))
    config.write(server=front.server)
    front.refuse("/pods", wait=1)
    assert config.kubectl_lists() and front.count("/pods") == 2
    front.refuse("/version")
    front.refuse("/pods", status=503)
    config.add()
    for kind in ("/pods/web ", "/exec", "/log", "/portforward", "POST /api/v1/", "DELETE "):
        front.refuse(kind, 2)
    assert cli("exec", "shop/web", "-c", "echo once >>/tmp/starts; cat /tmp/starts").stdout == b"once\n"
    cli("tail", "shop/web")
    address = cli("expose", "shop/web/bare", "8000").stdout.decode().strip()
    with urllib.request.urlopen(f"{address}/passwd") as page:
        assert page.read().startswith(b"root:")
    cli("sandbox", "create", "box", "--host", "shop", "--image", images.BUSYBOX)
    assert sorted(web.pods()) == ["box", "web"]
    cli("sandbox", "rm", "box")
    assert front.refusals == []
    assert [front.count(kind) for kind in ("/log", "POST /api/v1/", "DELETE ")] == [3, 3, 3]


@pytest.mark.parametrize(("wait", "tries"), [(0, 11), (3600, 1)])
def test_a_429_that_does_not_pass_is_given_up_on(cli, config, cluster, held, wait, tries):
    front = held(Front(cluster))
    config.write(server=front.server)
    config.add()
    front.refuse("/log", 100, wait=wait)
    assert "is limiting requests (slow down)" in only_line(cli("tail", "shop/web", status=1).stderr)
    assert front.count("/log") == tries


@pytest.mark.slow
def test_doctor_names_the_servers_own_limit(config, cluster, held, request):
    """The server lets `guest` have one request at a time, and an unfinished one takes that place."""
    config.write({"token": cluster.tokens["guest"]})
    config.add()
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    rule = {
        "subjects": [{"kind": "User", "user": {"name": "guest"}}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": True}],
    }
    specs = {
        "PriorityLevelConfiguration": {"type": "Limited", "limited": limited},
        "FlowSchema": {
            "priorityLevelConfiguration": {"name": "one"},
            "matchingPrecedence": 2,
            "rules": [rule],
        },
    }
    common = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "one"}}
    cluster.create(*(common | {"kind": kind, "spec": spec} for kind, spec in specs.items()))
    request.addfinalizer(lambda: cluster.kubectl("delete", ",".join(specs), "one"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cluster.tls_dir / "ca.pem")

    def is_limited():
        unfinished = held(closing(HTTPSConnection(cluster.server.removeprefix("https://"), context=tls)))
        headers = {"Authorization": f"Bearer {cluster.tokens['guest']}", "Content-Length": "2"}
        unfinished.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", headers=headers)
        said = config.kubectl("get", "--raw", "/version", "--request-timeout=0.5s", "-v=6").stderr
        return b"429 Too Many Requests" in said

    until(is_limited, "the limit")
    assert "is limiting requests (Too many requests" in config.diagnosis()
