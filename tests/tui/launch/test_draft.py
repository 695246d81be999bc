import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import RunSpec
from runwatch.tui.launch.draft import Draft


def test_a_pasted_environment_reads_as_in_a_shell():
    draft = Draft(" docker/api ", "env", environment="export A=1\nB='x y' C= D=a=b#c")
    assert (draft.spec().target, draft.spec().env) == (
        "docker/api",
        {"A": "1", "B": "x y", "C": "", "D": "a=b#c"},
    )


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("command", "\n"),
        ("environment", "A=two words"),
        ("environment", "A='open"),
        ("environment", "=1"),
        ("timeout", "soon"),
        ("timeout", "0"),
        ("idle_timeout", "0s"),
        ("grace", "-1"),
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
    draft = Draft("docker/api", "true")._replace(**{field: text})
    with pytest.raises(InvalidInput) as refusal:
        draft.spec(), draft.at_once(), draft.input()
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
