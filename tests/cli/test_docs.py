import re

import msgspec
import pytest

from runwatch.cli import exits
from runwatch.cli.commands.hosts import Finding, host_record
from runwatch.cli.ssh_allowlist import WITHHELD_COMMANDS, WITHHELD_OPTIONS
from runwatch.core.model.access import Credential, Identity, Workspace
from runwatch.core.model.approvals import PendingApproval
from runwatch.core.model.audit import AuditEntry, AuditHead, Fault, Verdict
from runwatch.core.model.batches import BatchSummary, ResultGroup
from runwatch.core.model.hosts import HostInfo, Target
from runwatch.core.model.previews import Preview
from runwatch.core.model.runs import PruneResult, Run, Status
from runwatch.core.model.sandboxes import Sandbox, Snapshot, Volume
from runwatch.core.model.supervisor import SupervisorStatus
from tests.cli.reference import MARK, PAGE, current_page

PROSE = PAGE.read_text().partition(MARK)[0]


def documented_keys(record):
    [keys] = re.findall(rf"^\| {record} \| .* \| (.*) \|$", PROSE, re.MULTILINE)
    return re.findall(r"`(\w+)`", keys)


def test_the_reference_is_the_commands_own_help():
    assert PAGE.read_text() == current_page(), "run: python -m tests.cli.reference"


@pytest.mark.parametrize(
    ("record", "struct"),
    {
        "run": Run,
        "target": Target,
        "preview": Preview,
        "sandbox": Sandbox,
        "volume": Volume,
        "snapshot": Snapshot,
        "audit entry": AuditEntry,
        "head": AuditHead,
        "verdict": Verdict,
        "fault": Fault,
        "finding": Finding,
        "pending": PendingApproval,
        "identity": Identity,
        "workspace": Workspace,
        "credential": Credential,
        "summary": BatchSummary,
        "group": ResultGroup,
        "pruned": PruneResult,
        "supervisor": SupervisorStatus,
    }.items(),
)
def test_the_page_lists_the_keys_of_each_record(record, struct):
    assert documented_keys(record) == [field.name for field in msgspec.structs.fields(struct)]


def test_the_page_lists_the_keys_of_a_host():
    assert documented_keys("host") == list(host_record(HostInfo(name="", kind="", url="")))


def test_the_page_explains_every_status():
    assert [status for status in Status if f"\n| `{status}` |" not in PROSE] == []
    numbers = {value for name, value in vars(exits).items() if name.isupper() and value > 2}
    assert {int(number) for number in re.findall(r"^\| (\d+) \|", PROSE, re.MULTILINE)} == numbers


def test_the_shared_servers_page_names_what_the_ssh_entry_withholds():
    page = PAGE.with_name("shared-server.md").read_text()
    assert [name for name in (*WITHHELD_COMMANDS, *WITHHELD_OPTIONS) if f"`{name}`" not in page] == []
