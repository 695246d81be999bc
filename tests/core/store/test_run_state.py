"""A run's recovery state keeps the flat keys that earlier releases stored and that SQL reads."""

import json

import pytest

from runwatch.core.store.run_state import (
    JournalExecution,
    PlainExecution,
    ProcessGroupExecution,
    RunnerExecution,
    ShellExecution,
    StdinProgress,
    decode_state,
    encode_state,
)

QUEUED = {"host": "box", "endpoint": {"url": "local"}, "target_id": "abc"}
EVERYTHING = QUEUED | {
    "project": "shop",
    "staged": True,
    "client": "12:345",
    "attached": True,
    "parallel": 3,
    "env": {"A": "1"},
    "secret_names": ["TOKEN"],
    "proxies": {"HTTP_PROXY": "http://proxy"},
    "own_secrets": ["TOKEN"],
    "masked_env": ["A"],
    "approval_due": "2026-01-02T03:04:05Z",
    "input_sealed": True,
    "denial": "no",
    "stale": "restored",
    "mode": "runner",
    "incarnation": "first",
    "runner": "address",
    "leader": 7,
    "leader_birth": "99",
    "input_begun": True,
    "stop_cause": "idle",
    "stop_reason": "it reached a limit",
    "outcome": {
        "status": "failed",
        "reason": None,
        "exit_code": 3,
        "time": "2026-01-02T03:04:06Z",
        "elapsed": "PT1.5S",
    },
}


@pytest.mark.parametrize("stored", [QUEUED, QUEUED | {"input_ended": True}, EVERYTHING])
def test_a_state_is_stored_again_with_the_same_keys_and_no_defaults(stored):
    assert json.loads(encode_state(decode_state(json.dumps(stored)))) == stored


@pytest.mark.parametrize(
    ("keys", "execution"),
    [
        ({"journal": "folder", "mark": "m"}, None),  # format 2 named the journal while the run was queued
        (
            {"mode": "journal", "journal": "folder", "mark": "m"},
            JournalExecution(folder_name="folder", mark="m"),
        ),
        ({"mode": "direct_shell", "journal": "folder", "leader": 7}, ShellExecution(leader=7)),
        ({"mode": "direct_group"}, ProcessGroupExecution()),
        ({"mode": "direct"}, PlainExecution()),
        ({"mode": "runner", "runner": "address"}, RunnerExecution(address="address")),
    ],
)
def test_the_stored_mode_names_how_to_find_the_command(keys, execution):
    assert decode_state(json.dumps(QUEUED | keys)).execution == execution


def test_stdin_that_began_and_ended_counts_as_whole():
    stored = QUEUED | {"input_begun": True, "input_ended": True}
    assert decode_state(json.dumps(stored)).stdin is StdinProgress.ALL
