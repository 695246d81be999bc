import random
from datetime import datetime

import pytest

from runwatch.core.model.access import AddWorkspace, Workspace
from tests.gateway.http.serving import refusal
from tests.lab import images


@pytest.fixture
def sandbox(api):
    made = api.post("/api/sandboxes").json()["id"]
    yield f"/api/sandboxes/{made}"
    api.delete(f"/api/sandboxes/{made}")


def test_a_sandbox_is_made_listed_used_and_removed(api):
    body = {"name": "by-http", "timeout": "5m", "secrets": ["API_KEY"]}
    made, again = (
        api.post("/api/sandboxes", json=body, headers={"Idempotency-Key": "one"}).json() for _ in range(2)
    )
    assert (made["state"], made["principal"], made["env_names"]) == ("running", api.name, ["API_KEY"])
    assert made["sandbox_id"] == made["id"] == again["id"] and 0 < made["time_left_ms"] <= 300_000
    assert made["id"] in [one["id"] for one in api.get("/api/sandboxes").json()]
    assert api.get(f"/api/sandboxes/{made['id']}").json()["health"] == "healthy"

    run = api.start(made["id"], "pwd; sleep 1000")
    with api.events(run) as events:
        assert next(event for event in events if event.name == "output").data["text"] == "/sandbox\n"
    assert api.delete(f"/api/sandboxes/{made['id']}").json()["state"] == "removed"
    assert api.run(run)["status"] == "cancelled"
    assert made["id"] not in [one["id"] for one in api.get("/api/sandboxes").json()]


def test_a_command_gets_a_sandbox_of_its_own_and_its_files_carry_over(api):
    def start(**body):
        reply = api.post("/api/sandboxes", json=body, headers={"Idempotency-Key": body["command"]})
        assert reply.status_code == 202
        return reply.json()

    first = start(command="mkdir kept; echo one >'kept/$a b'")
    assert start(command="mkdir kept; echo one >'kept/$a b'")["run_id"] == first["run_id"]
    assert api.result(first["run_id"])[0]["snapshot"]
    second = start(command="cat", args=["$a b"], cwd="/sandbox/kept")
    assert api.result(second["run_id"])[1] == "one\n"
    assert first["sandbox_id"] != second["sandbox_id"]
    assert api.get(f"/api/sandboxes/{second['sandbox_id']}").status_code == 404


def test_a_sandbox_has_the_network_variables_and_snapshot_that_were_asked_for(api):
    first = api.post("/api/sandboxes", json={"command": "echo kept >note"}).json()
    snapshot = api.result(first["run_id"])[0]["snapshot"]
    body = {"snapshot": snapshot, "network": "none", "env": {"MODE": "a b"}, "ttl_ms": 90_000}
    made = api.post("/api/sandboxes", json=body).json()
    assert (made["snapshot"], made["network"]) == (snapshot, False) and made["time_left_ms"] <= 90_000
    run = api.start(made["id"], 'cat note; echo "$MODE"; grep -c : /proc/net/dev')
    assert api.result(run)[1] == "kept\na b\n1\n"
    api.delete(f"/api/sandboxes/{made['id']}")


def test_a_command_in_its_own_sandbox_takes_the_options_of_both(api):
    body = {"command": 'cat; echo "$MODE"', "env": {"MODE": "on"}, "stdin": "in\n", "idle_timeout_ms": 90_000}
    run, output = api.result(api.post("/api/sandboxes", json=body).json()["run_id"])
    assert (output, run["idle_timeout_ms"], run["timeout_ms"]) == ("in\non\n", 90_000, 600_000)


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ({"args": ["-l"]}, 400, "`args` needs a `command`"),
        ({"no_log": True}, 400, "`no_log` needs a `command`"),
        ({"command": "ls", "name": "any"}, 400, "`name` is for a sandbox that stays"),
        ({"command": "ls", "timeout": 5}, 400, "`timeout` is for a sandbox that stays"),
        ({"command": "ls", "image": "unlisted:1"}, 403, "unlisted:1"),
        ({"timeout": "5m", "ttl_ms": 1000}, 400, "give one of them"),
        ({"network": "wide"}, 400, "network"),
        ({"host": "local"}, 403, "the sandboxes of 'shop' are on"),
        ({"command": ""}, 400, "command"),
        ({"timeout": "soon"}, 400, "timeout"),
        ({"image": "unlisted:1"}, 403, "unlisted:1"),
        ({"volumes": ["/etc:/etc"]}, 403, "/etc"),
        ({"secrets": ["SERVERS_OWN"]}, 403, "not granted"),
    ],
)
def test_a_sandbox_that_cannot_be_had_is_refused_with_the_cause(api, body, status, named):
    (got, _), message = refusal(api.post("/api/sandboxes", json=body))
    assert got == status and named in message


def test_a_token_gets_no_wider_network_and_no_more_cpus_than_its_workspace(sign_in, team):
    limits = {"network": False, "cpus": 1.0, "images": (images.BUSYBOX,)}
    team.owner.call(AddWorkspace(Workspace(name="offline", sandbox_host="lab", **limits)))
    admin = sign_in("admin", "offline")
    for options, named in (({"network": "open"}, "is none"), ({"cpus": 2}, "at most 1 CPUs")):
        for body in (options, options | {"command": "true"}):
            (status, _), message = refusal(admin.post("/api/sandboxes", json=body))
            assert status == 403 and named in message


