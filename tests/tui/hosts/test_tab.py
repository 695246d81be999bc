import asyncio

import pytest
from msgspec.structs import replace

from runwatch.core.model.errors import (
    Conflict,
    HostUnreachable,
    InvalidSettings,
    StorageFailed,
    UnknownHostKey,
)
from runwatch.core.model.hosts import (
    AddHost,
    CheckHosts,
    EditHost,
    Endpoint,
    HostInfo,
    HostState,
    ListHosts,
    RemoveHost,
)
from runwatch.core.model.runs import ListRuns
from runwatch.tui.hosts.tab import HostsTab
from tests.tui.driving import (
    SMALL,
    WIDE,
    burst,
    cursor_row,
    drive,
    eventually,
    go_to,
    offered,
    place_of,
    screen_text,
    see,
    see_no,
    see_row,
)
from tests.tui.targets.fleet import changed, fleet, host
from tests.tui.targets.frame import Alone

FINGERPRINT = "SHA256:uNiVztksCsDhcc0u9e8BujQXVUpKZIDTMczCvj3tD2s"
NO_ENGINE = HostInfo(
    name="docker",
    kind="docker",
    url="",
    builtin=True,
    state=HostState.ABSENT,
    problem="no engine; install one",
)


@pytest.fixture
def app(stage):
    def named(name):
        return next(listing for listing in stage.listings if listing.host.name == name)

    def checked(info):
        return (
            replace(info, version="Docker 27.3", latency_ms=len(info.name) * 9) if not info.problem else info
        )

    async def check(request):
        for info in (NO_ENGINE, *(listing.host for listing in stage.listings)):
            if request.host in (None, info.name):
                yield checked(info)

    def add(request):
        stage.relist(host(request.name, "api", url=request.endpoint.url))
        return checked(named(request.name).host)

    def edit(request):
        fields = {name: getattr(request, name) for name in ("endpoint", "color", "read_only")}
        fields["url"] = request.endpoint and request.endpoint.url
        stage.relist(changed(named(request.name), **{k: v for k, v in fields.items() if v is not None}))
        return checked(named(request.name).host)

    fleet(stage).answers |= {
        CheckHosts: check,
        AddHost: add,
        EditHost: edit,
        RemoveHost: lambda request: stage.relist(changed(named(request.name), state=HostState.ABSENT)),
        ListRuns: lambda request: [
            r for r in stage.runs.values() if r.target.startswith(request.target[:-1])
        ],
    }
    return Alone(HostsTab, stage)


def unknown_key(known_hosts):
    message = f"the host key of lab ({FINGERPRINT}) is not known; connect once with `ssh lab`"
    return UnknownHostKey(
        message, fingerprint=FINGERPRINT, line="lab ssh-ed25519 AA", known_hosts=known_hosts
    )


async def add(pilot, name, url, *more):
    await see(pilot, "vault")
    burst(pilot, "a", list(name), "tab", list(url), *more, "enter")


async def answer_removal(pilot, key):
    await pilot.press("d")
    await see(pilot, "Remove this host?")
    await pilot.press(key)


@pytest.mark.parametrize("size", [SMALL, WIDE], ids=["small", "wide"])
def test_hosts_show_their_state_and_a_down_one_its_remedy(app, snap_compare, size):
    async def flow(pilot):
        await see_row(pilot, "prod", "✓ up", "36 ms", "ssh://deploy@prod")
        await see_row(pilot, "vault", "read-only", "45 ms")
        await see_row(pilot, "local", "not isolated")
        await see_row(pilot, "docker", "absent")
        await go_to(pilot, "edge")
        await see_row(pilot, "Remedy", "check that sshd runs there")

    assert snap_compare(app, run_before=flow, terminal_size=size)


def test_a_host_that_is_added_is_selected(app, stage):
    async def flow(pilot):
        await add(pilot, " lab ", "ssh://me@lab ")
        await see_row(pilot, "▌", "lab", "✓ up", "27 ms")
        assert stage.sent(AddHost) == [AddHost("lab", Endpoint(url="ssh://me@lab"))]

    drive(app, flow)


def test_a_wrong_path_is_said_in_the_form_which_keeps_what_was_typed(app, stage, snap_compare):
    async def flow(pilot):
        await add(pilot, "lab", "ssh://me@lab", "tab", "tab", list("/no/such/key"))
        await see(pilot, "✗ can't find /no/such/key")
        await pilot.press("escape", "a")
        await see(pilot, "ssh://me@lab", "/no/such/key")
        await pilot.press("enter")
        await see(pilot, "✗ can't find")
        assert app.focused.id == "identity"
        assert "TLS folder" not in screen_text(app)
        assert not stage.sent(AddHost)

    assert snap_compare(app, run_before=flow, terminal_size=SMALL)


@pytest.mark.parametrize(
    ("error", "field"), [(Conflict("[/b] exists; rename"), "name"), (HostUnreachable("[/b] is down"), "url")]
)
def test_a_refusal_is_shown_in_the_form_as_text(app, stage, error, field):
    stage.faults[AddHost] = error

    async def flow(pilot):
        await add(pilot, "lab", "ssh://lab")
        await see(pilot, f"✗ {error.message}")
        assert app.focused.id == field

    drive(app, flow)


