from datetime import UTC, datetime, timedelta

import pytest

from runwatch.core.model.access import Approval, Identity, Permission, Role, Workspace
from runwatch.core.model.descriptions import (
    describe_host,
    describe_identity,
    describe_run,
    describe_sandbox,
    describe_workspace,
    host_notes,
    run_caveats,
)
from runwatch.core.model.hosts import Capability, HostInfo, HostState
from runwatch.core.model.runs import Guarantee, Run, RunSpec, Status
from runwatch.core.model.sandboxes import Sandbox, SandboxState

NOW = datetime(2026, 3, 12, 8, tzinfo=UTC)
CLOCK = {"now": NOW, "format_time": lambda time: f"{time:%H:%M}"}


def run(status=Status.SUCCEEDED, **fields):
    return Run(id="1", target="a/b", command=("x",), status=status, principal="ci", created_at=NOW, **fields)


def shown(details):
    return {detail.label: detail.text for detail in details if detail.text}


def test_a_running_run_has_its_time_so_far_and_nothing_that_is_unset():
    started = run(Status.RUNNING, started_at=NOW - timedelta(seconds=90))
    assert shown(describe_run(started, **CLOCK)) == {
        "command": "x",
        "target": "a/b",
        "status": "● running",
        "started by": "ci",
        "created": "08:00",
        "started": "07:58",
        "time": "1m30s",
        "stdout": "0 B",
        "stderr": "0 B",
    }


def test_a_spec_tells_the_secrets_from_the_variables():
    spec = RunSpec(target="a/b", command=("x",), secret_names=("TOKEN",))
    details = shown(describe_run(run(env_names=("A", "TOKEN")), spec, **CLOCK))
    assert (details["variables"], details["secrets"]) == ("A", "TOKEN")


@pytest.mark.parametrize(
    ("fields", "start"),
    [({"pruned": True}, "pruned"), ({"last_seq": 3}, "truncated"), ({"last_seq": -1}, "not kept")],
)
def test_a_log_that_was_never_kept_is_not_said_to_hold_the_start_and_the_end(fields, start):
    assert shown(describe_run(run(truncated=True, **fields), **CLOCK))["log"].startswith(start)


def test_each_missing_guarantee_has_plain_words_of_its_own():
    assert len(set(run_caveats(run(missing_guarantees=tuple(Guarantee))))) == len(Guarantee)
    lacking = run(missing_guarantees=(Guarantee.RECOVERY, Guarantee.STOP))
    assert run_caveats(lacking) == ["lost if the link breaks", "can't be stopped"]


@pytest.mark.parametrize(
    ("state", "minutes", "runs", "text"),
    [
        (SandboxState.RUNNING, 41.5, 0, "41m, until 08:41"),
        (SandboxState.RUNNING, -1, 0, "expiring"),
        (SandboxState.RUNNING, -1, 1, "none: it is kept until its run ends, for 2h at most"),
        (SandboxState.REMOVED, 41.5, 0, None),
    ],
)
def test_a_sandbox_says_how_long_it_has_left_and_what_keeps_it(state, minutes, runs, text):
    names = {"id": "sb-1", "name": "lab", "host": "a", "target": "a/lab", "principal": "ci"}
    times = {"expires_at": NOW + timedelta(minutes=minutes), "max_expires_at": NOW + timedelta(hours=2)}
    sandbox = Sandbox(**names, **times, created_at=NOW, state=state, active_runs=runs)
    assert shown(describe_sandbox(sandbox, **CLOCK)).get("time left") == text


@pytest.mark.parametrize(
    ("state", "capabilities", "notes"),
    [
        (HostState.UP, (), ["not isolated"]),
        (HostState.UP, (Capability.ISOLATION,), []),
        (HostState.UNKNOWN, (Capability.TERMINAL,), ["not isolated"]),
        (HostState.UNKNOWN, (), []),
        (HostState.DOWN, (), []),
    ],
)
def test_a_host_is_called_not_isolated_only_where_that_is_known(state, capabilities, notes):
    assert host_notes(HostInfo(name="a", kind="", url="", state=state, capabilities=capabilities)) == notes


def test_a_host_without_the_runner_has_a_warning_with_its_remedy():
    host = HostInfo(name="a", kind="", url="", runner=False)
    assert "`runwatch host edit a --runner`" in shown(describe_host(host, []))["warning"]


def test_an_identity_has_its_expiry_and_its_workspace_with_the_limits():
    limits = {"sandbox_host": "lab", "cpus": 2, "max_ttl_ms": 7_200_000}
    shop = Workspace(name="shop", approval=Approval.ALWAYS, allow=(("echo", "a b"),), **limits)
    fields = {"permissions": (Permission.READ, Permission.RUN), "expires_at": NOW + timedelta(hours=3)}
    identity = Identity(principal="ci", role=Role.OPERATOR, workspace=shop, **fields)
    assert shown(describe_identity(identity, **CLOCK)) == {
        "user": "ci",
        "role": "operator",
        "permissions": "read runs and output, run commands",
        "expires": "in 3h, on 11:00",
        "workspace": "shop",
        "targets": "none",
        "sandboxes": "up to 10 on lab, and 20 snapshots",
        "limits": "2 CPUs, 2h of life",
        "network": "public",
        "previews": "no",
        "approval": "every run needs it, but for the allowed commands",
        "allow": "echo 'a b'",
        "secrets": "none are granted",
    }


@pytest.mark.parametrize("permission", Permission)
def test_each_permission_has_plain_words(permission):
    owner = Identity(principal="owner", role=Role.OWNER, permissions=(permission,))
    assert list(shown(describe_identity(owner, **CLOCK))) == ["user", "role", "permissions", "workspace"]


def test_an_allow_rule_is_said_to_have_no_effect_without_approval():
    details = shown(describe_workspace(Workspace(name="shop", allow=(("df",),))))
    assert (details["approval"], details["allow"]) == ("not needed", "df  (no effect without approval)")
