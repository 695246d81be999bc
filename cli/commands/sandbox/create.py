"""`runwatch sandbox create`, and the options that describe a sandbox."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from runwatch.cli import console, options
from runwatch.cli.base import Command, connect
from runwatch.cli.environment import gather_secrets, gather_variables
from runwatch.core.model.errors import NotFound
from runwatch.core.model.runs import Launch
from runwatch.core.model.sandboxes import CreateSandbox, Network, RemoveSandbox, Sandbox, SandboxSpec, Volume

Function = TypeVar("Function", bound=Callable[..., Any])


def _volume(text: str) -> Volume:
    volume = Volume.parse(text)
    if volume.source.startswith(("~", ".")) or "/" in volume.source:
        return replace(volume, source=os.path.abspath(os.path.expanduser(volume.source)))  # noqa: PTH100, PTH111
    return volume


sandbox_argument = click.argument("sandbox", shell_complete=options.completing("sandboxes"))
host_option = click.option(
    "--host", metavar="HOST", shell_complete=options.completing("hosts"), help="Only on this host."
)
_OPTIONS = (
    click.option(
        "--host",
        metavar="HOST",
        shell_complete=options.completing("hosts"),
        help="Where (default: docker, or local where there is none).",
    ),
    click.option("--image", metavar="IMAGE", help="Start from this image (default python:3.12)."),
    click.option(
        "--from",
        "snapshot",
        metavar="SNAPSHOT",
        shell_complete=options.completing("snapshots"),
        help="Start from this snapshot, or `latest`.",
    ),
    click.option("--flavor", metavar="NAME", help="Take the limits of a flavor in the settings."),
    click.option("--cpus", type=options.CPUS, help="At most N CPUs, such as 0.5."),
    click.option(
        "--memory", "memory_bytes", type=options.SIZE_LIMIT, help="At most N of memory, such as 2GiB."
    ),
    click.option(
        "--network",
        type=click.Choice(["open", "public", "none", "default"]),
        default="default",
        help="`public` reaches no private address, and `none` nothing. The default is open, or the"
        " workspace's, and no more than a snapshot's sandbox had.",
    ),
    click.option(
        "-v",
        "--volume",
        "volumes",
        type=options.Parsed("SOURCE:PATH[:ro]", _volume),
        metavar="SOURCE:PATH[:ro]",
        multiple=True,
        help="Mount a named volume, or a path of the host.",
    ),
    options.env_option,
    options.env_file_option,
    options.secret_option,
)


def spec_options(function: Function) -> Function:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def gather_spec(
    network: str, env: tuple[str, ...], env_file: tuple[str, ...], secret: tuple[str, ...], **fields: Any
) -> SandboxSpec:
    return SandboxSpec(
        network=None if network == "default" else Network(network),
        env=gather_variables(env_file, env),
        secret_names=tuple(dict.fromkeys(secret)),
        **fields,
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
    launch = Launch(secrets=gather_secrets(spec.secret_names), key=key)
    create_sandbox(CreateSandbox(spec, launch), as_json=as_json)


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
