import urllib.request

import pytest

from tests.cli.driver import only_line
from tests.lab import images
from tests.lab.lab import free_port


def test_a_service_is_exposed_listed_and_closed(cli, engine, start_container, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.docker_host)
    labels = ("--label", "com.docker.compose.project=exposed", "--label", "com.docker.compose.service=web")
    name = start_container(engine, images.BUSYBOX, "--user", "nobody", *labels)
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    early = cli("expose", "exposed", "8000", "--service", "web", "--local-port", str(port))
    assert early.stdout == f"{url}\n".encode()
    assert f"nothing listens on port 8000 in docker/{name} yet" in only_line(early.stderr)

    engine.docker("exec", name, "sh", "-c", "echo hello >/tmp/index.html; httpd -p 127.0.0.1:8000 -h /tmp")
    again = cli("expose", name, "8000")
    assert (again.stdout, again.stderr) == (early.stdout, b"")
    assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read() == b"hello\n"

    [preview] = cli.json("expose", "--list")
    row = cli("expose", "--list").stdout.decode().splitlines()[1]
    assert row.split()[:5] == [preview["id"], url, f"docker/{name}", "8000", "runner"]
    shared = cli.json("expose", name, "8000", "--all-accounts")
    rows = cli("expose", "--list").stdout.decode().splitlines()[1:]
    assert [row.split()[5] for row in rows] == ["owner", "all"]
    cli("expose", "--close", shared["id"])
    assert cli("expose", "--close", preview["id"]).stdout == f"closed {url}\n".encode()
    assert "no preview is open" in only_line(cli("expose", "--list").stderr)
    assert "there is no preview" in only_line(cli("expose", "--close", url, status=1).stderr)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("local/scratch", "give a target and the port"),
        ("local/scratch http", "from 1 to 65535"),
        ("local/scratch 0", "from 1 to 65535"),
        ("--list local/scratch", "only one of"),
    ],
)
def test_wrong_usage_says_what_to_give(cli, arguments, complaint):
    assert complaint in only_line(cli("expose", *arguments.split(), status=2).stderr)
