"""The entry point. Whatever goes wrong below ends here, as one line and an exit status."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

from runwatch.cli import exits


def main() -> NoReturn:
    """Run the command line, and exit with its status."""
    # Most of a short command's life is imports, which make no garbage worth collecting.
    gc.set_threshold(50_000)
    statuses: list[int] = []
    atexit.register(_exit_without_teardown, statuses)  # the first to be registered is the last to run
    try:
        _occupy_closed_streams()
        statuses.append(_run(sys.argv[1:]))
    except KeyboardInterrupt:
        statuses.append(exits.CANCELLED)
    sys.exit(statuses[0])


def _exit_without_teardown(statuses: list[int]) -> None:
    """Exit before Python takes its modules apart, which is a tenth of a short command's time."""
    for status in statuses:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(status)


def _occupy_closed_streams() -> None:
    """Open /dev/null on any closed standard stream, or the supervisor's socket could become stdout."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _run(arguments: list[str]) -> int:
    """Run the command that the arguments name, report any error, and return the exit status."""
    # Imported here, so that the collector is already held back, and Ctrl-C meanwhile prints no traceback.
    import click

    from runwatch.cli import console
    from runwatch.cli.base import Invocation, usage_error
    from runwatch.cli.root import root
    from runwatch.core.model.errors import RunwatchError

    if arguments[:1] == ["ssh-entry"]:  # click acts on it before any command can drop it
        os.environ.pop("_RUNWATCH_COMPLETE", None)
    invocation = Invocation()
    try:
        return int(root.main(arguments, "runwatch", standalone_mode=False, obj=invocation) or 0)
    except click.Abort:
        return exits.CANCELLED
    except console.ReaderGone:
        return exits.PIPE_CLOSED
    except click.UsageError as misuse:
        error: RunwatchError = usage_error(misuse, invocation)
        status = exits.of_error(wrong_usage=True, reports_run=invocation.reports_run)
    except RunwatchError as failure:
        error = failure
        status = exits.of_error(wrong_usage=False, reports_run=invocation.reports_run)
    console.say(error.message)
    if invocation.wants_json:
        with suppress(console.ReaderGone, console.OutputFailed):  # stderr already has it
            console.print_json({"error": {"code": error.code, "message": error.message}})
    return status
