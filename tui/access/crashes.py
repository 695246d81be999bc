"""A traceback shows the server's paths, so a remote person gets one line instead."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runwatch.core.client.credentials import is_remote
from runwatch.core.model.errors import InvalidSettings, RunwatchError
from runwatch.core.paths import Paths
from runwatch.tui import clock

LOG = "dashboard.log"


@contextmanager
def discreetly(paths: Paths) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_remote() or (isinstance(error, RunwatchError) and not isinstance(error, InvalidSettings)):
            raise
        _record(paths, error)
        raise RunwatchError(
            f"the dashboard failed, and runs go on; the server's owner can read why in {LOG}"
        ) from None


def plain_traceback(error: Exception) -> str:
    return "".join(traceback.format_exception(getattr(error, "error", error)))  # Textual wraps a worker's


def _record(paths: Paths, error: Exception) -> None:
    """Only the latest, so that a crash on demand can't fill the disk."""
    text = f"{clock.now().isoformat()}\n{plain_traceback(error)}"
    with suppress(OSError):  # saying why would name the path
        descriptor = os.open(paths.state_dir / LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with open(descriptor, "w", errors="replace") as file:  # noqa: PTH123
            file.write(text)
