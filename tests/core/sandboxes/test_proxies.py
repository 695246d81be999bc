"""The proxies of Docker's config.json. No test here connects to one."""

import json
import os
import subprocess
from contextlib import ExitStack, closing

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.credentials import AGENT
from runwatch.core.hosts.environment import has_credentials, proxy_address
from runwatch.core.model.access import Approval
from runwatch.core.model.hosts import CheckHosts, OpenShell, WriteShell
from runwatch.core.model.sandboxes import TakeSnapshot
from tests.core.access.team import Team
from tests.core.supervisor.feeds import Feed
from tests.lab import images, world
from tests.lab.lab import LabUnavailable
from tests.lab.podman import PodmanLab
from tests.waiting import until

pytestmark = pytest.mark.extended

PASSWORD = "pr0xy-passw0rd"
OPEN, PRIVATE = f"http://{world.PUBLIC}:3128", f"http://{world.PRIVATE[0]}:3128"
SIGNED = f"http://ann:{PASSWORD}@{world.PUBLIC}:3129"
SHOW = "env | grep -i _proxy= | sort"


@pytest.fixture
def configure(tmp_path, monkeypatch, engine):
    """Return a function that writes the proxies of the callers that connect from here on."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", engine.docker_host)

    def write(default, **others):
        (tmp_path / "config.json").write_text(json.dumps({"proxies": {"default": default, **others}}))

    return write


@pytest.fixture
def team(home, configure, engine):
    engine.docker("image", "inspect", images.BUSYBOX)
    with closing(Team(home, engine)) as team:
        yield team


def seen(box, **options):
    return dict(line.split("=", 1) for line in box.run(SHOW, **options).stdout.decode().splitlines())


def both(**values):
    return {
        spelt(f"{name}_proxy"): value for name, value in values.items() for spelt in (str.lower, str.upper)
    }


def warnings(team, host="near"):
    return " ".join(next(iter(team.owner.client.stream(CheckHosts(host)))).warnings)


def test_a_sandbox_gets_the_variables_that_docker_run_gives(team, configure, engine):
    usual = {"httpProxy": OPEN, "HTTPSProxy": PRIVATE, "ftpProxy": "", "noProxy": "localhost,.example"}
    for others in ({}, {engine.docker_host: {"ftpProxy": OPEN}}, {"tcp://127.0.0.1:1": {"ftpProxy": OPEN}}):
        configure(usual, **others)
        command = [
            "docker",
            "run",
            "--rm",
            "--net=none",
            "-e",
            "FTP_PROXY=own",
            images.BUSYBOX,
            "sh",
            "-c",
            SHOW,
        ]
        theirs = subprocess.run(command, env=os.environ, capture_output=True, check=True).stdout
        box = team.factory.create(env={"FTP_PROXY": "own"})
        assert box.run(SHOW).stdout == theirs and OPEN.encode() in theirs
    assert seen(box, env={"http_proxy": ""})["http_proxy"] == ""
    configure({"allProxy": "socks5://proxy.invalid"})
    assert seen(team.factory.create()) == both(all="socks5://proxy.invalid")
    assert seen(team.factory.create(network="none")) == {}


def test_the_owners_credentials_reach_runs_and_are_kept_nowhere_else(team, configure, home):
    configure({"httpsProxy": SIGNED})
    box = team.factory.create()
    assert box.run('echo "$https_proxy" | tr a-z A-Z').stdout.decode() == f"{SIGNED.upper()}\n"
    assert PASSWORD.encode() not in box.run(SHOW).stdout
    snapshot = team.call(TakeSnapshot(box.sandbox.id))
    assert PASSWORD not in team.lab.docker("inspect", box.container, f"runwatch-snapshot:{snapshot.id}")
    holders = {
        file.parent.name
        for file in home.rglob("*")
        if file.is_file() and PASSWORD.encode() in file.read_bytes()
    }
    assert holders == {"sandbox-secrets"}
    team.owner.kill_supervisor()
    assert box.run('echo "${#HTTPS_PROXY}"', env={"MINE": SIGNED}).stdout.decode() == f"{len(SIGNED)}\n"


def test_a_shell_gets_them_too(team, configure, home):
    configure({"httpProxy": OPEN, "httpsProxy": SIGNED})
    with Feed(home, OpenShell(team.factory.create().target, 24, 200)) as feed:
        team.call(
            WriteShell(feed.until(lambda: feed.replies)[0].shell, b"echo $http_proxy $https_proxy; exit\r")
        )
        until(lambda: feed.ended)
    assert f"{OPEN} {SIGNED}".encode() in b"".join(reply.data for reply in feed.replies)


def test_a_run_from_a_snapshot_with_no_network_gets_no_proxy(team, configure):
    configure({"httpProxy": OPEN})
    assert OPEN.encode() in team.factory.carried(SHOW).stdout
    team.factory.carried("true", network="none")
    assert team.factory.carried(f"{SHOW}; echo none").stdout == b"none\n"


def test_a_workspace_and_the_agent_get_only_a_proxy_with_no_credentials(team, configure, home):
    configure({"httpProxy": OPEN, "httpsProxy": SIGNED, "noProxy": "localhost"})
    team.workspace("shop", approval=Approval.ALWAYS, allow=(("env",),))
    maker, colleague = (team.person(name, "shop", "operator") for name in ("ann", "bob"))
    box = maker.factory.create()
    box.client = colleague.client
    printed = box.run(["env"]).stdout.decode().splitlines()  # with no approval, and no mask
    assert dict(line.split("=") for line in printed if "_proxy=" in line.lower()) == both(
        http=OPEN, no="localhost"
    )
    with SupervisorClient(home, token=AGENT) as maker.client:
        assert seen(maker.factory.create(image=images.BUSYBOX)) == both(http=OPEN, no="localhost")
    assert not [file for file in home.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()]
    assert PASSWORD not in team.lab.docker("inspect", box.sandbox.target_name)
    assert "'shop' do without a proxy, as it has credentials" in (said := warnings(team))
    assert "the built-in agent do without" in warnings(team, "docker") and PASSWORD not in said


def test_a_public_network_gets_a_private_proxy_only_once_that_is_exempt(team, configure):
    configure({"httpProxy": PRIVATE, "httpsProxy": "http://127.0.0.1:3128", "noProxy": "localhost"})
    assert seen(team.factory.create(network="public")) == {}
    assert f"refuses {world.PRIVATE[0]}:3128; add that to `exempt`" in warnings(team, "docker")
    team.factory.configure(f'exempt = ["{world.PRIVATE[0]}:3128"]')
    assert seen(team.factory.create(network="public")) == both(http=PRIVATE, no="localhost")
    assert warnings(team, "docker").count("do without") == 1


def test_an_image_that_was_committed_with_credentials_gives_a_workspace_none(team, engine, request):
    origin = engine.container(images.BUSYBOX, "-e", f"https_proxy={SIGNED}", "-e", f"http_proxy={OPEN}")
    engine.docker("commit", origin, image := "runwatch-test/committed")
    engine.remove(origin)
    request.addfinalizer(lambda: engine.docker("rmi", "--force", image))
    team.workspace("shop", images=(image,), network=False)
    box = team.person("ann", "shop", "operator").factory.create()
    assert seen(box) == {"http_proxy": OPEN, "https_proxy": ""}
    assert PASSWORD.encode() not in box.run("cat /proc/[0-9]*/environ").stdout


class PodmanBehindProxy(PodmanLab):
    def _configure_engine(self):
        super()._configure_engine()
        file, variables = self.folder / "settings/containers.conf", f'env = ["https_proxy={SIGNED}"]'
        file.write_text(file.read_text().replace("[containers]", f"[containers]\n{variables}"))


def test_podmans_own_proxy_gives_a_workspace_no_credentials(home):
    with ExitStack() as stack:
        try:
            lab = stack.enter_context(PodmanBehindProxy())
        except LabUnavailable as reason:
            pytest.skip(str(reason))
        team = stack.enter_context(closing(Team(home, lab)))
        team.workspace("shop", network=False)
        assert seen(team.factory.create(network="none")) == {"https_proxy": SIGNED}
        printed = (
            team.person("ann", "shop", "operator")
            .factory.create()
            .run("env; cat /proc/[0-9]*/environ")
            .stdout
        )
        assert b"https_proxy=" in printed and PASSWORD.encode() not in printed


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{broken", "no login or proxy is used, as"),
        ('{"proxies": {"httpProxy": "http://proxy"}}', "is malformed; write"),
        ('{"credsStore": "desktop"}', "docker-credential-desktop, as it is not on your PATH"),
    ],
)
def test_a_faulty_config_is_named_by_a_check_and_stops_no_sandbox(team, tmp_path, content, words):
    (tmp_path / "config.json").write_text(content)
    assert words in warnings(team)
    assert seen(team.factory.create()) == {}


@pytest.mark.parametrize(
    ("value", "private", "address"),
    [
        ("proxy.example:3128", False, ("proxy.example", 3128)),
        ("socks5://[fd00::1]/", False, ("fd00::1", 1080)),
        ("ann:p@s/s@proxy:8080", True, ("proxy", 8080)),
        ("https://token@proxy", True, ("proxy", 443)),
        ("http://proxy/?key=1", True, None),
    ],
)
def test_anything_more_than_an_address_counts_as_credentials(value, private, address):
    assert (has_credentials("HTTP_PROXY", value), proxy_address(value)) == (private, address)
