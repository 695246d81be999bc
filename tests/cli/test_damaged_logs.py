import json

from runwatch.core.log.format import LogFiles
from tests.cli.driver import SCRATCH
from tests.damaging import COMMAND, assert_is_the_sound_part, zero_the_middle


def test_zeroed_bytes_are_reported_and_the_rest_is_printed(cli, home):
    run = cli.json("exec", SCRATCH, "-c", COMMAND)["id"]
    zero_the_middle(home, run)
    for options in ((), ("-f",), ("--tail", "40000")):
        done = cli("logs", *options, run, status=1)
        assert_is_the_sound_part(done.stdout.decode())
        assert b"the log is damaged here" in done.stderr and b"(succeeded) is damaged" in done.stderr
    *events, failure = map(json.loads, cli("logs", "--json", run, status=1).stdout.splitlines())
    assert ["damaged" in event["text"] for event in events if event["stream"] == "system"] == [True]
    assert failure["error"]["code"] == "log_damaged"
    assert b"is damaged" in cli("wait", "--json", run, status=125).stderr
    assert cli("logs", "--tail", "1", run).stdout == b"130000\n"


def test_a_tail_of_a_log_whose_index_is_zeroed_is_not_taken_for_empty(cli, home):
    run = cli.json("exec", SCRATCH, "-c", "echo hello")["id"]
    index = LogFiles.of(home / "logs", run).index
    index.write_bytes(bytes(index.stat().st_size))
    done = cli("logs", "--tail", "1", run, status=1)
    assert done.stdout == b"" and b"damaged" in done.stderr
