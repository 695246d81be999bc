"""What can be done to a host, with the questions on the way. Each runs in a worker."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from textual import events
from textual.app import App, ComposeResult, SuspendNotSupported
from textual.containers import VerticalGroup

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.ssh_login import cause_of, run_login, terminal_helps, trust_host_key
from runwatch.core.model.display import command_text, printable
from runwatch.core.model.errors import HostUnreachable, NotAllowed, RunwatchError, Unsupported
from runwatch.core.model.hosts import (
    HOST_COLORS,
    AddHost,
    BeginLogin,
    CheckHosts,
    EditHost,
    HostInfo,
    LoginCommand,
    RemoveHost,
)
from runwatch.core.model.runs import ListRuns, Run, Status
from runwatch.tui.actions import HOST_COLOR, HOST_KEY
from runwatch.tui.keymap import bindings
from runwatch.tui.screens.dialogs import Confirm, Dialog
from runwatch.tui.styled_text import Part, as_content, sentence, shorten
from runwatch.tui.theming import color_role, host_role
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.details import Page, Paragraph
from runwatch.tui.widgets.lists import RowList


async def save_host(app: App[Any], client: AsyncSupervisorClient, request: AddHost | EditHost) -> HostInfo:
    """Send the request, and again once the person has trusted the host's key or signed in."""
    asked: list[dict[str, str]] = []
    while True:
        try:
            return await client.call(request)
        except HostUnreachable as error:
            details = error.details
            if details in asked or not ("line" in details or terminal_helps(details)):
                raise
            asked.append(details)
            if terminal_helps(details):
                await log_in(app, client, BeginLogin(request.name, request.endpoint))
            elif await app.push_screen_wait(ask_to_trust(error.message, details)):
                trust_host_key(details)
            else:
                raise NotAllowed("the host key was not trusted, so nothing was saved") from None


async def log_in(app: App[Any], client: AsyncSupervisorClient, request: BeginLogin) -> None:
    """Lend the terminal to `ssh` for its questions, unless the host is signed in to already."""
    if not (command := await client.call(request)):
        return
    try:
        # Textual does not take the terminal back if the block raises, so the error is carried out of it.
        with app.suspend():
            failure = _run_login(request.name, command)
    except SuspendNotSupported:
        failure = Unsupported("the dashboard has no terminal to lend; use `runwatch host login`")
    if failure:
        raise failure


def _run_login(name: str, command: LoginCommand) -> RunwatchError | None:
    os.write(1, f"runwatch: signing in to {printable(name)}; Ctrl-C goes back to the dashboard\n".encode())
    try:
        run_login(command)
    except KeyboardInterrupt:
        return NotAllowed("the sign-in was called off")
    except RunwatchError as error:
        os.write(1, b"runwatch: press Enter to go back to the dashboard\n")  # which would hide the reason
        os.read(0, 1024)
        return error
    return None


async def check_host(app: App[Any], client: AsyncSupervisorClient, name: str) -> HostInfo:
    asked: set[str] = set()
    while True:
        [host] = [answer async for answer in client.stream(CheckHosts(name))]
        line = host.problem_details.get("line")
        if not line or line in asked:
            return host
        asked.add(line)
        if not await app.push_screen_wait(ask_to_trust(host.problem or "", host.problem_details)):
            return host
        trust_host_key(host.problem_details)


async def remove_host(app: App[Any], client: AsyncSupervisorClient, host: HostInfo) -> None:
    statuses = tuple(status for status in Status if not status.finished)
    unfinished = await client.call(ListRuns(statuses, target=f"{host.name}/*", limit=MOST_RUNS))
    if await app.push_screen_wait(ask_to_remove(host, unfinished)):
        await client.call(RemoveHost(host.name))


MOST_RUNS = 100  # that are fetched
NAMED_RUNS = 5
BLANK = Paragraph("")


class HostQuestion(Confirm):
    def __init__(self, question: str, paragraphs: Sequence[Paragraph], *, danger: bool = False) -> None:
        super().__init__(question, subject="", target="", effect="", danger=danger)
        self._page = Page(paragraphs)


class KeyQuestion(HostQuestion, inherit_bindings=False):
    """It appears when the server answers, so a second Enter meant for the form must not be a yes."""

    BINDINGS = bindings(HOST_KEY)


def ask_to_trust(message: str, key: Mapping[str, str]) -> Confirm:
    fingerprint = key["fingerprint"]
    cause = cause_of(message).replace(f" ({fingerprint})", "")
    paragraphs = [
        Paragraph(printable(sentence(cause))),
        BLANK,
        Paragraph(printable(fingerprint), "bold warning"),
        BLANK,
        Paragraph("Compare this with what `ssh-keygen -l` says on the server.", "muted"),
        Paragraph(printable(f"Trusting it adds a line to {key['known_hosts']}."), "muted"),
    ]
    return KeyQuestion("Trust this host key?", paragraphs)


def ask_to_remove(host: HostInfo, unfinished: Sequence[Run]) -> Confirm:
    paragraphs = [*_naming(host), Paragraph("Its containers and its history are not touched.", "muted")]
    if unfinished:
        count = f"{len(unfinished)}{' or more' if len(unfinished) >= MOST_RUNS else ''}"
        have = "run has not ended, and goes" if count == "1" else "runs have not ended, and go"
        paragraphs += [BLANK, Paragraph(f"{count} {have} on:", "warning")]
        paragraphs += [
            Paragraph(shorten(f"● {printable(run.target)}  {command_text(run.command)}", 56))
            for run in unfinished[:NAMED_RUNS]
        ]
        if len(unfinished) > NAMED_RUNS:
            paragraphs.append(Paragraph("…", "muted"))
    return HostQuestion("Remove this host?", paragraphs, danger=True)


def ask_to_switch(host: HostInfo) -> Confirm:
    if host.read_only:
        effect = Paragraph("Commands and shells will be allowed there again.", "muted")
        return HostQuestion("Make this host writable?", [*_naming(host), effect], danger=True)
    effect = Paragraph("New commands and shells there will be refused, whoever asks. Runs go on.", "muted")
    return HostQuestion("Make this host read-only?", [*_naming(host), effect])


def _naming(host: HostInfo) -> list[Paragraph]:
    name = Paragraph(printable(host.name), f"bold {host_role(host.name, 'accent')}")
    return [name, Paragraph(printable(host.url)), BLANK]


class ColorList(RowList[str]):
    def row_parts(self, key: str, width: int) -> list[Part]:
        return [(f"■ {key}", color_role(key))] if key else [("  none", "muted")]


class ColorPicker(Dialog[str]):
    """Closes with a colour, with "" for none, or with None to leave it as it is."""

    BINDINGS = bindings(HOST_COLOR)
    DEFAULT_CSS = "ColorPicker ColorList, ColorPicker ColorList:focus { height: 9; border: none; }"

    def __init__(self, host: HostInfo) -> None:
        super().__init__()
        self._host = host
        self._list = ColorList()

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.styles.width = 40
            dialog.border_title = as_content([(f"Colour of {printable(self._host.name)}", "")])
            yield self._list
            yield KeyBar()

    def on_mount(self) -> None:
        self._list.set_keys(("", *HOST_COLORS))
        self._list.select(self._host.color if self._host.color in HOST_COLORS else "")
        self.set_focus(self._list)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self._list:
            self.action_choose()

    def action_choose(self) -> None:
        self.dismiss(self._list.selected)
