import pytest

from tests.cli.driver import SCRATCH, only_line
from tests.trails import tamper, write_trail

pytestmark = pytest.mark.extended

FIVE = [{"command": ["echo", str(number)]} for number in range(5)]


def noted(cli):
    return cli("audit", "head").stdout.decode().removesuffix("\n")


def test_a_head_noted_earlier_stays_in_a_trail_that_grows(cli, home):
    write_trail(home, [])
    empty = noted(cli)
    cli("exec", SCRATCH, "echo", "数据 \U0001f600")
    head = noted(cli)
    newest = cli.json("audit")[0]
    assert cli.json("audit head") == {"seq": newest["seq"], "hash": head} != {"seq": 0, "hash": empty}
    cli("exec", SCRATCH, "true")
    done = cli("audit", "verify", "--head", f" {head.upper()}\r\n")
    assert f"the noted head is entry {newest['seq']}:".encode() in done.stdout
    assert done.stderr == b""
    verdict = cli.json("audit verify", "--head", empty)
    assert (verdict["ok"], verdict["noted_seq"], verdict["head"]) == (True, 0, noted(cli))


def test_the_first_fault_is_the_error_and_the_rest_are_listed(cli, home):
    write_trail(home, FIVE)
    tamper(home, "UPDATE audit SET principal = 'oncall' WHERE seq = 2; DELETE FROM audit WHERE seq = 4")
    done = cli("audit", "verify", status=1)
    assert "entry 2 was changed" in only_line(done.stderr)
    assert done.stdout.decode().splitlines()[::2] == [
        "broken: 2 faults in 4 entries",
        "  entry 4 was removed",
    ]
    verdict = cli.json("audit verify", status=1)
    assert (verdict["ok"], verdict["head"], verdict["faults"][0]["seq"]) == (False, None, 2)


@pytest.mark.parametrize(
    "left", [FIVE[:4], [], [{"principal": "oncall"}, *FIVE]], ids=["cut", "emptied", "anew"]
)
def test_only_a_noted_head_shows_a_cut_tail_or_a_chain_made_anew(cli, home, left):
    write_trail(home, FIVE)
    head = noted(cli)
    write_trail(home, left)
    assert b"without --head" in cli("audit", "verify").stdout
    assert "the noted head is not in the trail" in only_line(
        cli("audit", "verify", "--head", head, status=1).stderr
    )


@pytest.mark.parametrize("head", ["", "5e5e5e", "g" * 64])
def test_what_is_no_head_is_refused_and_never_ignored(cli, head):
    assert "is no head" in only_line(cli("audit", "verify", "--head", head, status=2).stderr)


def test_a_damaged_hash_is_not_given_as_the_head(cli, home):
    write_trail(home, FIVE)
    tamper(home, "UPDATE audit SET hash = char(27) || '[2J' WHERE seq = 5")
    assert "audit verify" in only_line(cli("audit", "head", status=1).stderr)
