"""What a sandbox can reach. Every address here is in a network namespace that the tests made."""

import json
import time
from contextlib import ExitStack, closing

import pytest

from runwatch.core.model.errors import InvalidSettings, NotAllowed, NotFound, Unsupported
from runwatch.core.model.hosts import EditHost, ListTargets
from runwatch.core.model.sandboxes import RemoveSandbox, TakeSnapshot
from tests.core.access.team import Team
from tests.core.sandboxes.factory import on_each_provider
from tests.core.sharing import on
from tests.lab import images, world
from tests.lab.lab import Lab, LabUnavailable
from tests.lab.podman import PodmanLab
from tests.programs import require
from tests.waiting import until

pytestmark = pytest.mark.extended

PROBE = """
import json, socket, sys

def attempt(way, host, port):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, 1 + (way == "udp")) as link:
        link.settimeout(10)
        try:
            if way == "bound":  # which makes the kernel disregard a route that refuses
                link.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            if way == "udp":
                link.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                link.sendto(b"hello", (host, port))
            else:
                link.connect((host, port))
            return link.recv(5).decode()
        except (ConnectionRefusedError, PermissionError):
            return "refused"
        except OSError as error:
            return repr(error)

print(json.dumps([attempt(*place) for place in json.loads(sys.argv[1])]))
"""
LISTEN = f"""
import socket
listener = socket.create_server(("", {world.PORT}))
print("ready", flush=True)
while True:
    listener.accept()[0].sendall(b"hello")
"""


def tcp(*hosts, port=world.PORT, way="tcp"):
    return [(way, host, port) for host in hosts]


def answers(box, places):
    result = box.run(["python3", "-c", PROBE, json.dumps(places)])
    assert result.stderr == b""
    return dict(zip(places, json.loads(result.stdout), strict=True))


def assert_all(box, places, answer):
    assert answers(box, places) == dict.fromkeys(places, answer)


def opened(lab, stack):
    require("nsenter")
    try:
        return stack.enter_context(lab)
    except LabUnavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="module")
def connected():
    with ExitStack() as stack:
        lab = opened(Lab(world.ENGINE_SETTINGS), stack)
        lab.gain_address = stack.enter_context(world.world_around(lab))
        lab.load(images.PYTHON)
        yield lab


@pytest.fixture
def team(home, connected):
    with closing(Team(home, connected)) as team:
        team.workspace("shop", images=(images.PYTHON,))
        team.shop = team.person("shop-ci", "shop", "operator").factory
        yield team


def addresses_of(lab, network):
    configs = json.loads(lab.docker("network", "inspect", network))[0]["IPAM"]["Config"]
    [start] = [config["Subnet"].removesuffix(".0.0/16") for config in configs if "." in config["Subnet"]]
    return f"{start}.0.1", f"{start}.255.255"


def private_places(lab, network):
    gateway, broadcast = addresses_of(lab, network)
    return [
        *tcp(world.SERVER, gateway, *world.PRIVATE),
        *tcp(world.SERVER, gateway, way="bound"),
        *tcp(gateway, broadcast, "255.255.255.255", way="udp"),
    ]


PUBLIC = tcp(world.PUBLIC, world.NAME)


def test_a_workspaces_sandbox_reaches_public_addresses_and_dns_and_nothing_private(team):
    box = team.shop.create()
    assert (box.sandbox.network, box.sandbox.public_only) == (True, True)
    private = private_places(team.lab, box.sandbox.network_name)
    assert_all(box, PUBLIC, "hello")
    assert_all(box, [*private, *tcp(world.RESOLVER)], "refused")

    team.edit("shop", public_only=False)
    assert_all(team.shop.create(), private, "hello")


