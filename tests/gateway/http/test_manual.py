"""docs/http.md and the OpenAPI document, held against the running server."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator, ValidationError

from runwatch.gateway.http.routes.runs import Start
from tests.gateway.http.test_streams import over_websocket
from tests.programs import require

MANUAL = (Path(__file__).parents[3] / "docs/http.md").read_text()


def test_the_curl_examples_print_what_their_comments_say(api, server, team):
    require("curl", "jq")
    script = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)).replace("shop-web", team.container)
    env = {"PATH": os.environ["PATH"], "URL": server.url, "TOKEN": api.token}
    done = subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True, timeout=150)
    assert done.stderr == ""
    assert done.stdout.splitlines() == re.findall(r"^# (.*)", script, re.MULTILINE) != []


def test_the_manual_lists_every_route_and_every_field_of_a_start(api):
    table = MANUAL.partition("## Routes")[2].partition("\n## ")[0]
    assert set(re.findall(r"`([A-Z]+) (/\S+)`", table)) == set(api.contract.operations)
    assert [name for name in Start.__struct_fields__ if not re.search(f'[`"]{name}[`"]', MANUAL)] == []


def test_every_operation_of_the_document_has_a_real_reply_that_fits_it(api, team):
    """The client holds each reply against the document."""
    app, run = f"/api/workspaces/shop/apps/{team.container}", api.start(team.target, "echo hello")
    with over_websocket(api, run) as frames:
        list(frames)
    sandbox = f"/api/sandboxes/{api.post('/api/sandboxes').json()['id']}"
    api.put(f"{sandbox}/files?path=a", content=b"a")
    api.post(f"{sandbox}/extend")
    snapshot = api.post(f"{sandbox}/snapshots").json()
    preview = api.post("/api/previews", json={"target": team.target, "port": 8000}).json()
    api.post(f"{app}/exec", json={"command": "echo hello"})
    api.post(f"/api/runs/{run}/cancel")
    for path in (
        *("/health", "/openapi.json", "/api/whoami", "/api/targets", "/api/runs", "/api/sandboxes"),
        *(f"/api/runs/{run}", f"/api/runs/{run}/events", f"{app}/logs", sandbox, f"{sandbox}/files?path=a"),
        *("/api/snapshots", "/api/previews"),
    ):
        api.get(path)
    api.delete(f"/api/previews/{preview['id']}")
    api.delete(f"/api/snapshots/{snapshot['id']}")
    api.delete(sandbox)
    assert api.contract.succeeded == {one["operationId"] for one in api.contract.operations.values()}


def test_the_document_rejects_a_reply_that_has_drifted(api, team):
    for schema in api.contract.document["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
    run = api.run(api.start(team.target, "true"))
    lacking = {name: value for name, value in run.items() if name != "exit_code"}
    for drifted in (lacking, run | {"extra": 1}, run | {"status": "done"}):
        with pytest.raises(ValidationError):
            api.contract.validate(drifted, {"$ref": "#/components/schemas/Run"})
