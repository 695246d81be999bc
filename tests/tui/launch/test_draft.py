import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import RunSpec
from runwatch.tui.launch.draft import Draft


def test_a_pasted_environment_reads_as_in_a_shell():
    draft = Draft(target=" docker/api ", command="env", env="export A=1\r\n# E=2\nB='x y' C= D=a=b#c&d")
    assert (draft.spec().target, draft.spec().env) == (
        "docker/api",
        {"A": "1", "B": "x y", "C": "", "D": "a=b#c&d"},
    )


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("command", "\n"),
        ("env", "A=two words"),
        ("env", "A='open"),
        ("env", "=1"),
        ("timeout_ms", "soon"),
        ("timeout_ms", "0"),
        ("idle_timeout_ms", "0s"),
        ("grace_ms", "-1"),
        ("max_bytes", "lots"),
        ("parallel", "0"),
        ("parallel", "²"),
        ("env_file", "/no/such/file"),
        ("env_file", "~nobody-at-all/file"),
        ("stdin_file", "/"),
        ("stdin_file", "/dev/null"),
    ],
)
def test_bad_input_names_its_field(field, text):
    draft = Draft(target="docker/api", command="true").replace(**{field: text})
    with pytest.raises(InvalidInput) as refusal:
        draft.spec(), draft.parallel(), draft.input()
    assert refusal.value.details == {"field": field}


times = st.integers(1, 10**10)


@given(
    st.builds(
        RunSpec,
        target=st.just("docker/api"),
        command=st.lists(st.text(), min_size=1).map(tuple) | st.text().map(lambda text: ("sh", "-c", text)),
        env=st.dictionaries(st.text(min_size=1).filter(lambda name: "=" not in name), st.text()),
        timeout_ms=st.none() | times,
        idle_timeout_ms=st.none() | times,
        grace_ms=st.integers(0, 10**7),
        max_bytes=st.none() | times,
        tty=st.booleans(),
        no_log=st.booleans(),
    )
)
def test_a_spec_that_is_edited_without_a_change_is_the_same_spec(spec):
    assert Draft.of(spec).spec() == spec


def test_an_agent_s_command_keeps_its_path_unless_it_is_replaced():
    spec = RunSpec(target="docker/api", command=("sh", "-lc", "make"), keep_path=True)
    assert Draft.of(spec).spec() == spec
    assert not Draft.of(spec).replace(command="make").spec().keep_path


def test_with_no_shell_an_operator_is_refused_rather_than_passed_as_an_argument():
    with pytest.raises(InvalidInput, match="no shell reads the command") as refusal:
        Draft(command="rm -r old && ls /", argv=True).spec()
    assert refusal.value.details == {"field": "command"}
