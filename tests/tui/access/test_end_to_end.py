"""Real dashboards with real tokens, on the real supervisor and a real engine."""

import asyncio
from contextlib import closing

import pytest

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import Approval, CredentialKind, RevokeCredential
from runwatch.core.model.batches import StartBatch
from runwatch.core.model.errors import NotAuthenticated
from runwatch.core.model.runs import ListRuns, RunSpec, StartRun, Status
from runwatch.core.model.sandboxes import CreateSandbox, SandboxSpec, TakeSnapshot
from runwatch.tui.app import VIA, Dashboard
from tests.core.access.team import Team
from tests.lab import images
from tests.tui.driving import (
    burst,
    drive,
    eventually,
    fill,
    launch,
    offered,
    play,
    screen_text,
    see,
    see_no,
)


@pytest.fixture
def server(home, engine):
    with closing(Team(home, engine)) as server:
        server.workspace("shop", images=(images.BUSYBOX,), previews=True)
        yield server


def dashboard(person):
    return Dashboard(AsyncSupervisorClient(person.home, via=VIA, token=person.token))


def start(person, text):
    return person.call(StartRun(RunSpec(target=person.target, command=("sh", "-c", text)))).id


def together(*flows):
    """Each (person, flow) at a dashboard of their own, at once."""

    async def all_of_them():
        await asyncio.gather(*(play(dashboard(person), flow) for person, flow in flows))

    asyncio.run(all_of_them())


async def press_everything(pilot, tab):
    """Every key that any role has, backing out of whatever it opens."""
    for key in [*"xrecAibslfpdSnouyW?", "enter", "f5"]:
        await pilot.press(tab, key)
        if "form.recall" in offered(pilot):
            await pilot.press("up", "ctrl+s", "ctrl+r")
            await see_no(pilot, "Loading…")
        await pilot.press("escape")
        while len(pilot.app.screen_stack) > 1:
            await pilot.press("q" if "target_output.close" in offered(pilot) else "escape")
    pilot.app.clear_notifications()  # they would cover the next tab


@pytest.mark.parametrize("role", ["viewer", "operator", "admin"])
@pytest.mark.one_of("role")
def test_a_whole_tour_leaves_no_refusal_in_the_audit_trail(server, role):
    ci, person = server.person("ci", "shop", "operator"), server.person("oncall", "shop", role)
    *_, made = ci.client.stream(CreateSandbox(SandboxSpec(name="lab")))
    ci.call(TakeSnapshot(made.sandbox.id))
    start(ci, "echo $((6*7))!; sleep 600")

    async def tour(pilot):
        await see(pilot, f"oncall · {role} · shop", "42!", ci.container)
        await press_everything(pilot, "1")
        await pilot.press("2")
        await see(pilot, "%")
        await press_everything(pilot, "2")
        await pilot.press("3")
        await see(pilot, "✓ healthy", "Snapshots")
        await press_everything(pilot, "3")
        await pilot.press("4", "5", "6")
        if role == "admin":
            await see(pilot, "sandbox.create")

    drive(dashboard(person), tour)
    assert server.trail(outcome="refused") == []


def test_typing_a_list_of_targets_leaves_no_refusal(server):
    person = server.person("oncall", "shop", "operator")

    async def flow(pilot):
        await see(pilot, person.container)
        burst(pilot, "x", list("nothing*,here"))
        await see(pilot, "no listed target matches nothing*")
        burst(pilot, *["backspace"] * 13, list("*-web"))
        await see(pilot, "1 target")

    drive(dashboard(person), flow)
    assert server.trail(outcome="refused") == []


def test_two_people_see_each_others_runs_live_and_none_of_another_workspace(server):
    server.workspace("billing", images=(images.BUSYBOX,))
    start(server.person("ci", "billing", "operator"), "echo invoices")
    oncall, lead = server.person("oncall", "shop", "operator"), server.person("lead", "shop", "admin")
    watching = asyncio.Event()

    async def as_oncall(pilot):
        await see(pilot, oncall.container, "No runs yet")
        await watching.wait()
        await launch(pilot, "echo $((6*7))!; sleep 600", target=oncall.target)
        await see(pilot, "42!", "■ cancelled")

    async def as_lead(pilot):
        await see(pilot, "No runs yet")
        watching.set()
        await see(pilot, "42!", "oncall")
        await pilot.press("c", "y")
        await see(pilot, "■ cancelled")
        assert "invoices" not in screen_text(pilot.app)

    together((oncall, as_oncall), (lead, as_lead))


