import pytest

from runwatch.core.hosts.lookup import OwnerScope, find_target
from runwatch.core.model.errors import HostUnreachable, InvalidInput, NotFound
from runwatch.core.model.hosts import Endpoint, TargetState
from tests.core.hosts.helpers import with_env
from tests.lab.images import BUSYBOX


def compose(project, service, one_off=False):
    labels = {"project": project, "service": service, "oneoff": one_off}
    return [f"--label=com.docker.compose.{name}={value}" for name, value in labels.items()]


@pytest.fixture(scope="module")
def ids(engine, remote):
    """Stopped containers are quicker to make, and are targets too."""
    stopped = {
        "rw-twin": [],
        "rw-api": [],
        "rw-shop-db-1": compose("rw-shop", "db"),
        "rw-shop-web-1": compose("rw-shop", "web"),
        "rw-blog-app-1": compose("rw-blog", "app"),
    }
    running = {
        "rw-shop-web-10": compose("rw-shop", "web"),
        "rw-shop-web-2": compose("rw-shop", "web"),
        "rw-blog-job": compose("rw-blog", "job", one_off=True),
    }
    ids = {
        name: engine.docker("create", "--name", name, *labels, BUSYBOX, "true")
        for name, labels in stopped.items()
    }
    remote.docker("create", "--name", "rw-twin", BUSYBOX, "true")
    for name, labels in running.items():
        engine.container(BUSYBOX, *labels, name=name)
    yield ids
    engine.remove(*stopped, *running)
    remote.remove("rw-twin")


@pytest.fixture
def find(run, registry, caller_env, engine, remote, ids):
    caller = with_env(caller_env, DOCKER_HOST=engine.docker_host)
    run(registry.add("far", Endpoint(url=remote.docker_host), caller))

    def find(text, service=None):
        host, target = run(find_target(OwnerScope(registry, caller), text, service))
        assert host.name == target.host
        return target

    return find


@pytest.mark.parametrize(
    ("text", "service", "expected"),
    [
        ("local/scratch", None, "local/scratch"),
        ("scratch", None, "local/scratch"),
        ("rw-api", None, "docker/rw-api"),
        ("far/rw-twin", None, "far/rw-twin"),
        ("rw-shop", "db", "docker/rw-shop-db-1"),
        ("docker/rw-shop", "web", "docker/rw-shop-web-2"),  # the first replica that runs
        ("docker/rw-blog", None, "docker/rw-blog-app-1"),  # not the one-off
        ("rw-blog-job", None, "docker/rw-blog-job"),
        ("docker/rw-shop-db-1", "db", "docker/rw-shop-db-1"),
    ],
)
def test_each_way_to_write_a_target_finds_it(find, text, service, expected):
    assert find(text, service).target == expected


def test_an_id_or_its_start_finds_a_container_even_a_stopped_one(find, ids):
    full = ids["rw-api"]
    for text in (full, full[:12], f"docker/{full}", f"docker/{full[:6]}"):
        assert (find(text).id, find(text).state) == (full, TargetState.STOPPED)
    with pytest.raises(NotFound):
        find(f"docker/{full[:2]}")


@pytest.mark.parametrize(
    ("text", "service", "error", "words"),
    [
        ("rw-twin", None, InvalidInput, "docker/rw-twin, far/rw-twin"),
        ("rw-shop", None, InvalidInput, "--service: db, web"),
        ("docker/rw-shop", "wbe", NotFound, "it has db, web"),
        ("rw-api", "web", InvalidInput, "leave out --service"),
        ("rw-apo", None, NotFound, "did you mean docker/rw-api"),
        ("docker/rw-apo", None, NotFound, "did you mean docker/rw-api"),
        ("dokcer/rw-api", None, NotFound, "did you mean 'docker'"),
        ("local", None, NotFound, "a host, with local/scratch"),
        ("docker/\x1b[2J/../x", None, NotFound, "see `runwatch ps`"),
        *((text, None, InvalidInput, "HOST/NAME") for text in ("", "/", "docker/", "/rw-api")),
    ],
)
def test_a_target_that_is_not_clear_is_refused_with_the_next_step(find, text, service, error, words):
    with pytest.raises(error, match=words) as failure:
        find(text, service)
    assert failure.value.message.isprintable()


def test_a_bare_name_is_refused_while_a_host_that_could_have_it_is_down(find, paths, tmp_path):
    with paths.hosts_file.open("a") as file:
        file.write(f"[hosts.edge]\nurl = 'unix://{tmp_path}/gone.sock'\n")
    with pytest.raises(HostUnreachable, match=r"write HOST/rw-api.*'edge'"):
        find("rw-api")
    assert find("docker/rw-api").name == "rw-api"
