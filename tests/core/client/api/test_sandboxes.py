import io
from urllib.request import urlopen

import pytest

from runwatch import NotAllowed, NotFound, SandboxState, Status, Volume
from runwatch.core.client import blocking
from runwatch.core.model.hosts import EditHost
from tests.lab.lab import free_port
from tests.programs import require, require_isolation
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("with_engine")


def containers(engine, name):
    return engine.docker("ps", "--all", "--quiet", "--filter", f"name={name}")


def test_the_options_reach_the_sandbox(client, tmp_path):
    (tmp_path / "note").write_text("from the host")
    tmp_path.chmod(0o755)
    options = {"cpus": 1, "memory": "64MiB", "ttl": 600, "volumes": [f"{tmp_path}:/in:ro"]}
    with client.sandbox("optioned", env={"A": "1"}, secrets={"B": "a-long-secret"}, **options) as box:
        status = client.get_sandbox("optioned").status()
        assert (status.id, status.target, status.state) == (box.id, "docker/optioned", SandboxState.RUNNING)
        assert (status.cpus, status.memory_bytes) == (1, 64 << 20)
        assert status.volumes == (Volume(str(tmp_path), "/in", read_only=True),)
        assert (box.extend(60).expires_at - status.expires_at).total_seconds() == pytest.approx(60, abs=2)
        assert box.run("echo $A ${#B} $(cat /in/note)").stdout == "1 13 from the host\n"


def test_an_error_in_the_block_removes_the_sandbox_and_cancels_its_runs(client, engine):
    with pytest.raises(ZeroDivisionError), client.sandbox("doomed") as box:
        job = box.start("echo ready; sleep 300")
        next(job.follow())
        raise ZeroDivisionError
    assert not containers(engine, "doomed")
    assert job.show().status is Status.CANCELLED


def test_leaving_the_block_of_an_expired_sandbox_is_no_error_and_spares_its_namesake(client):
    with client.sandbox("brief", ttl=2) as first:
        until(lambda: not client.sandboxes(), "it to expire")
        second = client.sandbox("brief")
        with pytest.raises(NotFound):
            first.run("true")
    with second:
        assert second.run("true").ok


def test_a_removal_that_fails_does_not_hide_the_blocks_own_error(client):
    with blocking.SupervisorClient() as inner:
        with pytest.raises(ZeroDivisionError) as raised, client.sandbox() as box:
            inner.call(EditHost("docker", read_only=True))
            raise ZeroDivisionError
        with pytest.raises(NotAllowed), box:
            pass
        inner.call(EditHost("docker", read_only=False))
    assert "was not removed" in raised.value.__notes__[0]
    box.remove()


@pytest.mark.parametrize("replies", [0, 1])
def test_an_interrupted_creation_leaves_nothing(client, engine, monkeypatch, replies):
    """A real Ctrl-C can't be aimed at so short a moment."""
    receive, seen = blocking.receive, []

    def interrupted(connection):
        seen.append(receive(connection))
        if len(seen) == replies + 1:
            raise KeyboardInterrupt
        return seen[-1]

    monkeypatch.setattr(blocking, "receive", interrupted)
    with pytest.raises(KeyboardInterrupt):
        client.sandbox("interrupted")
    assert client.sandboxes() == []
    assert not containers(engine, "interrupted")


def test_open_files_are_copied_with_progress(client):
    data, back, steps = bytes(range(256)) * 50_000, io.BytesIO(), []
    with client.sandbox() as box:
        assert box.upload(io.BytesIO(data), "deep/er/data").size == len(data)
        box.download("deep/er/data", back, progress=lambda *step: steps.append(step))
        box.write("tool", "#!/bin/sh\necho made", mode=0o755)
        assert box.run(["./tool"]).stdout == "made\n"
    assert back.getvalue() == data
    assert steps[-1] == (len(data), len(data))


def test_a_run_from_a_snapshot_has_its_ids_at_once_and_takes_stdin_and_secrets(client):
    place = {"secrets": {"A": "first-secret"}, "env": {"C": "c"}}
    job = client.start_from_snapshot(
        "cat; echo ${#A} ${#B} $C", fresh=True, sandbox=place, secrets={"B": "second-secret"}, stdin="in "
    )
    assert job.show().sandbox
    result = job.wait().check()
    assert (result.stdout, result.run.snapshot) == ("in 12 13 c\n", client.snapshots()[0].id)


@pytest.mark.parametrize("host", ["local", "docker"])
def test_a_preview_reaches_a_sandbox_with_the_network_off_and_closes_with_it(client, host, monkeypatch):
    if host == "local":
        require_isolation()
        require("busybox")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    port = free_port()
    with client.sandbox(host=host, network=False) as box:
        box.write("index.html", "hello")
        box.start(f"busybox httpd -f -p 127.0.0.1:{port}")
        kept = until(lambda: (preview := box.expose(port)).listening and preview, "the server")
        assert urlopen(kept.url).read() == b"hello"
        shared = box.expose(port + 1, all_accounts=True)
        assert (kept.all_accounts, shared.all_accounts) == (False, True)
        client.close_preview(shared.url)
        assert [preview.id for preview in client.previews()] == [kept.id]
    until(lambda: not client.previews(), "the preview to close")
