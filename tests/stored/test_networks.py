"""A workspace of format 2 had an open network, or none."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.driver import CommandLine


@pytest.mark.parametrize(
    ("url", "network", "now", "said"),
    [
        ("k8s://staging/shop", True, (True, False), "its network is open"),
        ("k8s://staging/shop", False, (False, True), None),
        ("unix:///run/stored-engine.sock", True, (True, True), None),
    ],
)
def test_it_stays_open_on_a_cluster_and_doctor_says_so(home, url, network, now, said):
    change = """UPDATE workspaces SET record = json_set(record, '$.workspace.sandbox_host', 'prod',
        '$.workspace.network', json(?), '$.endpoints.prod.url', ?)"""
    with closing(sqlite3.connect(home / "runwatch.db")) as connection, connection:
        connection.executescript((Path(__file__).with_name("2") / "runwatch.sql").read_text())
        connection.execute(change, (json.dumps(network), url))
    (home / "hosts.toml").write_text(f'format = 1\n[hosts.prod]\nurl = "{url}"\n')
    cli = CommandLine()
    [workspace] = cli.json("workspace ls")
    assert (workspace["network"], workspace["public_only"]) == now
    findings = {finding["name"]: finding["summary"] for finding in cli.json("doctor", status=1)}
    assert findings.get("workspace shop") == said
