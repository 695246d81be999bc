import pytest

from runwatch.core.model.errors import InvalidInput
from runwatch.tui.sandboxes.draft import SandboxDraft


@pytest.mark.parametrize(
    ("field", "text", "cause"),
    [
        ("ttl_ms", "a while", "is not a duration"),
        *(("cpus", text, "is not a number of CPUs") for text in ("two", "0", "-1", "nan", "inf")),
        ("memory_bytes", "lots", "is not a size"),
        ("volumes", "data", "is not a volume"),
        ("volumes", "'a:/b", "that is not closed"),
        ("volumes", "~nobody-at-all/x:/x", "give its full path"),
        ("env", "DEBUG", "is not NAME=VALUE"),
        ("secret_names", "NOT_SET_ANYWHERE", "is not set"),
        ("secret_names", "TOKEN=hunter2", "only a name"),
    ],
)
def test_a_bad_value_names_its_field_and_the_cause(field, text, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        SandboxDraft(**{field: text}).request()
    assert refusal.value.details == {"field": field}


def test_a_volume_from_here_or_from_home_gets_its_full_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/user")
    spec = SandboxDraft(volumes="./lib/../src:/src\n~/data:/data:ro cache:/cache").request().spec
    assert [str(volume) for volume in spec.volumes] == [
        f"{tmp_path}/src:/src",
        "/home/user/data:/data:ro",
        "cache:/cache",
    ]
