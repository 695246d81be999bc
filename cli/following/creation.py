"""Stays with a sandbox until it runs."""

import signal
from contextlib import suppress

from runwatch.cli import console
from runwatch.cli.connection import connect
from runwatch.core.model.errors import NotFound
from runwatch.core.model.sandboxes import CreateSandbox, RemoveSandbox, Sandbox


def create_sandbox(request: CreateSandbox, *, as_json: bool) -> None:
    sandbox = _created(request)
    if not sandbox.isolated:
        console.say(f"{sandbox.target} is not isolated; see `runwatch doctor`", style="yellow")
    if as_json:
        console.print_json(sandbox)
    else:
        console.print_line(sandbox.id)


def _created(request: CreateSandbox) -> Sandbox:
    sandbox: Sandbox | None = None
    bar = None
    # Held back until its id is known, without which it could not be called off.
    stops = {signal.SIGINT, signal.SIGTERM}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with connect() as client:
        client.open()  # first, so that Ctrl-C works while a supervisor starts
        signal.pthread_sigmask(signal.SIG_BLOCK, stops)
        try:
            for creation in client.stream(request):
                earlier, sandbox = sandbox, creation.sandbox
                signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
                if sandbox.reason and sandbox.reason != (earlier and earlier.reason):
                    console.say(f"{sandbox.target} is pending: {sandbox.reason}")
                if pull := creation.pull:
                    if not bar:
                        from runwatch.cli.progress import ProgressBar

                        console.say(f"pulling {pull.image} on {sandbox.host}")
                        bar = ProgressBar(pull.image)
                    bar.update(pull.done_bytes, pull.total_bytes or None)
        except KeyboardInterrupt:
            if sandbox:
                with suppress(NotFound):
                    client.call(RemoveSandbox(sandbox.id))
            raise
        finally:
            if bar:
                bar.clear()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
    assert sandbox
    return sandbox