def test_one_run_is_approved_and_another_denied(server):
    server.edit("shop", approval=Approval.ALWAYS)
    oncall, lead = server.person("oncall", "shop", "operator"), server.person("lead", "shop", "admin")

    async def as_oncall(pilot):
        await see(pilot, oncall.container)
        burst(pilot, "x", list(oncall.target), "tab", list("tr a-z A-Z"), "ctrl+o")
        await see(pilot, "wait for an admin's approval", "Stdin")
        await fill(pilot, stdin="quiet words")
        burst(pilot, "enter")
        await see(pilot, "QUIET WORDS", "approved by lead")
        await launch(pilot, "touch /tmp/never")
        await see(pilot, "⊘ denied", "denied by lead (not today)")

    async def as_lead(pilot):
        await see(pilot, "oncall asks for approval")
        await pilot.press("6", "enter")
        await see(pilot, "tr a-z A-Z", "quiet words↵", "a approve")
        burst(pilot, "a", "enter")
        await see_no(pilot, "quiet words")
        await see(pilot, "touch /tmp/never", "enter review")
        await pilot.press("enter")
        await see(pilot, "argument 2", "d deny")
        burst(pilot, "d", list("not today"), "enter")
        await see(pilot, "Nothing is waiting")

    together((oncall, as_oncall), (lead, as_lead))
    assert [run.status for run in lead.call(ListRuns())] == [Status.DENIED, Status.SUCCEEDED]
    assert server.trail(outcome="refused") == []


def test_plain_words_on_the_allow_list_do_not_wait_and_shell_text_does(server):
    server.edit("shop", approval=Approval.ALWAYS, allow=(("expr", "..."),))
    person = server.person("oncall", "shop", "operator")

    async def flow(pilot):
        await see(pilot, person.container)
        await launch(pilot, "expr 4700 + 11", target=person.target)
        await see(pilot, "│  4711 ", "✓ succeeded")
        await launch(pilot, "expr 1; id")
        await see(pilot, "? waiting")

    drive(dashboard(person), flow)
    commands = [run.command for run in person.call(ListRuns())]
    assert commands == [("sh", "-c", "expr 1; id"), ("expr", "4700", "+", "11")]


def test_a_change_to_the_workspace_shows_at_once_and_revoking_ends_the_dashboard(server):
    person = server.person("oncall", "shop", "operator")
    app = dashboard(person)

    async def flow(pilot):
        await see(pilot, person.container, "Sandboxes")
        server.edit("shop", sandbox_host=None, images=())
        await see_no(pilot, "Sandboxes")
        server.call(RevokeCredential(CredentialKind.TOKEN, "oncall"))
        await eventually(pilot, lambda: app.return_code is not None, "the exit")

    drive(app, flow)
    with pytest.raises(NotAuthenticated, match="revoked"):
        app.raise_if_failed()


def test_a_colleagues_rerun_asks_for_the_values_and_shows_none(server):
    ada, bob = (server.person(name, "shop", "operator") for name in ("ada", "bob"))
    ada.run('echo "length ${#PW}"', env={"PW": "hunter2"})

    async def flow(pilot):
        await see(pilot, "length 7")
        await pilot.press("r", "y")
        await see(pilot, "Run a command", "values are another's")
        assert "hunter2" not in screen_text(pilot.app)
        await pilot.press("enter")
        await see(pilot, "'PW' is not NAME=VALUE")
        await pilot.press("end", *"=abc", "enter")
        await see(pilot, "length 3")

    drive(dashboard(bob), flow)


def test_a_colleagues_rerun_of_a_batch_asks_for_the_values(server):
    ada, bob = (server.person(name, "shop", "operator") for name in ("ada", "bob"))
    spec = RunSpec(target="", command=("false",), env={"PW": "hunter2"})
    ada.result(ada.call(StartBatch((ada.target,), spec))[0])

    async def flow(pilot):
        await see(pilot, "exit 1")
        await pilot.press("b")
        await see(pilot, "rerun failures")
        await pilot.press("r", "y")
        await see(pilot, "Run a command", "values are another's", ada.target)
        assert "hunter2" not in screen_text(pilot.app)

    drive(dashboard(bob), flow)
