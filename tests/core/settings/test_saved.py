import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import Conflict, InvalidInput, InvalidSettings, NotFound, TooLarge
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.settings import ListSaved, RemoveSaved, SaveCommand, SavedCommand
from runwatch.core.settings.commands import from_spec, read_commands, to_spec, write_commands
from runwatch.core.settings.loader import load_settings

UPTIME = RunSpec(target="", command=("uptime",))
WRITTEN = """
[commands.migrate]
command = "./migrate.sh | tail"
target = "prod/shop"
service = "web"
user = "app"
workdir = "/srv"
env = { MODE = "safe", a.b = "dotted" }
secrets = ["TOKEN"]
stdin = true
tty = true
timeout = "10m"
idle-timeout = 90
grace = 0
max_bytes = "5MB"
no_log = true
"""
MIGRATE = RunSpec(
    target="prod/shop",
    command=("sh", "-c", "./migrate.sh | tail"),
    service="web",
    user="app",
    workdir="/srv",
    env={"MODE": "safe", "a.b": "dotted"},
    secret_names=("TOKEN",),
    stdin=True,
    tty=True,
    timeout_ms=600_000,
    idle_timeout_ms=90_000,
    grace_ms=0,
    max_bytes=5_000_000,
    no_log=True,
)


def test_commands_are_saved_listed_replaced_and_removed_with_an_audit_entry_each(home, client):
    (home / "config.toml").write_text(WRITTEN)
    client.call(SaveCommand("Up time", MIGRATE))
    assert client.call(ListSaved()) == [
        SavedCommand("migrate", MIGRATE, editable=False),
        SavedCommand("Up time", MIGRATE),
    ]
    assert stat.S_IMODE((home / "commands.toml").stat().st_mode) == 0o600
    client.call(SaveCommand("Up time", UPTIME))
    assert client.call(ListSaved())[1].spec == UPTIME
    client.call(RemoveSaved("Up time"))
    for request, error in (
        (RemoveSaved("Up time"), NotFound),
        (RemoveSaved("migrate"), Conflict),
        (SaveCommand("migrate", UPTIME), Conflict),
        (SaveCommand("two\nlines", UPTIME), InvalidInput),
        (SaveCommand("blank", RunSpec(target="", command=("sh", "-c", " "))), InvalidInput),
        (SaveCommand("huge", RunSpec(target="", command=("yes",), max_bytes=1 << 60)), InvalidInput),
        (SaveCommand("long", RunSpec(target="", command=("\1" * 100_000,) * 2)), TooLarge),
    ):
        with pytest.raises(error):
            client.call(request)
    assert [saved.name for saved in client.call(ListSaved())] == ["migrate"]
    assert (home / "config.toml").read_text() == WRITTEN
    entries = client.call(ListAudit(action="command.*"))[::-1]
    assert [(entry.action, entry.detail) for entry in entries[:3]] == [
        ("command.save", "Up time"),
        ("command.save", "Up time"),
        ("command.remove", "Up time"),
    ]
    assert [entry.outcome for entry in entries] == ["done"] * 3 + ["refused"] * 7


def test_saves_at_once_are_all_kept_and_a_broken_file_is_named_and_left_alone(home, client):
    def save(name):
        with SupervisorClient(home) as own:
            own.call(SaveCommand(name, UPTIME))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, "abcdefgh"))
    assert [saved.name for saved in client.call(ListSaved())] == list("abcdefgh")
    file = home / "commands.toml"
    for text, cause in (("[commands.a\n", "line 1"), ("format = 2\nnew = 1\n", "its format is 2")):
        file.write_text(text)
        for request in (ListSaved(), SaveCommand("b", UPTIME), RemoveSaved("a")):
            with pytest.raises(InvalidSettings, match=rf"commands\.toml: {cause}"):
                client.call(request)
        assert file.read_text() == text


@given(
    name=st.text(min_size=1),
    text=st.text().filter(str.strip),
    env=st.dictionaries(st.text(), st.text(), max_size=3),
    ms=st.integers(1, 10**10),
)
def test_what_is_saved_reads_back_exactly_also_from_the_settings(tmp_path_factory, name, text, env, ms):
    file = tmp_path_factory.getbasetemp() / "round-trip.toml"
    spec = RunSpec(target=text, command=("sh", "-c", text), env=env, timeout_ms=ms, max_bytes=ms)
    write_commands(file, {name: from_spec(spec)})
    assert to_spec(read_commands(file)[name]) == spec
    file.write_text(file.read_text().replace("\nformat = 1\n", "\n", 1))
    assert to_spec(load_settings(file).commands[name]) == spec