def test_the_owners_sandbox_is_open_unless_public_is_asked_for_which_covers_ipv6(team):
    private = [*private_places(team.lab, "bridge"), *tcp(world.PRIVATE_V6, world.SERVER_V6)]
    usual = team.factory.create(image=images.PYTHON)
    assert_all(usual, private, "hello")
    usual.start_ready(["python3", "-c", LISTEN])
    neighbour = team.factory.inspect(usual)["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]

    box = team.factory.create(image=images.PYTHON, network="public")
    assert_all(box, [*PUBLIC, *tcp(world.PUBLIC_V6)], "hello")
    assert_all(box, [*private, *tcp(neighbour)], "refused")


def test_a_workspaces_sandboxes_reach_one_another_by_name_and_no_other_workspaces(team):
    team.workspace("blog", images=(images.PYTHON,))
    server = team.shop.create("db")
    server.start_ready(["python3", "-c", LISTEN])
    find = "import socket; print(socket.gethostbyname('db.shop'), end='')"
    address = (client := team.shop.create()).run(["python3", "-c", find]).stdout.decode()
    assert_all(client, tcp("db.shop", address), "hello")
    assert_all(team.person("blog-ci", "blog", "operator").factory.create(), tcp(address), "refused")


def test_the_owner_can_exempt_an_address_a_range_or_one_port(team):
    exempt = [world.PRIVATE[0], "192.168.77.0/24", f"{world.SERVER}:{world.PORT}"]
    team.factory.configure(f"exempt = {json.dumps(exempt)}")
    box = team.shop.create()
    assert box.sandbox.exempt == tuple(exempt)
    assert_all(box, tcp(world.PRIVATE[0], world.PRIVATE[2], world.SERVER), "hello")
    assert_all(box, [*tcp(world.PRIVATE[1]), *tcp(world.SERVER, port=world.OTHER_PORT)], "refused")

    team.factory.configure('exempt = ["mirror.internal"]')
    with pytest.raises(InvalidSettings, match=r"'mirror\.internal' is not an address"):
        team.factory.create()


@pytest.mark.slow
def test_an_address_that_the_server_gains_is_refused_too(team):
    early, late = tcp("198.51.100.77"), tcp("198.51.100.78")
    box = team.shop.create()
    team.owner.client.stop_supervisor()
    team.lab.gain_address(early[0][1])
    assert by_docker(team.lab, box, early) == ["hello"]
    until(lambda: answers(box, early) == {early[0]: "refused"})

    team.lab.gain_address(late[0][1])
    assert_all(box, late, "hello")
    until(lambda: time.sleep(2) or answers(box, late) == {late[0]: "refused"}, seconds=120)
    assert_all(box, PUBLIC, "hello")


def by_docker(lab, box, places):
    return json.loads(lab.execute(box.sandbox.target_name, "python3", "-c", PROBE, json.dumps(places)))


def test_the_filter_holds_with_no_supervisor_and_through_every_kind_of_restart(team):
    box, lab, both = team.shop.create(), team.lab, tcp(world.PUBLIC, world.SERVER)
    name, firewall = box.sandbox.target_name, f"runwatch-firewall.{box.sandbox.id}"
    team.owner.kill_supervisor()
    assert by_docker(lab, box, [*both, *tcp(world.NAME)]) == ["hello", "refused", "hello"]
    lab.docker("restart", name)
    assert by_docker(lab, box, both) == ["hello", "refused"]

    lab.docker("stop", name, firewall)
    with pytest.raises(RuntimeError, match="running"):
        lab.docker("start", name)
    lab.docker("start", firewall)
    lab.docker("start", name)
    assert by_docker(lab, box, both) == ["refused", "refused"]

    lab.docker("stop", name, firewall)
    team.call(RemoveSandbox(team.shop.create().sandbox.id))  # which must leave the network to the stopped one
    assert list(answers(box, both).values()) == ["hello", "refused"]
    team.call(RemoveSandbox(box.sandbox.id))
    assert lab.docker("ps", "--all", "--quiet", "--filter", "name=runwatch-firewall") == ""
    assert box.sandbox.network_name not in lab.docker("network", "ls")


def test_no_program_of_a_snapshot_runs_before_the_filter_or_with_a_privilege(team):
    box = team.shop.create()
    dial = f"import socket; print(socket.socket().connect_ex(('{world.SERVER}', {world.PORT})))"
    shell = f"""#!/bin/bash
        [ -e /first ] || python3 -c "{dial}" >/first
        grep CapBnd /proc/self/status >>/all
        exec dash "$@"
    """
    box.run("cat >/bin/new; chmod +x /bin/new; mv /bin/new /bin/sh", stdin=shell.encode())
    again = team.shop.create(snapshot=team.shop.call(TakeSnapshot(box.sandbox.id)).id)
    assert again.run(["cat", "/first"]).stdout == b"111\n"  # ECONNREFUSED
    net_admin_or_raw = 0x3000
    assert {int(mask, 16) & net_admin_or_raw for mask in again.run(["cat", "/all"]).stdout.split()[1::2]} == {
        0
    }


def test_the_firewall_is_nobodys_target(team):
    team.edit("shop", targets=(f"{team.host}/*",))
    assert team.shop.create("runwatch-firewall").run("echo hi").stdout == b"hi\n"  # a sandbox is one
    name = f"runwatch-firewall.{team.shop.create().sandbox.id}"
    id = team.lab.docker("inspect", "--format", "{{.Id}}", name)
    for factory in (team.shop, team.factory):
        listed = [
            one.name for listing in factory.site.client.stream(ListTargets()) for one in listing.targets
        ]
        assert name not in listed
        for known_as in (name, id):
            factory.site.target = f"{team.host}/{known_as}"
            with pytest.raises(NotFound):
                factory.site.start(["/runwatch"])


def test_a_workspace_can_ask_for_less_of_a_network_but_not_for_more(team):
    assert team.shop.create(network="none").sandbox.network is False
    assert team.shop.create(network=True).sandbox.public_only
    with pytest.raises(NotAllowed, match="network of a sandbox of 'shop' is public"):
        team.shop.create(network="open")


def test_a_host_without_the_runner_refuses_by_name_until_the_owner_chooses_open(team):
    team.call(EditHost(team.host, runner=False))
    with pytest.raises(Unsupported, match=r"'near' can't keep a sandbox to public addresses.*--network open"):
        team.shop.create()
    team.edit("shop", public_only=False)
    assert team.shop.create().run("echo hi").stdout == b"hi\n"


@pytest.mark.slow
def test_an_engine_whose_runtime_ignores_the_filter_refuses_and_leaves_nothing(open_factory):
    require("runsc")
    with ExitStack() as stack:
        factory = open_factory(opened(Lab({"default-runtime": "runsc"}), stack))
        with pytest.raises(Unsupported, match="its runtime, runsc, may ignore a packet filter"):
            factory.create(network="public")
        assert factory.lab.docker("ps", "--all", "--quiet") == ""


@on("local", "kubernetes-ash", fixture="factory")
def test_a_host_of_another_kind_refuses_by_name(factory):
    with pytest.raises(Unsupported, match=f"'{factory.host}' can't keep a sandbox to public addresses"):
        factory.create(network="public")


@pytest.mark.slow
@pytest.mark.parametrize("rootless", [False, True], ids=["rootful", "rootless"])
def test_podman_enforces_it_too(home, rootless):
    with ExitStack() as stack:
        stack.enter_context(world.world_around(lab := opened(PodmanLab(rootless=rootless), stack)))
        lab.load(images.PYTHON)
        team = stack.enter_context(closing(Team(home, lab)))
        team.workspace("shop", images=(images.PYTHON,))
        shop, usual = (
            team.person("shop-ci", "shop", "operator").factory,
            team.factory.create(image=images.PYTHON),
        )
        # A rootless Podman 5 gives a container the server's own address, and another one for the server.
        find = "import socket; print(socket.gethostbyname('host.containers.internal'), end='')"
        private = tcp(usual.run(["python3", "-c", find]).stdout.decode(), *world.PRIVATE)
        assert_all(usual, private, "hello")
        for box in (shop.create(), team.factory.create(image=images.PYTHON, network="public")):
            assert_all(box, tcp(world.PUBLIC), "hello")
            assert_all(box, [*private, *tcp(world.SERVER)], "refused")


@on_each_provider
def test_a_sandbox_from_the_snapshot_of_one_with_no_network_has_none_unless_asked_for(factory):
    snapshot = factory.call(TakeSnapshot(factory.create(network="none").sandbox.id))
    interfaces = "grep -c : /proc/net/dev"
    for origin in (snapshot.id, "latest"):
        assert factory.create(snapshot=origin).run(interfaces).stdout == b"1\n"
    assert factory.carried(interfaces).stdout == b"1\n"
    assert factory.create(snapshot=snapshot.id, network="open").sandbox.network
    assert factory.carried(interfaces, network="open").stdout != b"1\n"


def test_a_sandbox_from_the_snapshot_of_a_public_one_is_public_for_the_owner_too(team):
    snapshot = team.shop.call(TakeSnapshot(team.shop.create().sandbox.id))
    assert_all(team.factory.create(snapshot=snapshot.id), tcp(world.SERVER), "refused")
