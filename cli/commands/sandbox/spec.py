"""The options that describe a sandbox."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from runwatch.cli import options
from runwatch.cli.environment import gather_variables
from runwatch.core.model.sandboxes import Network, SandboxSpec, Volume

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
