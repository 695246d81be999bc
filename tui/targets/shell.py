"""Lends the terminal to a shell in a target."""

import os
from typing import Any

from textual.app import App, SuspendNotSupported

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError, Unsupported


def open_shell(app: App[Any], client: AsyncClient, target: str) -> None:
    """Returns once the shell has ended, with the dashboard drawn again."""
    try:
        # Textual does not take the terminal back if the block raises, so the error is carried out of it.
        with app.suspend():
            failure = _relay(client, target)
    except SuspendNotSupported:
        failure = Unsupported("the dashboard has no terminal to lend; use `runwatch shell`")
    if failure:
        title = f"No shell in {printable(target)}"
        app.notify(printable(failure.message), title=title, severity="error", timeout=15, markup=False)


def _relay(client: AsyncClient, target: str) -> RunwatchError | None:
    from runwatch.core.client.terminal import run_shell

    os.write(1, f"runwatch: a shell in {printable(target)}; exit it to go back to the dashboard\n".encode())
    try:
        with client.blocking() as blocking:
            run_shell(blocking, target)
    except RunwatchError as error:
        return error
    return None
