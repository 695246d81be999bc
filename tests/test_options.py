"""Every front end takes every option that `RunSpec` and `SandboxSpec` declare, and gives the same spec."""

from datetime import UTC, datetime

import msgspec
import pytest

import runwatch
from runwatch.cli import options as cli
from runwatch.cli.base import Invocation
from runwatch.cli.commands.exec import command as exec_command
from runwatch.cli.commands.sandbox.create import create
from runwatch.cli.commands.sandbox.run import run
from runwatch.core.client.api.options import run_request, sandbox_request
from runwatch.core.model.approvals import OWN_FIELDS, PendingApproval, other_options, pending_fields
from runwatch.core.model.descriptions import approval_extras
from runwatch.core.model.options import STDIN, VARIABLES, options_of
from runwatch.core.model.runs import Run, RunSpec, Status
from runwatch.core.model.sandboxes import SandboxSpec
from runwatch.core.settings.commands import from_spec, read_commands, to_spec, write_commands
from runwatch.gateway.http import options as http
from runwatch.gateway.http.routes.runs import Start
from runwatch.gateway.http.routes.sandboxes import NewSandbox
from runwatch.gateway.operations.sandboxes import Create
from runwatch.tui.option_text import format_option, parse_option
from runwatch.tui.sandboxes.draft import SandboxDraft
from tests.options import SECRET, every_field, typed, value

RUN = RunSpec(target="web", command=("id",), **every_field(RunSpec))
SANDBOX = SandboxSpec(**every_field(SandboxSpec))


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv(SECRET, "hush")


def declared(spec, *without):
    return [option for name, option in options_of(spec).items() if name not in without]


def test_every_field_of_a_spec_is_an_option_unless_it_is_known_to_be_none():
    assert set(RunSpec.__struct_fields__) - set(options_of(RunSpec)) == {
        *("target", "command", "missing_env", "keep_path")
    }
    assert set(SandboxSpec.__struct_fields__) == set(options_of(SandboxSpec))
    for option in (*declared(RunSpec), *declared(SandboxSpec)):
        assert value(option) != option.default, "give tests/options.py another sample for this kind"


@pytest.mark.parametrize(
    ("command", "spec", "without"),
    [
        (exec_command, RunSpec, ()),
        (create, SandboxSpec, ("name",)),  # an argument
        (run, RunSpec, ("service",)),
        (run, SandboxSpec, ("name", "ttl_ms")),  # it goes when its run ends
    ],
    ids=["exec", "sandbox create", "sandbox run: run", "sandbox run: sandbox"],
)
def test_the_command_line_has_a_flag_for_each(command, spec, without):
    words = []
    for option in declared(spec, *without):
        flag, text = option.flags.split()[0], typed(option)
        words += [flag] if text is True else [flag, text]
    values = command.make_context(command.name, [*words, "web"], obj=Invocation()).params
    fields = cli.spec_fields(spec, values)
    assert {name: fields[name] for name in fields if name not in without} == every_field(spec, *without)


def keywords(spec, *without):
    return {
        option.name: value(option) if option.kind is VARIABLES else typed(option)
        for option in declared(spec, *without)
    }


def test_python_has_a_keyword_for_each():
    assert run_request("web", RUN.service, ["id"], keywords(RunSpec, "service"), False)[0] == RUN
    assert sandbox_request(SANDBOX.name, keywords(SandboxSpec, "name"), False)[0] == SANDBOX


def test_python_s_types_name_each_keyword():
    advice = "add it to the TypedDict in core/client/api/options.py"
    assert set(runwatch.RunOptions.__annotations__) == {*keywords(RunSpec, "service"), "key", "unmasked"}, (
        advice
    )
    assert set(runwatch.SandboxOptions.__annotations__) == set(keywords(SandboxSpec, "name")), advice


@pytest.mark.parametrize(
    ("kind", "required", "spec", "without"),
    [
        (Start, {"target": "web", "command": ["id"]}, RunSpec, ()),
        (NewSandbox, {}, SandboxSpec, ()),
        (NewSandbox, {"command": "id"}, RunSpec, ("service", "workdir")),  # that is `cwd` there
    ],
    ids=["run", "sandbox", "run in a sandbox"],
)
def test_http_has_a_described_key_for_each(kind, required, spec, without):
    def sample(option):
        return "text" if option.kind is STDIN else [typed(option)] if option.kind.repeats else value(option)

    keys = {http.json_key(option): sample(option) for option in declared(spec, *without)}
    body = msgspec.json.decode(msgspec.json.encode(required | keys), type=kind)
    assert http.spec_fields(spec, body, without=without) == every_field(spec, *without)
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]["properties"]
    assert all(schema[key]["description"] for key in keys)


def test_a_saved_command_has_a_key_for_each(tmp_path):
    write_commands(file := tmp_path / "commands.toml", {"all": from_spec(RUN)})
    assert to_spec(read_commands(file)["all"]) == RUN


def test_the_sandbox_form_reads_each():
    """The launch form is driven with keys, in tests/tui/launch/test_form.py."""
    texts = {option.field: format_option(option, value(option)) for option in declared(SandboxSpec)}
    assert SandboxDraft(**texts).request().spec == SANDBOX


def test_an_approver_is_shown_each():
    assert set(OWN_FIELDS) <= {*PendingApproval.__struct_fields__, *Run.__struct_fields__}
    now, others = datetime.now(UTC), declared(RunSpec, *OWN_FIELDS)
    run = Run(id="r", target="web", command=("id",), status=Status.WAITING, principal="ci", created_at=now)
    pending = PendingApproval(run=run, target_id="f00", expires_at=now, options=other_options(RUN))
    rows = {label: "".join(span.text for span in lines[0]) for label, lines in pending_fields(pending)}
    for option in others:
        text = rows[option.name.replace("_", " ")]
        assert text == "yes" if typed(option) is True else parse_option(option, text) == value(option)
    assert approval_extras(pending) == [option.name for option in others]
    assert other_options(RunSpec(target="web", command=("id",))) == {}


def test_an_agent_s_tool_gains_no_option_by_itself():
    offered = {"name", "image", "snapshot", "flavor", "timeout", "volumes", "secrets"}
    assert set(Create.__struct_fields__) == offered
