import click

from runwatch.cli.ssh_allowlist import OFFERED, VALUE_RULES, WITHHELD_COMMANDS, WITHHELD_OPTIONS, spelling
from tests.cli.reference import contexts

COMMANDS = {each.command_path.removeprefix("runwatch").strip(): each.command for each in contexts()}
ADVICE = "decide in cli/ssh_allowlist.py whether someone who comes by SSH may use it"


def test_every_command_is_either_offered_or_withheld():
    withheld = tuple(f"{name} " for name in WITHHELD_COMMANDS)
    not_withheld = {path for path in COMMANDS if not f"{path} ".startswith(withheld)}
    assert not_withheld == set(OFFERED), ADVICE
    assert set(WITHHELD_COMMANDS) <= set(COMMANDS)


def test_every_option_of_an_offered_command_is_either_offered_or_withheld():
    found = {path: {*map(spelling, COMMANDS[path].params)} - {*WITHHELD_OPTIONS} for path in OFFERED}
    assert found == {path: set(names.split()) for path, names in OFFERED.items()}, ADVICE


def test_nothing_that_is_offered_takes_any_path_or_reads_a_variable():
    for path, names in OFFERED.items():
        for param in COMMANDS[path].params:
            assert not param.envvar
            if isinstance(param.type, click.Path | click.File) and spelling(param) in names.split():
                assert spelling(param) in VALUE_RULES, f"{path} {spelling(param)}"
