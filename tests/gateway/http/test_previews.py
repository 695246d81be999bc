import httpx2
import pytest

from runwatch.core.model.access import AddWorkspace, Workspace
from tests.gateway.http.serving import PLAIN, refusal
from tests.waiting import until


def test_a_preview_is_opened_reached_listed_and_closed(api, team):
    server = api.start(team.target, "cd $(mktemp -d); echo hello >index.html; exec busybox httpd -f -p 8123")

    def open_preview():
        return api.post("/api/previews", json={"target": team.target, "port": 8123}).json()

    preview = until(lambda: (opened := open_preview())["listening"] and opened, "the server")
    assert (preview["principal"], preview["all_accounts"]) == (api.name, False)
    assert httpx2.get(preview["url"], **PLAIN).text == "hello\n"
    assert [one["id"] for one in api.get("/api/previews").json() if one["port"] == 8123] == [preview["id"]]
    assert [api.delete(f"/api/previews/{preview['id']}").status_code for _ in range(2)] == [200, 404]
    assert preview["id"] not in [one["id"] for one in api.get("/api/previews").json()]
    api.post(f"/api/runs/{server}/cancel")


def test_previews_are_kept_from_viewers_and_other_workspaces(api, sign_in, team):
    team.owner.call(AddWorkspace(Workspace(name="elsewhere", sandbox_host="lab", previews=True)))
    outsider, viewer = sign_in("admin", "elsewhere"), sign_in("viewer")
    body = {"target": team.target, "port": 8124, "all_accounts": True}
    preview = api.post("/api/previews", json=body).json()
    route = f"/api/previews/{preview['id']}"
    assert (preview["all_accounts"], outsider.get("/api/previews").json()) == (True, [])
    for caller, status in ((outsider, 404), (viewer, 403)):
        assert caller.post("/api/previews", json=body).status_code == status
        assert caller.delete(route).status_code == status
    assert api.delete(route).status_code == 200


def test_a_workspace_has_no_previews_unless_they_are_granted(sign_in, team):
    team.owner.call(AddWorkspace(Workspace(name="plain", sandbox_host="lab")))
    reply = sign_in("admin", "plain").post("/api/previews", json={"target": team.target, "port": 80})
    (status, _), message = refusal(reply)
    assert status == 403 and "has no previews" in message


@pytest.mark.parametrize(
    ("body", "named"),
    [({}, "`port`"), ({"port": 65536}, "65535"), ({"port": 80, "local_port": 80}, "`local_port`")],
)
def test_a_bad_preview_is_refused_with_the_cause(api, team, body, named):
    (status, _), message = refusal(api.post("/api/previews", json={"target": team.target, **body}))
    assert status == 400 and named in message
