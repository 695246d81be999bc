import codecs
import json
from urllib.parse import quote

import pytest

from tests.gateway.http.serving import refusal

ODD_VALUES = [
    *(None, True, -1, 0, 1.5, 1e308, 2**63 - 1, 2**63, 10**30, -(10**30)),
    *("", " ", "\0", "\ud800", "*", "[", "a/b/c", "%", "é\n\x1b", "9" * 5000, "x" * 200_000),
    *([], [""], ["\0"], [1], ["a:b"], {}, {"": ""}, {"a=b": "\0"}),
]
ODD_TEXTS = [
    *(quote(str(value), safe="") for value in ODD_VALUES if len(str(value)) < 6000 and value != "\ud800"),
    *("%ff", "%ed%a0%80", "nan", "0001-01-01T00:00:00%2B23:00", "99999999999d", "%2e%2e"),
]


@pytest.fixture
def api(settings, sign_in):
    settings("[gateway]\nrequests_per_second = 100000\n")
    return sign_in()


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b"{", 400, "not JSON"),
        (b'{"target": "\xff"}', 400, "UTF-8"),
        (b'{"env": ' + b"[" * 100_000, 400, "JSON"),
        (b"[]", 400, "object"),
        (b"", 400, "target"),
        (b'{"target": "a", "command": "ls"}', 400, "command"),
        (b'{"target": "a", "command": ["ls"], "timeout": 1}', 400, "timeout_ms"),
        (b'{"target": "a", "command": ["%b"]}' % (b"x" * 200_000), 413, "128 KiB"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_refused_with_its_cause(api, body, status, named):
    (got, _), message = refusal(api.post("/api/runs", content=body))
    assert got == status and named in message


def test_a_body_from_a_file_with_a_bom_and_no_content_type_works(api, team):
    text = json.dumps({"target": team.target, "command": ["echo", "é"]}, ensure_ascii=False, indent=1)
    run = api.post("/api/runs", content=codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()).json()
    assert api.result(run["id"])[1] == "é\n"


def test_a_null_counts_as_left_out(api, team):
    nothing = dict.fromkeys(api.contract.document["components"]["schemas"]["Start"]["properties"])
    run = api.post("/api/runs", json=nothing | {"target": team.target, "command": ["echo", "ran"]}).json()
    assert api.result(run["id"])[1] == "ran\n"


@pytest.mark.parametrize("query", ["limt=1", "limit=x", "limit=1&limit=2", "status=done", "since=yesterday"])
def test_a_bad_query_is_refused(api, query):
    assert refusal(api.get(f"/api/runs?{query}"))[0] == (400, "invalid_input")


def faults(replies):
    return [
        (what, reply.text) for what, reply in replies if reply.status_code >= 500 or len(reply.text) > 1e6
    ]


@pytest.mark.slow
def test_no_value_of_any_field_is_the_servers_fault(api, team):
    finished = api.result(api.start(team.target, "true"))[0]["id"]
    sound = {
        "/api/runs": ("Start", {"target": team.target, "command": ["true"]}),
        f"/api/runs/{finished}/cancel": ("Cancellation", {}),
        f"/api/workspaces/shop/apps/{team.container}/exec": ("Exec", {"command": "true"}),
        # The image is refused, so that hundreds of sandboxes are not made.
        "/api/sandboxes": ("NewSandbox", {"image": "unlisted", "secrets": ["UNGRANTED"], "flavor": "none"}),
    }
    assert not faults(
        ((path, field, repr(value)[:40]), api.post(path, content=json.dumps(body | {field: value})))
        for path, (schema, body) in sound.items()
        for field in api.contract.document["components"]["schemas"][schema]["properties"]
        for value in ODD_VALUES
    )


@pytest.mark.slow
def test_no_text_in_a_path_a_query_or_a_header_is_the_servers_fault(api, team):
    run = api.result(api.start(team.target, "true"))[0]["id"]
    sandbox = api.post("/api/sandboxes").json()["id"]

    def attempts(method, path, operation):
        sound = {"id": sandbox if "sandboxes" in path else run, "workspace": "shop", "app": team.container}
        body = {"command": "true"} if "apps" in path else {"target": team.target, "command": ["true"]}
        for parameter in operation["parameters"]:
            name, place = parameter["name"], parameter["in"]
            for text in ODD_TEXTS:
                url = path.format(**sound | ({name: text} if place == "path" else {}))
                if place == "query":
                    url += f"?{name}={text}"
                elif "files" in path:
                    url += "?path=a"
                headers = {name: text.encode().replace(b"%ff", b"\xff")} if place == "header" else {}
                reply = api.request(method, url, headers=headers, json=body if method == "POST" else None)
                yield (method, path, name, text[:40]), reply

    operations = api.contract.operations
    assert not faults(one for (method, path), it in operations.items() for one in attempts(method, path, it))
    api.delete(f"/api/sandboxes/{sandbox}")