def test_an_unknown_key_shows_its_fingerprint_and_enter_does_not_trust_it(app, stage, snap_compare):
    stage.faults[AddHost] = unknown_key("/proc/none/.ssh/known_hosts")

    async def flow(pilot):
        await add(pilot, "lab", "ssh://lab")
        await see(pilot, "Trust this host key?", FINGERPRINT)
        await pilot.press("enter")
        await see(pilot, "Trust this host key?")

    assert snap_compare(app, run_before=flow, terminal_size=SMALL)


def test_a_key_that_is_not_trusted_is_not_written(app, stage, tmp_path):
    stage.faults[AddHost] = unknown_key(str(tmp_path / "known_hosts"))

    async def flow(pilot):
        await add(pilot, "lab", "ssh://lab")
        await see(pilot, FINGERPRINT)
        await pilot.press("n")
        await see(pilot, "✗ the host key was not trusted")

    drive(app, flow)
    assert not list(tmp_path.iterdir())


def test_checking_a_host_with_an_unknown_key_asks_too(app, stage, tmp_path):
    file = tmp_path / "known_hosts"
    file.write_text("other ssh-ed25519 BB")
    error = unknown_key(str(file))
    down = host("lab", state=HostState.DOWN, problem=error.message, problem_details=error.details)
    stage.listings.append(down)

    async def flow(pilot):
        await go_to(pilot, "lab")
        await pilot.press("c")
        await see(pilot, "Trust this host key?")
        stage.listings[-1] = host("lab", "api")
        await pilot.press("y")
        await see_row(pilot, "▌", "lab", "✓ up", " 1 ")

    drive(app, flow)
    assert file.read_text() == "other ssh-ed25519 BB\nlab ssh-ed25519 AA\n"


def test_removing_names_the_host_and_its_unfinished_runs(app, stage, snap_compare):
    stage.start("prod/shop-web-1", "./migrate.sh")
    stage.start("eu/shop-web-1", "elsewhere")

    async def flow(pilot):
        await go_to(pilot, "prod")
        await answer_removal(pilot, "n")
        await pilot.press("d")
        await see(pilot, "Remove this host?", "1 run has not ended", "prod/shop-web-1  ./migrate.sh")
        assert not stage.sent(RemoveHost)

    assert snap_compare(app, run_before=flow, terminal_size=SMALL)


def test_a_host_is_removed_or_the_failure_is_said(app, stage):
    stage.faults[RemoveHost] = StorageFailed("the disk is full")

    async def flow(pilot):
        await go_to(pilot, "prod")
        await answer_removal(pilot, "y")
        await see(pilot, "prod was not removed", "the disk is full")
        stage.faults.clear()
        await answer_removal(pilot, "y")
        await see_no(pilot, "deploy@prod")

    drive(app, flow)


def test_a_colour_is_chosen_from_a_list_and_is_named(app, stage, snap_compare):
    async def flow(pilot):
        await go_to(pilot, "vault")
        await pilot.press("o", "down", "down", "enter")
        await see_row(pilot, "vault", "orange")
        assert stage.sent(EditHost) == [EditHost("vault", color="orange")]
        await pilot.press("o")
        await see_row(pilot, "▌", "■ orange")

    assert snap_compare(app, run_before=flow, terminal_size=WIDE)


def test_read_only_is_switched_after_a_question(app, stage, snap_compare):
    async def flow(pilot):
        await go_to(pilot, "prod")
        await pilot.press("r", "y")
        await see_row(pilot, "prod", "read-only", "36 ms")
        await pilot.press("r")
        await see(pilot, "Make this host writable?")
        assert stage.sent(EditHost) == [EditHost("prod", read_only=True)]

    assert snap_compare(app, run_before=flow, terminal_size=SMALL)


def test_a_double_click_edits_a_host_but_not_a_built_in_one(app, stage):
    async def flow(pilot):
        await see_row(pilot, "▌", "local")
        assert not offered(pilot) & {"hosts.edit", "hosts.remove"}
        await pilot.click(offset=place_of(pilot, "prod"), times=2)
        await see(pilot, "Edit prod")
        burst(pilot, list(":2222"), "enter")
        await see_row(pilot, "▌", "ssh://deploy@prod:2222")
        assert stage.sent(EditHost) == [EditHost("prod", Endpoint(url="ssh://deploy@prod:2222"))]

    drive(app, flow)


def test_a_host_that_goes_down_after_its_check_is_shown_as_down(app, stage):
    async def flow(pilot):
        await go_to(pilot, "prod")
        await see_row(pilot, "▌", "36 ms")
        stage.relist(host("prod", state=HostState.DOWN, problem="the link broke"))
        await see_row(pilot, "▌", "offline")
        assert " ms" not in cursor_row(pilot)

    drive(app, flow)


def test_the_list_says_when_it_is_loading_has_failed_or_has_no_added_host(app, stage):
    answer = asyncio.Event()

    async def broken(_):
        await answer.wait()
        raise InvalidSettings("hosts.toml can't be used; correct the file")

    stage.answers[ListHosts] = broken
    del stage.listings[1:]

    async def flow(pilot):
        await eventually(pilot, lambda: stage.sent(CheckHosts), "a check")
        await see(pilot, "Loading hosts…")
        answer.set()
        await see(pilot, "Hosts can't be listed", "correct the file")
        del stage.answers[ListHosts]
        app.frame.tab.reload()
        await see(pilot, "Press a to add a host")

    drive(app, flow)
