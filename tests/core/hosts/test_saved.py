import tomllib

import pytest

from runwatch.core.hosts.endpoints import same_address
from runwatch.core.hosts.lookup import OwnerScope
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.errors import HostFailed, InvalidInput, InvalidSettings, NotAllowed, NotFound
from runwatch.core.model.hosts import EditHost, Endpoint
from tests.core.hosts.helpers import collect, with_env


@pytest.fixture
def writable(run, paths, caller_env):
    """As a supervisor that has just started sees it."""

    def writable(name, caller=caller_env):
        registry = HostRegistry(paths)
        host = run(registry.get(name, caller))
        try:
            run(registry.require_writable(host))
        except NotAllowed as refusal:
            assert f"`runwatch host edit {name} --writable`" in refusal.message
            assert registry.with_options(host.describe()).read_only
            return False
        finally:
            run(registry.close())
        assert not registry.with_options(host.describe()).read_only
        return True

    return writable


def test_read_only_holds_for_every_name_of_an_endpoint(run, registry, caller_env, engine, tmp_path, writable):
    (tmp_path / "link.sock").symlink_to(engine.docker_host.removeprefix("unix://"))
    run(registry.add("prod", Endpoint(url=engine.docker_host), caller_env))
    run(registry.edit(EditHost("prod", read_only=True), caller_env))
    assert run(registry.add("alias", Endpoint(url=f"unix://{tmp_path}/link.sock"), caller_env)).read_only
    there = with_env(caller_env, DOCKER_HOST=engine.docker_host)
    assert [writable(name, there) for name in ("prod", "alias", "docker", "local")] == [False] * 3 + [True]
    assert writable("docker")
    run(registry.edit(EditHost("alias", read_only=False), caller_env))
    assert writable("prod") and writable("alias")


def test_read_only_on_docker_stays_with_the_engine_that_it_meant(run, registry, caller_env, paths, writable):
    one, two, three = (
        with_env(caller_env, DOCKER_HOST=f"unix://{paths.state_dir}/{n}.sock") for n in range(3)
    )
    for caller in (one, two, two):
        run(registry.edit(EditHost("docker", read_only=True), caller))
    assert [writable("docker", caller) for caller in (one, two, three)] == [False, False, True]
    run(registry.edit(EditHost("docker", color="red", read_only=False), one))
    run(registry.edit(EditHost("local", read_only=True), caller_env))
    assert [writable("docker", one), writable("docker", two), writable("local")] == [True, False, False]
    assert tomllib.loads(paths.hosts_file.read_text())["builtin"] == {
        "local": {"read_only": True},
        "docker": {"color": "red", "read_only_at": [{"url": two.env["DOCKER_HOST"]}]},
    }


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("ssh://a@Box.invalid", "ssh://b@box.invalid:22/run/docker.sock", True),
        ("tcp://localhost", "tcp://127.0.0.1:2376/", True),
        ("unix:///nowhere/a/../d.sock", "unix:///nowhere//d.sock", True),
        ("ssh://box.invalid", "ssh://box.invalid:2222", False),
        ("ssh://box.invalid", "ssh://box.invalid/run/user/1/docker.sock", False),
        ("local", "unix:///local", False),
    ],
)
def test_an_endpoint_is_known_however_it_is_spelt(one, other, same):
    assert same_address(Endpoint(url=one), Endpoint(url=other)) == same


def test_an_edit_that_is_refused_changes_nothing(run, registry, caller_env, paths, engine):
    run(registry.add("prod", Endpoint(url=engine.docker_host), caller_env))
    content, dead = paths.hosts_file.read_bytes(), Endpoint(url=caller_env.env["DOCKER_HOST"])
    for edit, error, words in (
        (EditHost("prod", dead, read_only=True), HostFailed, "no Docker engine"),
        (EditHost("prod", color="mauve"), InvalidInput, "red, orange"),
        (EditHost("local", dead), InvalidInput, "built in"),
        (EditHost("prd", color="red"), NotFound, "did you mean 'prod'"),
        (EditHost("docker", read_only=True), InvalidInput, "names no engine"),
    ):
        with pytest.raises(error, match=words):
            run(registry.edit(edit, with_env(caller_env, DOCKER_HOST="nonsense://")))
    assert paths.hosts_file.read_bytes() == content


def test_a_host_that_is_down_can_be_edited_and_keeps_its_options_in_every_answer(
    run, registry, caller_env, paths
):
    paths.config_dir.mkdir()
    paths.hosts_file.write_text(f"[hosts.a]\nurl = '{caller_env.env['DOCKER_HOST']}'\nread_only = true\n")
    before, after = run(registry.edit(EditHost("a", color="blue"), caller_env))
    (checked,) = run(collect(registry.check("a", caller_env)))
    (listing,) = run(collect(OwnerScope(registry, caller_env).listings("a")))
    for info in (after, checked, listing.host):
        assert (info.color, info.read_only, info.endpoint) == ("blue", True, before.endpoint)
    assert run(registry.edit(EditHost("a", color=""), caller_env))[1].color is None


@pytest.mark.parametrize(
    "text",
    [
        "[builtin.local]\nread_only = true\n[oops",
        "[builtin.local]\nread_only = 'yes'",
        "[builtin.local]\nread-only = true\n[oops",
        "[builtin.docker]\nread_only = true",
        "[builtin.docker]\nread_only_at = [{url = 'nonsense'}]",
        "[builtin.local]\nread_only = true\ncolor = 'mauve'",
    ],
)
def test_a_slip_in_the_file_makes_no_host_writable(paths, writable, text):
    paths.config_dir.mkdir()
    paths.hosts_file.write_text(text)
    with pytest.raises(InvalidSettings, match=r"hosts\.toml"):
        writable("local")
    paths.hosts_file.write_text("[oops")
    assert writable("local")
