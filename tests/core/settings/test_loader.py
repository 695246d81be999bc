import os
from typing import Literal

import pytest
from msgspec import Struct

from runwatch.core.model.errors import InvalidInput, InvalidSettings
from runwatch.core.model.settings import Duration, Settings, Size
from runwatch.core.settings.loader import convert_table, load_settings

CLEAN = """\
# größer
[limits]
log_size = "2GiB"  # a run
journal_size = 4096
runs_per_host = 8

[retention]
max_age = '30d'

[supervisor]
idle_exit = 1.5
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.toml"


def test_a_missing_or_empty_file_gives_the_defaults(file):
    assert load_settings(file) == Settings()
    file.touch()
    assert load_settings(file) == Settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(file, encoding, newline):
    file.write_bytes(CLEAN.replace("\n", newline).encode(encoding))
    settings = load_settings(file)
    assert (settings.limits.log_size, settings.limits.journal_size) == (2 << 30, 4096)
    assert settings.limits.runs_per_host == 8
    assert (settings.retention.max_age, settings.retention.max_size) == (30 * 86_400_000, None)
    assert settings.supervisor.idle_exit == 1500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[limits]\nlog_sise = 1", "unknown key limits.log_sise; did you mean limits.log_size?"),
        ("[limits]\nLOG-SIZE = 1", "unknown key limits.LOG-SIZE; did you mean limits.log_size?"),
        ("[limit]\nlog_size = 1", "unknown key limit; did you mean limits?"),
        ("log_size = 1", "unknown key log_size; log_size belongs under [limits]"),
        ("[limits]\nmax_age = 1", "unknown key limits.max_age; max_age belongs under [retention]"),
        ("[retention]\nzzz = 1", "unknown key retention.zzz; [retention] takes max_age, max_size"),
        ("limits = 3", "limits can't be 3; make it a table, written [limits]"),
        ("[limits]\nlog_size = 'big'", "limits.log_size: 'big' is not a size"),
        ("[limits]\nlog_size = 0", "limits.log_size can't be 0; make it more than 0"),
        ("[limits]\nlog_size = true", "limits.log_size can't be true; make it a size"),
        ("[limits]\nruns_per_host = 1.5", "limits.runs_per_host can't be 1.5; make it a whole number"),
        (f"[limits]\nruns_per_host = {10**30}", "make it a whole number of at most"),
        ("[limits]\nruns_per_host = 0", "runs_per_host can't be 0; make it a whole number of at least 1"),
        ("[flavors.big]\ncpus = nan", "flavors.big.cpus can't be nan; make it a number above 0"),
        ("[flavors.big]\ncpus = inf", "flavors.big.cpus can't be inf; make it a number of at most"),
        ("[flavors.big]\ncpus = 'null'", "flavors.big.cpus can't be 'null'; make it a number"),
        ("[sandboxes]\nexempt = ['x']", "sandboxes is not valid: 'x' is not an address"),
        (f"[sandboxes]\nexempt = {['10.0.0.1'] * 51}", "with a length of at most 50"),
        ("[dashboard]\ntheme = 3", "dashboard.theme can't be 3; make it text in quotes"),
        ("[dashboard.keys]\n'a.b' = 'k'\na.b = 'j'", "dashboard.keys.a.b is given twice"),
        ("[dashboard.keys]\nrun.cancel = 3", "dashboard.keys.run.cancel can't be 3; make it text"),
        ("[commands.up]\ntarget = 'web'", "commands.up.command is missing"),
        ("[commands.up]\ncommand = []", "commands.up is not valid: its command is empty"),
        ("[commands.up]\ncommand = true", "make it text in quotes, or a list"),
        ("[commands.up]\ncommand = ['sleep', 1]", "commands.up.command[1] can't be 1"),
        ("[commands.up]\ncommand = 'ls'\nsecret = ['A']", "did you mean commands.up.secrets?"),
        ("[commands]\nup = 'uptime'", "make it a table, written [commands.up]"),
        ("[retention]\nmax_age = 30d", "line 2, 'max_age = 30d', is not valid TOML"),
        ("[dashboard]\ntheme = “dark”\n", "straight quotes"),
        ('[dashboard]\ntheme = "dark', "line 2, "),
        ("```toml\n[limits]\n```", "remove the code fence"),
        ("[limits]\n[limits]", "give each key and table once"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * (2 << 20), "over the limit of 1 MiB"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_one_line_with_the_file_the_key_and_the_remedy(file, text, message):
    file.write_text(text)
    with pytest.raises(InvalidSettings) as raised:
        load_settings(file)
    assert raised.value.message.startswith(f"{file}: ")
    assert message in raised.value.message
    assert "\n" not in raised.value.message


@pytest.mark.parametrize("line", ['"run.cancel" = "k"', 'run.cancel = "k"', '"run.cancel"\xa0=\xa0"k"'])
def test_an_actions_id_needs_no_quotes(file, line):
    file.write_text(f"[dashboard.keys]\n{line}\nhelp = 'f1'")
    assert load_settings(file).dashboard.keys == {"run.cancel": "k", "help": "f1"}


@pytest.mark.parametrize("secrets", ['["A=hunter2"]', '"A=hunter2"', '{ A = "hunter2" }'])
def test_a_secrets_value_is_refused_and_not_repeated(file, secrets):
    file.write_text(f"[commands.up]\ncommand = 'ls'\nsecrets = {secrets}")
    with pytest.raises(InvalidSettings, match="secrets") as raised:
        load_settings(file)
    assert "hunter2" not in raised.value.message


def test_no_break_spaces_count_as_spaces_except_in_a_value(file):
    file.write_text('\xa0[dashboard]\n\xa0\n\xa0theme\xa0=\xa0"a\xa0b"')
    assert load_settings(file).dashboard.theme == "a\xa0b"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_refused_with_the_remedy(file, encoding):
    file.write_bytes("[limits]\nruns_per_host = 8".encode(encoding))
    with pytest.raises(InvalidSettings, match=r"config\.toml: line 1 .*save the file as UTF-8"):
        load_settings(file)


def test_a_number_or_a_switch_may_be_in_quotes(file):
    file.write_text("[limits]\nruns-per-host = '8'\n[commands.up]\ncommand = 'ls'\ntty = 'true'")
    settings = load_settings(file)
    assert (settings.limits.runs_per_host, settings.commands["up"].tty) == (8, True)


def test_a_legacy_encoding_is_refused_by_line(file):
    file.write_bytes('[dashboard]\ntheme = "grün"'.encode("cp1252"))
    with pytest.raises(InvalidSettings, match="line 2 is not valid UTF-8"):
        load_settings(file)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_something_that_is_not_a_file_is_refused_without_waiting(file, make):
    make(file)
    with pytest.raises(InvalidSettings, match=r"config\.toml"):
        load_settings(file)


class Flavor(Struct):
    memory: Size
    network: Literal["none", "bridge"] = "bridge"


class Grown(Struct):
    flavors: dict[str, Flavor] = {}
    spares: tuple[Flavor, ...] = ()
    pauses: list[Duration] = []


def test_lists_and_tables_of_structs_are_read_from_the_struct_alone():
    table = {"flavors": {"big": {"memory": "1k"}}, "spares": [{"memory": 5}], "pauses": [1, "2m"]}
    assert convert_table(table, Grown) == Grown({"big": Flavor(1024)}, (Flavor(5),), [1000, 120_000])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            {"flavors": {"big": {"memry": 1}}},
            "unknown key flavors.big.memry; did you mean flavors.big.memory?",
        ),
        ({"spares": [{}]}, "spares[0].memory is missing; add it"),
        (
            {"spares": [{"memory": 1, "network": "non"}]},
            "spares[0].network can't be 'non'; did you mean 'none'?",
        ),
        ({"pauses": "1s"}, "pauses can't be '1s'; make it a list in square brackets"),
    ],
)
def test_a_mistake_inside_a_list_or_table_is_named_by_its_whole_key(table, message):
    with pytest.raises(InvalidInput) as raised:
        convert_table(table, Grown)
    assert raised.value.message == message
