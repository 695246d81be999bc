import socket
import subprocess
import sys
import tomllib
from contextlib import aclosing

import pytest

from runwatch.core.hosts.endpoints import Address, parse_url
from runwatch.core.hosts.lookup import OwnerScope
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.errors import Conflict, HostFailed, InvalidInput, InvalidSettings, NotFound
from runwatch.core.model.hosts import Endpoint, HostState
from tests.core.hosts.helpers import collect, with_env


def test_a_host_is_checked_saved_found_again_and_removed(run, registry, caller_env, paths, engine):
    endpoint = Endpoint(url=engine.docker_host)
    assert run(registry.add("prod.eu", endpoint, caller_env)).state is HostState.UP
    assert tomllib.loads(paths.hosts_file.read_text()) == {
        "format": 1,
        "hosts": {"prod.eu": {"url": endpoint.url}},
    }
    assert [host.name for host in run(HostRegistry(paths).visible(caller_env))] == ["local", "prod.eu"]
    host = run(registry.get("prod.eu", caller_env))
    with pytest.raises(Conflict, match="host rm prod"):
        run(registry.add("prod.eu", endpoint, caller_env))
    with pytest.raises(NotFound, match=r"did you mean 'prod\.eu'"):
        run(registry.get("prod.ue", caller_env))

    run(registry.remove("prod.eu"))
    for gone in (registry.get("prod.eu", caller_env), registry.remove("prod.eu")):
        with pytest.raises(NotFound):
            run(gone)
    assert registry.at("prod.eu", endpoint) is host  # its runs still need it
    assert run(host.check()).state is HostState.UP
    assert [file.name for file in paths.config_dir.iterdir()] == ["hosts.toml"]


def test_tls_files_are_pinned_when_a_host_is_added(run, registry, caller_env, remote):
    run(
        registry.add(
            "tls", Endpoint(url=remote.tls_url), with_env(caller_env, DOCKER_CERT_PATH=remote.tls_dir)
        )
    )
    (info,) = run(collect(registry.check("tls", caller_env)))
    assert (info.state, info.kind) == (HostState.UP, "tls")


@pytest.mark.parametrize(
    ("name", "fields", "error"),
    [
        ("local", {}, Conflict),
        ("docker", {}, Conflict),
        *((name, {}, InvalidInput) for name in ("", "a/b", "a b", "-a", "a*", "a,b", "a\n", "x" * 64)),
        ("ok", {"url": "local"}, InvalidInput),
        ("ok", {"identity": "/dev/null"}, InvalidInput),
        ("ok", {"url": "ssh://server.invalid", "ssh_config": "missing"}, InvalidInput),
        ("ok", {}, HostFailed),
    ],
)
def test_a_host_that_is_refused_is_not_saved(run, registry, caller_env, paths, name, fields, error):
    with pytest.raises(error) as failure:
        run(registry.add(name, Endpoint(**{"url": caller_env.env["DOCKER_HOST"]} | fields), caller_env))
    assert failure.value.message.isprintable()
    assert not paths.hosts_file.exists()


def test_built_in_hosts_can_not_be_removed(run, registry):
    with pytest.raises(InvalidInput, match="built in"):
        run(registry.remove("local"))


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("unix:///my engine/d.sock", Address("unix", path="/my engine/d.sock")),
        ("tcp://[::1]:2376/", Address("tcp", "::1", 2376)),
        ("ssh://[::1]", Address("ssh", "::1")),
        ("ssh://My_Alias", Address("ssh", "My_Alias")),
        ("ssh://a@corp@box:22/run/d.sock", Address("ssh", "box", 22, "a@corp", "/run/d.sock")),
    ],
)
def test_urls_are_read_as_people_write_them(url, address):
    assert parse_url(url) == address


@pytest.mark.parametrize(
    "url",
    [
        *(
            "",
            "box",
            "http://box",
            "unix://relative",
            "tcp://",
            "tcp://box:0",
            "tcp://box:99999",
            "tcp://box/x",
        ),
        *(
            "ssh://-oProxyCommand=x",
            "ssh://$(id)",
            "ssh://a;b@box",
            "ssh://box\n",
            "ssh://[",
            "ssh://me:hunter2@box",
        ),
    ],
)
def test_a_bad_url_is_refused_with_the_forms_that_work(url):
    with pytest.raises(InvalidInput, match="write unix:///PATH") as failure:
        parse_url(url)
    assert "hunter2" not in failure.value.message


def test_a_hosts_file_with_a_bom_and_crlf_reads_like_a_clean_one(run, registry, caller_env, paths):
    paths.config_dir.mkdir()
    paths.hosts_file.write_bytes(b'\xef\xbb\xbf# mine\r\n[hosts.a]\r\nurl = "ssh://a.invalid"\r\n')
    assert run(registry.get("a", caller_env)).endpoint == Endpoint(url="ssh://a.invalid")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"[hosts.a", "Expected"),
        (b"\xff\xfe", "save the file as UTF-8"),
        (b"format = 2", "newer runwatch"),
        (b"hosts = 3", "hosts.* a table"),
        (b"[hosts]\na = 'ssh://me:p=s@s@a.invalid'", "hosts.a can't be 'ssh://…@a.invalid'; make it a table"),
        (b"[hosts.a]\nurl = 3", "hosts.a.url"),
        (b"[hosts.a]\nurl = 'a'", "not a host URL"),
        (b"[hosts.local]\nurl = 'ssh://a'", "built-in"),
        (
            b"[hosts.a]\nurl = 'ssh://a'\nidentiy = 'k'",
            "unknown key hosts.a.identiy; did you mean hosts.a.identity",
        ),
    ],
)
def test_a_broken_hosts_file_is_named_and_never_overwritten(run, registry, caller_env, paths, content, words):
    paths.config_dir.mkdir()
    paths.hosts_file.write_bytes(content)
    endpoint = Endpoint(url=caller_env.env["DOCKER_HOST"])
    for attempt in (
        registry.visible(caller_env),
        registry.add("b", endpoint, caller_env),
        registry.remove("a"),
    ):
        with pytest.raises(InvalidSettings, match=rf"hosts\.toml can't be used: .*{words}"):
            run(attempt)
    assert paths.hosts_file.read_bytes() == content
    assert run(registry.get("local", caller_env)).name == "local"


def test_with_one_host_of_five_down_the_others_list_first_and_it_says_why(
    run, registry, caller_env, paths, engine
):
    for name in "bcd":
        run(registry.add(name, Endpoint(url=engine.docker_host), caller_env))

    async def scenario(silent):
        async with aclosing(OwnerScope(registry, caller_env).listings(None)) as listings:
            first = [(await anext(listings)).host for _ in range(4)]
            silent.close()
            return first, [listing.host async for listing in listings]

    with socket.create_server(("127.0.0.1", 0)) as silent:
        with paths.hosts_file.open("a") as file:
            file.write(f"[hosts.a]\nurl = 'tcp://127.0.0.1:{silent.getsockname()[1]}'\ntls = false\n")
        first, (last,) = run(scenario(silent))
    assert {(host.name, host.state) for host in first} == {(name, HostState.UP) for name in ("local", *"bcd")}
    assert (last.name, last.state) == ("a", HostState.DOWN) and last.problem


def test_slow_libraries_are_not_loaded_until_a_host_needs_them():
    code = (
        "import sys, runwatch.core.hosts.lookup; print({'asyncssh', 'docker', 'tomli_w'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
