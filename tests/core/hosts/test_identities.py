"""One engine or namespace under two names is read-only by both."""

import json

import pytest

from runwatch.core.hosts import identities
from runwatch.core.hosts.lookup import OwnerScope
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.errors import HostUnreachable, NotAllowed
from runwatch.core.model.hosts import EditHost, Endpoint, HostState
from tests.core.hosts.helpers import collect, over_ssh, with_env
from tests.core.hosts.kubernetes.namespace import Namespace, documented
from tests.core.hosts.relay import Relay, reply


@pytest.fixture
def add(run, registry, caller_env):
    def add(name, endpoint, *, read_only=False):
        added = run(registry.add(name, endpoint, caller_env))
        return run(registry.edit(EditHost(name, read_only=True), caller_env))[1] if read_only else added

    return add


@pytest.fixture
def restarted(run, paths):
    """Returns a registry that has only what is on the disk."""
    made = []
    yield lambda: made.append(HostRegistry(paths)) or made[-1]
    for registry in made:
        run(registry.close())


@pytest.fixture
def writable(run, caller_env):
    def writable(registry, name, caller=caller_env):
        host = run(registry.get(name, caller))
        try:
            run(registry.require_writable(host))
        except NotAllowed:
            assert registry.with_options(host.describe()).read_only
            return False
        assert not registry.with_options(host.describe()).read_only
        return True

    return writable


@pytest.fixture
def relayed(run):
    """Returns another route to an engine, and a function that takes the route away."""
    opened = []

    def relayed(lab, **hooks):
        opened.append(listening := Relay(lab, **hooks).listening())
        endpoint = Endpoint(url=run(listening.__aenter__()), tls=False)
        return endpoint, lambda: run(listening.__aexit__(None, None, None))

    yield relayed
    for listening in opened:
        run(listening.__aexit__(None, None, None))


def test_a_socket_tcp_ssh_and_the_callers_docker_are_one_engine(
    run, registry, caller_env, add, writable, relayed, restarted, engine, remote
):
    add("prod", over_ssh(remote), read_only=True)
    assert add("port", relayed(remote)[0]).read_only
    assert not add("other", Endpoint(url=engine.docker_host)).read_only
    there = with_env(caller_env, DOCKER_HOST=remote.docker_host)
    names = ("prod", "port", "docker", "other", "local")
    for one in (registry, restarted()):
        assert [writable(one, name, there) for name in names] == [False, False, False, True, True]
    run(registry.edit(EditHost("docker", read_only=False), there))
    assert all(writable(registry, name, there) for name in names)


def test_it_holds_after_a_restart_while_the_read_only_name_is_unreachable(
    add, writable, relayed, restarted, caller_env, engine
):
    endpoint, take_away = relayed(engine)
    add("prod", endpoint, read_only=True)
    take_away()
    assert not writable(restarted(), "docker", with_env(caller_env, DOCKER_HOST=engine.docker_host))


def test_hosts_that_were_written_by_hand_are_identified_when_it_matters(
    run, paths, caller_env, writable, relayed, restarted, engine
):
    endpoint, take_away = relayed(engine)
    paths.config_dir.mkdir()
    paths.hosts_file.write_text(
        f"[hosts.prod]\nurl = '{endpoint.url}'\ntls = false\nread_only = true\n"
        f"[hosts.alias]\nurl = '{engine.docker_host}'\n"
    )
    assert not writable(restarted(), "alias")
    (paths.state_dir / "engines.json").write_text("{")
    [listing] = run(collect(OwnerScope(restarted(), caller_env).listings("alias")))
    assert listing.host.read_only
    (paths.state_dir / "engines.json").unlink()
    take_away()
    [down] = run(collect(restarted().check("prod", caller_env)))
    assert down.state is HostState.DOWN
    assert "has not said which engine it is" in down.warnings[-1]


def test_an_engine_that_was_installed_anew_is_still_one(paths, add, writable, relayed, restarted, engine):
    add("prod", relayed(engine)[0], read_only=True)
    add("alias", Endpoint(url=engine.docker_host))
    file = paths.state_dir / "engines.json"
    file.write_text(json.dumps([[place, {"id": "earlier"}] for place, _ in json.loads(file.read_text())]))
    assert not writable(restarted(), "alias")


def test_no_host_is_asked_while_none_is_read_only_and_a_warm_one_is_not_waited_for(
    run, registry, caller_env, add, writable, engine, remote, monkeypatch
):
    requests = []
    relay = Relay(engine, on_request=lambda data: requests.append(data) or data)
    listening = relay.listening()
    add("dev", Endpoint(url=run(listening.__aenter__()), tls=False))
    try:
        requests.clear()
        assert writable(registry, "dev")
        add("prod", Endpoint(url=remote.docker_host), read_only=True)
        assert all(writable(registry, "dev") for _ in range(3))
        assert requests == []
        monkeypatch.setattr(identities, "FRESH_SECONDS", 0)
        relay.flowing.clear()
        assert writable(registry, "dev")
        assert not registry._identities._contacts[registry.saved_endpoints()["dev"]].task.done()
    finally:
        run(listening.__aexit__(None, None, None))


def test_a_host_that_was_never_identified_and_does_not_answer_is_not_taken_for_writable(
    registry, caller_env, add, writable, relayed, engine
):
    add("prod", Endpoint(url=engine.docker_host), read_only=True)
    endpoint, take_away = relayed(engine)
    take_away()
    with pytest.raises(HostUnreachable):
        writable(registry, "docker", with_env(caller_env, DOCKER_HOST=endpoint.url))


def test_a_proxy_that_withholds_the_id_leaves_its_host_usable(
    registry, add, writable, relayed, engine, remote
):
    def withhold(data):
        return reply(403, {"message": "forbidden"}) if b"/info " in data else data

    add("prod", Endpoint(url=remote.docker_host), read_only=True)
    add("proxied", relayed(engine, on_request=withhold)[0])
    assert writable(registry, "proxied")


def test_podman_is_known_though_its_id_changes(add, relayed, podman, rootless_podman):
    add("prod", Endpoint(url=podman.docker_host), read_only=True)
    assert add("port", relayed(podman)[0]).read_only
    assert not add("rootless", Endpoint(url=rootless_podman.docker_host)).read_only


def test_a_kubernetes_namespace_is_known_in_another_kubeconfig_and_at_another_address(
    add, writable, restarted, cluster, tmp_path
):
    space, other = Namespace(cluster), Namespace(cluster)
    space.grant(documented("Role"))
    add("prod", cluster.endpoint(space.name), read_only=True)
    guest = cluster.kubeconfig_for(
        {"token": cluster.tokens["guest"]}
    )  # who may not read the namespace itself
    assert add("guest", cluster.endpoint(space.name, guest)).read_only
    assert not add("other", cluster.endpoint(other.name)).read_only
    space.start("web")
    config = json.loads(guest.read_text())
    server = cluster.server.replace("127.0.0.1", "localhost")
    config["clusters"][0]["cluster"] |= {"server": server, "tls-server-name": "127.0.0.1"}
    (moved := tmp_path / "moved").write_text(json.dumps(config))
    assert add("moved", cluster.endpoint(space.name, moved)).read_only
    space.kubectl("delete", "pods", "--all", "--force")
    registry = restarted()
    assert [writable(registry, name) for name in ("guest", "moved", "other")] == [False, False, True]
