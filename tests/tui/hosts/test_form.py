import pytest

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.hosts import Endpoint
from runwatch.tui.hosts.form import HostDraft


def test_paths_are_made_absolute_and_those_of_another_scheme_left_out(tmp_path, monkeypatch):
    (tmp_path / "key").touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    draft = HostDraft("a", "ssh://a", identity="~/key", tls_dir="gone")
    assert draft.endpoint() == Endpoint(url="ssh://a", identity=f"{tmp_path}/key")
    assert draft._replace(url="unix://a.sock").endpoint() == Endpoint(url=f"unix://{tmp_path}/a.sock")


def test_a_weaker_setting_of_tls_is_kept_for_its_own_url_alone():
    before = Endpoint(url="tcp://a:2376", tls_verify=False)
    assert HostDraft("a", before.url).endpoint(before) == before
    assert HostDraft("a", "tcp://b:2376").endpoint(before).tls_verify


@pytest.mark.parametrize(
    ("draft", "field"),
    [
        (HostDraft(), "name"),
        (HostDraft("a"), "url"),
        (HostDraft("a", "ssh://a", "~no-such-user/config"), "ssh_config"),
        (HostDraft("a", "tcp://a", tls_dir="a\0b"), "tls_dir"),
    ],
)
def test_a_mistake_names_its_field(draft, field):
    with pytest.raises(InvalidInput) as caught:
        draft.endpoint()
    assert caught.value.details == {"field": field}