def test_files_go_in_and_come_out_exactly(api, sandbox):
    files = {"a b/文+&%.bin": random.randbytes(10 << 20), "-empty": b"", "/tmp/page.html": b"<script>"}
    for path, content in files.items():
        written = api.put(f"{sandbox}/files", params={"path": path}, content=content)
        assert written.json()["size"] == len(content)
        reply = api.get(f"{sandbox}/files", params={"path": path})
        assert reply.content == content
    assert reply.headers["content-type"] == "application/octet-stream"
    assert (reply.headers["x-content-type-options"], reply.headers["cache-control"]) == (
        "nosniff",
        "no-store",
    )


def test_a_file_that_is_too_large_or_missing_is_refused_and_changes_nothing(api, sandbox):
    api.put(f"{sandbox}/files?path=kept", content=b"before")
    kind, message = refusal(api.put(f"{sandbox}/files?path=kept", content=bytes((10 << 20) + 1)))
    assert kind == (413, "too_large") and "10 MiB" in message
    assert api.get(f"{sandbox}/files?path=kept").content == b"before"
    api.result(api.start(sandbox.rpartition("/")[2], "head -c 11000000 /dev/zero >large"))
    statuses = {"large": 413, "missing": 404, "/tmp": 409, "": 400, "%00": 400, "%ff": 400}
    assert {path: api.get(f"{sandbox}/files?path={path}").status_code for path in statuses} == statuses


def test_a_sandbox_is_its_workspaces_alone_and_a_viewer_changes_nothing(api, sign_in, team, sandbox):
    team.owner.call(AddWorkspace(Workspace(name="other", sandbox_host="lab")))
    outsider, viewer = sign_in("admin", "other"), sign_in("viewer")
    assert outsider.get("/api/sandboxes").json() == []
    assert [outsider.request(method, sandbox).status_code for method in ("GET", "DELETE")] == [404, 404]
    assert outsider.get(f"{sandbox}/files?path=/etc/passwd").status_code == 404
    assert viewer.put(f"{sandbox}/files?path=a", content=b"a").status_code == 403
    assert viewer.delete(sandbox).status_code == viewer.post("/api/sandboxes").status_code == 403
    assert api.get(sandbox).json()["state"] == "running"
    assert "not a sandbox" in refusal(api.get(f"/api/sandboxes/{team.container}/files?path=/etc/passwd"))[1]


def test_a_sandbox_is_extended_by_so_much_or_by_default(api, sandbox):
    def expiry(reply):
        return datetime.fromisoformat(reply.json()["expires_at"]).timestamp()

    first = expiry(api.get(sandbox))
    second = expiry(api.post(f"{sandbox}/extend", json={"by_ms": 90_000}))
    assert second - first == pytest.approx(90, abs=2)
    for body in ({"by_ms": 0}, {"by_ms": "1m"}, {"by_ms": 1 << 70}, {"by": 1}):
        (status, _), message = refusal(api.post(f"{sandbox}/extend", json=body))
        assert status == 400 and "by_ms" in message
    assert expiry(api.post(f"{sandbox}/extend")) > second + 60


def test_a_snapshot_is_taken_listed_started_from_and_removed(api, sandbox):
    api.put(f"{sandbox}/files?path=saved", content=b"work")
    assert api.post(f"{sandbox}/snapshots", json={"name": "mine"}).status_code == 400
    taken = api.post(f"{sandbox}/snapshots")
    snapshot = taken.json()
    assert (taken.status_code, snapshot["principal"]) == (201, api.name)
    assert api.get("/api/snapshots").json()[0] == snapshot

    copy = f"/api/sandboxes/{api.post('/api/sandboxes', json={'snapshot': snapshot['id']}).json()['id']}"
    assert api.get(f"{copy}/files?path=saved").content == b"work"
    api.delete(copy)
    assert [api.delete(f"/api/snapshots/{snapshot['id']}").status_code for _ in range(2)] == [200, 404]
    assert snapshot not in api.get("/api/snapshots").json()


def test_extending_and_snapshots_are_kept_from_viewers_and_other_workspaces(api, sign_in, team, sandbox):
    team.owner.call(AddWorkspace(Workspace(name="apart", sandbox_host="lab")))
    outsider, viewer = sign_in("admin", "apart"), sign_in("viewer")
    snapshot = api.post(f"{sandbox}/snapshots").json()
    changes = [
        ("POST", f"{sandbox}/extend"),
        ("POST", f"{sandbox}/snapshots"),
        ("DELETE", f"/api/snapshots/{snapshot['id']}"),
    ]
    assert [outsider.request(*change).status_code for change in changes] == [404] * 3
    assert [viewer.request(*change).status_code for change in changes] == [403] * 3
    assert (outsider.get("/api/snapshots").json(), viewer.get("/api/snapshots").json()[0]) == ([], snapshot)
    api.delete(f"/api/snapshots/{snapshot['id']}")
