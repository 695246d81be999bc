"""`runwatch sandbox create`."""

import os
import signal
from contextlib import suppress
from typing import Any

import click
from msgspec.structs import replace

from runwatch.cli import console, options
from runwatch.cli.base import Command, connect
from runwatch.cli.environment import gather_secrets
from runwatch.core.model.errors import NotFound
from runwatch.core.model.runs import Launch
from runwatch.core.model.sandboxes import CreateSandbox, RemoveSandbox, Sandbox, SandboxSpec, Volume

sandbox_argument = click.argument("sandbox", shell_complete=options.completing("sandboxes"))
host_option = click.option(
    "--host", metavar="HOST", shell_complete=options.completing("hosts"), help="Only on this host."
)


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
@options.spec_options(SandboxSpec, without=["name"])
@click.option("--key", metavar="KEY", help="Make a retry safe: the same key gives the first sandbox.")
@options.json_option
def create(key: str | None, as_json: bool, **values: Any) -> None:
    """Create a sandbox, and print its id.

    Its id or its NAME is a target for other commands, which start in /sandbox. Its variables and secrets are
    given to each run. Ctrl-C calls the creation off.
    """
    spec = gather_spec(values)
    launch = Launch(secrets=gather_secrets(spec.secret_names), key=key)
    sandbox = _follow_creation(CreateSandbox(spec, launch))
    if not sandbox.isolated:
        console.say(f"{sandbox.target} is not isolated; see `runwatch doctor`", style="yellow")
    if as_json:
        console.print_json(sandbox)
    else:
        console.print_line(sandbox.id)


def gather_spec(values: dict[str, Any]) -> SandboxSpec:
    """Take a sandbox's options out of a command's values, and return its spec."""
    spec = SandboxSpec(**options.spec_fields(SandboxSpec, values))
    return replace(spec, volumes=tuple(map(_with_absolute_source, spec.volumes)))


def _with_absolute_source(volume: Volume) -> Volume:
    """Resolve a source that is a path here, since the supervisor has another working directory."""
    if volume.source.startswith(("~", ".")) or "/" in volume.source:
        return replace(volume, source=os.path.abspath(os.path.expanduser(volume.source)))  # noqa: PTH100, PTH111
    return volume


def _follow_creation(request: CreateSandbox) -> Sandbox:
    """Create a sandbox and show any pull's progress. On Ctrl-C or TERM, remove it again."""
    sandbox: Sandbox | None = None
    bar = None
    # These signals are blocked until the sandbox's id is known, since it can't be removed without that.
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
