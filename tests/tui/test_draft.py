import pytest

from runwatch.core.model.errors import InvalidInput
from runwatch.tui.draft import Draft


def test_a_pasted_environment_reads_as_in_a_shell():
    draft = Draft(" docker/api ", "env", environment="export A=1\nB='x y' C= D=a=b#c")
    assert (draft.spec().target, draft.spec().env) == (
        "docker/api",
        {"A": "1", "B": "x y", "C": "", "D": "a=b#c"},
    )


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("target", " "),
        ("command", "\n"),
        ("environment", "A=two words"),
        ("environment", "A='open"),
        ("environment", "=1"),
        ("timeout", "soon"),
        ("timeout", "0"),
    ],
)
def test_bad_input_names_its_field(field, text):
    with pytest.raises(InvalidInput) as refusal:
        Draft("docker/api", "true")._replace(**{field: text}).spec()
    assert refusal.value.details == {"field": field}
