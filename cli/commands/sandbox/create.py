import signal
from contextlib import suppress
from typing import Any

import click

from runwatch.cli import console, options
from runwatch.cli.commands.sandbox.spec import gather_spec, spec_options
from runwatch.cli.connection import connect
from runwatch.cli.environment import gather_secrets
from runwatch.cli.parsing import Command
from runwatch.cli.progress import ProgressBar
from runwatch.core.model.errors import NotFound
from runwatch.core.model.requests.runs import Launch
from runwatch.core.model.requests.sandboxes import CreateSandbox, RemoveSandbox
from runwatch.core.model.sandboxes import Sandbox


@click.command(
    "create",
    cls=Command,
    examples=[
        "runwatch sandbox create",
        "runwatch sandbox create build --host prod --image node:22 --ttl 4h --cpus 2 --memory 4GiB",
        "runwatch sandbox create --network none -v ./data:/data:ro --secret API_KEY",
    ],
)
@click.argument("name", required=False)
@spec_options
@click.option("--ttl", "ttl_ms", type=options.DURATION, help="Remove it after D (default 1h).")
@click.option("--key", metavar="KEY", help="Make a retry safe: the same key gives the first sandbox.")
@options.json_option
def create(key: str | None, as_json: bool, **fields: Any) -> None:
    """Create a sandbox, and print its id.

    Its id or its NAME is a target for other commands, which start in /sandbox. Its variables and secrets are
    given to each run. Ctrl-C calls the creation off.
    """
    spec = gather_spec(**fields)
    sandbox = _created(CreateSandbox(spec, Launch(secrets=gather_secrets(spec.secret_names), key=key)))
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
