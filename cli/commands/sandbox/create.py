from typing import Any

import click

from runwatch.cli import options
from runwatch.cli.commands.sandbox.spec import gather_spec, spec_options
from runwatch.cli.environment import gather_secrets
from runwatch.cli.following.creation import create_sandbox
from runwatch.cli.parsing import Command
from runwatch.core.model.runs import Launch
from runwatch.core.model.sandboxes import CreateSandbox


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
