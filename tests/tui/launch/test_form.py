import asyncio

import pytest

from runwatch.core.model.batches import MatchTargets
from runwatch.core.model.errors import NotFound, Unsupported
from runwatch.core.model.options import options_of
from runwatch.core.model.runs import Launch, RunSpec, StartRun, Status
from runwatch.core.model.settings import ListSaved, SaveCommand, SavedCommand
from runwatch.tui.app import Dashboard
from tests.options import SECRET, every_field
from tests.tui.driving import SMALL, WIDE, burst, drive, fill, launch, screen_text, see, see_no
from tests.tui.stage import listing

both_sizes = pytest.mark.parametrize("size", [WIDE, SMALL], ids=["wide", "small"])
BACKUP = RunSpec(target="prod/shop-db-1", command=("pg_dump", "shop db"), user="postgres", timeout_ms=90_001)


def started(stage):
    return [request.spec for request in stage.sent(StartRun)]


def test_a_launch_starts_what_was_typed_and_shows_it(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        fields = {"user": "app", "directory": "/srv", "environment": "A=1 B='x y'", "timeout": "10m"}
        await launch(pilot, "make check", target="docker/api", **fields)
        await see(pilot, "make check · following", "2 running", "No output yet")
        command, env = ("sh", "-c", "make check"), {"A": "1", "B": "x y"}
        assert started(morning) == [
            RunSpec(
                target="docker/api", command=command, user="app", workdir="/srv", env=env, timeout_ms=600_000
            )
        ]

    assert picture(morning, flow)


def test_a_few_letters_list_the_targets_that_they_could_mean(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        burst(pilot, "x", "shift+tab", list("psh"), "down")
        await see(pilot, "▌prod/shop-db-1")
        assert not started(morning)

    assert picture(morning, flow, SMALL)


def test_any_of_a_thousand_targets_is_a_few_keys_away(stage):
    stage.listings = [listing("big", "ssh", *(f"web-{n:04}" for n in range(1000)))]

    async def flow(pilot):
        await see(pilot, "web-0000")
        burst(pilot, "x", list("w999"), "enter", list("id"), "enter")
        await see(pilot, "id · following")
        assert started(stage)[0].target == "big/web-0999"

    drive(Dashboard(stage), flow)


def test_every_option_fits_a_small_terminal_and_reaches_the_request(picture, morning, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush")
    morning.faults[StartRun] = Unsupported(
        "this host can't give a command a terminal; turn that off", field="tty"
    )

    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        burst(pilot, "x", list("ls 'a b'"), "ctrl+o")
        await see(pilot, "Idle timeout")
        await fill(pilot, service="web", key="once", secret_names="TOKEN")
        await fill(pilot, idle_timeout_ms="1m", grace_ms="0")
        await fill(pilot, max_bytes="5MB", argv=True, tty=True, no_log=True)
        burst(pilot, "enter")
        await see(pilot, "✗ this host can't", "esc close")
        assert pilot.app.focused.id == "tty"
        spec = RunSpec(
            target="prod/shop-web-1",
            command=("ls", "a b"),
            service="web",
            secret_names=("TOKEN",),
            idle_timeout_ms=60_000,
            grace_ms=0,
            max_bytes=5_000_000,
            tty=True,
            no_log=True,
        )
        assert morning.sent(StartRun) == [StartRun(spec, Launch(secrets={"TOKEN": "hush"}, key="once"))]

    assert picture(morning, flow, SMALL)


@both_sizes
def test_a_refused_launch_keeps_the_form_and_says_why(picture, morning, size):
    async def flow(pilot):
        morning.faults[StartRun] = NotFound("shop-web-1 is gone; see the targets with `runwatch ps`")
        await see(pilot, "0041_orders", "offline")
        await launch(pilot, "./migrate.sh --check", environment="DRY_RUN=1", timeout="2m")
        await see(pilot, "shop-web-1 is gone", "./migrate.sh --check", "DRY_RUN=1")

    assert picture(morning, flow, size)


def test_an_error_in_a_folded_field_unfolds_it(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(pilot, "x", list("env"), "ctrl+o")
        await see(pilot, "Secrets")
        await fill(pilot, secret_names="NOT_SET_ANYWHERE")
        burst(pilot, "ctrl+o")
        await see(pilot, "▸ More options ctrl+o  secrets")
        burst(pilot, "enter")
        await see(pilot, "the secret 'NOT_SET_ANYWHERE' is not set", "▾ More options")
        assert (pilot.app.focused.id, started(morning)) == ("secret_names", [])

    drive(Dashboard(morning), flow)


def test_keys_typed_ahead_start_one_whole_command_and_then_reach_the_list(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(pilot, "x", list("cat quarter.txt"), "ctrl+j", list("exit 2"), "enter", "i")
        await see(pilot, r"Command       cat quarter.txt\nexit 2")
        assert [spec.command[2] for spec in started(morning)] == ["cat quarter.txt\nexit 2"]

    drive(Dashboard(morning), flow)


def test_keys_typed_ahead_find_fields_that_have_only_just_appeared(morning):
    morning.answers[MatchTargets] = lambda request: morning.listings[2].targets

    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(
            pilot, "x", "ctrl+o", list("web"), "ctrl+l", "shift+tab", list("prod/*"), "enter", list("uptime")
        )
        burst(pilot, "tab", list("1"), "enter")
        await see(pilot, "Run in 2 targets?", "1 at a time")
        assert morning.sent(MatchTargets)[-1] == MatchTargets("prod/*")

    drive(Dashboard(morning), flow)


def test_a_closed_form_keeps_what_was_typed(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        await launch(pilot, "a long command", timeout="soon")
        await see(pilot, "'soon' is not a duration")
        await pilot.press("escape")
        await see_no(pilot, "a long command")
        await pilot.press("x")
        await see(pilot, "a long command", "soon")
        assert not started(morning)

    drive(Dashboard(morning), flow)


def test_a_start_that_fails_after_the_form_was_closed_is_told_of(morning, no_hold):
    answer = asyncio.Event()

    async def slowly(request):
        await answer.wait()
        raise NotFound("the target is gone")

    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(pilot, "x", list("date"), "enter", "enter")
        await see(pilot, "Starting…")
        burst(pilot, "escape")
        await see_no(pilot, "Starting…")
        answer.set()
        await see(pilot, "The command was not started", "the target is gone")
        assert len(started(morning)) == 1

    morning.answers[StartRun] = slowly
    drive(Dashboard(morning), flow)


def test_up_goes_back_through_the_owner_s_commands_that_hold_what_is_typed(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(pilot, "x", "up", "up", "enter")
        await see(pilot, "2 running")
        burst(pilot, "x", list("df"), "up", "up", "enter")
        await see(pilot, "3 running")
        burst(pilot, "x", list("d"), "up", "down", list("ate"), "enter")
        await see(pilot, "4 running")
        assert [spec.command[2] for spec in started(morning)] == ["pg_dump shop", "df -h", "date"]

    drive(Dashboard(morning), flow)


def test_a_run_is_edited_and_then_run_with_the_rest_unchanged(morning):
    morning.end(morning._start(BACKUP, 1, "owner"), Status.FAILED, 1)

    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(pilot, "down", "e", list(" -v"), "enter")
        await see(pilot, "2 running")
        [spec] = started(morning)
        assert (spec.command, spec.user, spec.timeout_ms) == (
            ("pg_dump", "shop db", "-v"),
            "postgres",
            90_001,
        )

    drive(Dashboard(morning), flow)


def test_the_form_has_a_field_for_every_option_and_an_edit_keeps_them_all(morning, monkeypatch):
    monkeypatch.setenv(SECRET, "hush")
    spec = RunSpec(
        target="prod/shop-db-1", command=("sh", "-lc", "id"), keep_path=True, **every_field(RunSpec)
    )
    morning.end(morning._start(spec, 1, "owner"), Status.FAILED, 1)
    morning.faults[StartRun] = NotFound("it is gone")

    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(pilot, "down", "e")
        await see(pilot, "It read stdin", *(option.label for option in options_of(RunSpec).values()))
        await fill(pilot, stdin="again")
        burst(pilot, "enter")
        await see(pilot, "it is gone")
        assert started(morning) == [spec]

    drive(Dashboard(morning), flow)


def test_saved_commands_are_listed_above_the_history(picture, morning):
    morning.answers[ListSaved] = lambda request: [SavedCommand("nightly backup", BACKUP)]

    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        burst(pilot, "x", "ctrl+r", list("night"), "enter", "enter")
        await see(pilot, "pg_dump 'shop db' · following")
        assert started(morning) == [BACKUP]
        burst(pilot, "x", "ctrl+r")
        await see(pilot, "★ nightly backup", "df -h", "ctrl+x remove")
        assert "pytest" not in screen_text(pilot.app)

    assert picture(morning, flow, SMALL)


def test_saving_over_a_name_asks_first(morning):
    morning.answers[ListSaved] = lambda request: [SavedCommand("backup", BACKUP)]
    morning.answers[SaveCommand] = lambda request: None

    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(pilot, "x", list("sync"), "ctrl+s", list("backup"), "enter")
        await see(pilot, "Replace backup?", "pg_dump 'shop db'")
        assert not morning.sent(SaveCommand)
        await pilot.press("y")
        await see(pilot, "Saved as backup")
        assert morning.sent(SaveCommand)[0].spec.command == ("sh", "-c", "sync")

    drive(Dashboard(morning), flow)


def test_quitting_asks_while_stdin_is_being_sent(morning):
    morning.write_input = lambda run, data: asyncio.Event().wait()

    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(pilot, "x", list("psql"), "ctrl+o")
        await see(pilot, "Stdin")
        await fill(pilot, stdin="select 1")
        burst(pilot, "enter", "q")
        await see(pilot, "Quit?", "still being sent", "shop-web-1")

    drive(Dashboard(morning), flow)


def test_corrections_that_arrive_together_with_the_letters_keep_their_order(stage):
    async def flow(pilot):
        await see(pilot, "shop-db-1")
        burst(pilot, "x", list("apx"), "backspace", list("i"), "tab")
        burst(pilot, list("ls /tmx"), "backspace", list("p"), "home", list("time "), "enter")
        await see(pilot, "following")

    drive(Dashboard(stage), flow)
    [start] = stage.sent(StartRun)
    assert (start.spec.target, start.spec.command[2]) == ("docker/api", "time ls /tmp")
