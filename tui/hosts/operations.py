"""Saves, checks, signs in to and removes a host, and has the dialogs that ask the user along the way.

The coroutines wait for those dialogs, so they must run in a worker.
"""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from textual.app import App, ComposeResult
from textual.containers import VerticalGroup

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.ssh_login import cause_of, run_login, terminal_helps, trust_host_key
from runwatch.core.model.display import command_text, printable
from runwatch.core.model.errors import HostUnreachable, NotAllowed, RunwatchError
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
from runwatch.tui.screens.dialogs import Dialog, Question
from runwatch.tui.small_lists import Choice, ChoiceList
from runwatch.tui.styled_text import Part, as_content, sentence, shorten
from runwatch.tui.terminal import lend_terminal
from runwatch.tui.theming import color_role, host_role
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.details import Page, Paragraph

MAX_FETCHED_RUNS = 100
MAX_NAMED_RUNS = 5
BLANK = Paragraph("")


async def save_host(app: App[Any], client: AsyncSupervisorClient, request: AddHost | EditHost) -> HostInfo:
    """Send the request, and send it again once the user has trusted the host's key or signed in."""
    asked: list[dict[str, str]] = []
    while True:
        try:
            return await client.call(request)
        except HostUnreachable as error:
            details = error.details  # has a `line` for known_hosts if the host's key is unknown
            if details in asked or not ("line" in details or terminal_helps(details)):
                raise
            asked.append(details)
            if terminal_helps(details):
                await log_in(app, client, BeginLogin(request.name, request.endpoint))
            elif await app.push_screen_wait(HostKeyQuestion(error.message, details)):
                trust_host_key(details)
            else:
                raise NotAllowed("the host key was not trusted, so nothing was saved") from None


async def check_host(app: App[Any], client: AsyncSupervisorClient, name: str) -> HostInfo:
    """Check a host, and check it again once the user has trusted its key."""
    asked: set[str] = set()
    while True:
        [host] = [answer async for answer in client.stream(CheckHosts(name))]
        line = host.problem_details.get("line")
        if not line or line in asked:
            return host
        asked.add(line)
        if not await app.push_screen_wait(HostKeyQuestion(host.problem or "", host.problem_details)):
            return host
        trust_host_key(host.problem_details)


async def log_in(app: App[Any], client: AsyncSupervisorClient, request: BeginLogin) -> None:
    """Lend the terminal to `ssh` for its questions, unless the host is signed in to already."""
    if command := await client.call(request):
        lend_terminal(app, partial(_run_login, request.name, command), instead="runwatch host login")


def _run_login(name: str, command: LoginCommand) -> None:
    os.write(1, f"runwatch: signing in to {printable(name)}; Ctrl-C goes back to the dashboard\n".encode())
    try:
        run_login(command)
    except KeyboardInterrupt:
        raise NotAllowed("the sign-in was called off") from None
    except RunwatchError:
        # The dashboard would cover the reason that `ssh` has printed.
        os.write(1, b"runwatch: press Enter to go back to the dashboard\n")
        os.read(0, 1024)
        raise


async def remove_host(app: App[Any], client: AsyncSupervisorClient, host: HostInfo) -> None:
    """Remove a host if the user agrees, having been shown the runs that are still going there."""
    statuses = tuple(status for status in Status if not status.finished)
    unfinished = await client.call(ListRuns(statuses, target=f"{host.name}/*", limit=MAX_FETCHED_RUNS))
    if await app.push_screen_wait(_remove_question(host, unfinished)):
        await client.call(RemoveHost(host.name))


def _remove_question(host: HostInfo, unfinished: Sequence[Run]) -> Question:
    paragraphs = [*_heading(host), Paragraph("Its containers and its history are not touched.", "muted")]
    if unfinished:
        count = f"{len(unfinished)}{' or more' if len(unfinished) >= MAX_FETCHED_RUNS else ''}"
        rest = "run has not ended, and goes" if count == "1" else "runs have not ended, and go"
        paragraphs += [BLANK, Paragraph(f"{count} {rest} on:", "warning")]
        paragraphs += [
            Paragraph(shorten(f"● {printable(run.target)}  {command_text(run.command)}", 56))
            for run in unfinished[:MAX_NAMED_RUNS]
        ]
        if len(unfinished) > MAX_NAMED_RUNS:
            paragraphs.append(Paragraph("…", "muted"))
    return Question("Remove this host?", Page(paragraphs), danger=True)


def read_only_question(host: HostInfo) -> Question:
    """Return the dialog that asks before a host's read-only switch is flipped."""
    if host.read_only:
        effect = Paragraph("Commands and shells will be allowed there again.", "muted")
        return Question("Make this host writable?", Page([*_heading(host), effect]), danger=True)
    effect = Paragraph("New commands and shells there will be refused, whoever asks. Runs go on.", "muted")
    return Question("Make this host read-only?", Page([*_heading(host), effect]))


def _heading(host: HostInfo) -> list[Paragraph]:
    name = Paragraph(printable(host.name), f"bold {host_role(host.name, 'accent')}")
    return [name, Paragraph(printable(host.url)), BLANK]


class HostKeyQuestion(Question, inherit_bindings=False):
    """Asks whether to trust a server's unknown key.

    Enter is no answer here. The dialog appears whenever the server replies, so a second Enter that was
    meant for the form could land on it.
    """

    BINDINGS = bindings(HOST_KEY)

    def __init__(self, message: str, key: Mapping[str, str]) -> None:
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
        super().__init__("Trust this host key?", Page(paragraphs))


class ColorList(ChoiceList, can_focus=True):
    """Lists the colours, each in itself."""

    def row_parts(self, key: int, width: int) -> list[Part]:
        color = self.choices[key].text
        return [(f"■ {color}", color_role(color))] if color else [("  none", "muted")]


class ColorPicker(Dialog[str]):
    """Asks for a host's colour. Closes with a colour, with "" for none, or with None to leave it as it is."""

    BINDINGS = bindings(HOST_COLOR)
    DEFAULT_CSS = "ColorPicker ColorList { height: 9; }"
    COLORS = ("", *HOST_COLORS)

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
        self._list.choices = [Choice(color, []) for color in self.COLORS]
        self._list.offer(range(len(self.COLORS)))
        if self._host.color in HOST_COLORS:
            self._list.select(self.COLORS.index(self._host.color))
        self.set_focus(self._list)

    def on_option_list_option_selected(self) -> None:
        self.action_choose()

    def action_choose(self) -> None:
        self.dismiss(self.COLORS[self._list.selected or 0])
