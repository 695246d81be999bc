"""`runwatch cp`."""

import io
import os
import select
import signal
import sys
from typing import BinaryIO, cast

import click

from runwatch.cli import console, options
from runwatch.cli.base import Command, connect
from runwatch.cli.console import check_end_of_input
from runwatch.cli.progress import ProgressBar
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.files import Copied

STREAM = "-"
MAX_SKIPPED_NAMED = 5


@click.command(
    "cp",
    cls=Command,
    examples=[
        "runwatch cp app.conf prod/web:/etc/app/",
        "runwatch cp prod/web:/var/log/app ./logs",
        "runwatch cp -u root site/. shop:/srv/www --service web",
        "pg_dump shop | runwatch cp - db:backups/shop.sql",
    ],
)
@click.argument("source", type=click.Path(readable=False))
@click.argument("destination", type=click.Path(readable=False))
@click.option("-u", "--user", metavar="USER", help="Read or write as this user: NAME or UID[:GID].")
@options.short_service_option
@click.option("-q", "--quiet", is_flag=True, help="Show no progress bar.")
@options.always_so("-r", "-R", "--recursive", help="a folder is always copied whole")
@options.always_so("-L", "--follow-link", help="a SOURCE that is a link is always followed")
@options.json_option
def command(
    source: str, destination: str, user: str | None, service: str | None, quiet: bool, as_json: bool
) -> None:
    """Copy a file or a folder to or from a target.

    One side is TARGET:PATH, where a relative path starts at the working directory. The other is a path on
    this machine, or - for stdin or stdout, where a folder is a tar archive.

    As with cp -R, the copy goes inside a folder that exists, and FOLDER/. means its contents. Parents are
    created. An interrupted copy changes nothing.
    """
    from_target, to_target = options.target_side(source), options.target_side(destination)
    if from_target and to_target:
        raise click.UsageError(
            "both sides are TARGET:PATH; write a local name that has a colon as ./NAME,"
            " or join two copies with - and a pipe"
        )
    if as_json and destination == STREAM:
        raise click.UsageError("--json and - both need stdout; leave out --json, or name a file")
    from runwatch.core.client import files

    for number in (signal.SIGTERM, signal.SIGHUP):  # so that a download's hidden files are removed
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    with connect() as client, ProgressBar("stdin" if source == STREAM else source) as bar:
        on_screen = any(side == STREAM and os.isatty(at) for at, side in enumerate((source, destination)))
        progress = bar.update if bar.visible and not (on_screen or quiet) else None
        if to_target:
            local: BinaryIO | str = io.BufferedReader(_Stdin()) if source == STREAM else source
            copied = files.upload(client, local, *to_target, service=service, user=user, progress=progress)
        elif from_target:
            local = cast(BinaryIO, _Stdout()) if destination == STREAM else destination
            copied = files.download(
                client, *from_target, local, service=service, user=user, progress=progress
            )
        else:
            raise click.UsageError("neither side is in a target; write one as TARGET:PATH")
    _report(copied, as_json)


def _report(copied: Copied, as_json: bool) -> None:
    if skipped := copied.skipped:
        rest = f" and {len(skipped) - MAX_SKIPPED_NAMED} more" if len(skipped) > MAX_SKIPPED_NAMED else ""
        console.say(f"left out, as devices, FIFOs or sockets: {', '.join(skipped[:MAX_SKIPPED_NAMED])}{rest}")
    if as_json:
        console.print_json(copied)


class _Stdin(io.RawIOBase):
    """Stdin as a file. It waits even if it is non-blocking, where a pause would pass for the end."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while True:
            try:
                if not (count := os.readv(console.STDIN, [buffer])):
                    check_end_of_input()
                return count
            except BlockingIOError:
                select.select([console.STDIN], [], [])
            except OSError as error:
                raise InvalidInput(f"can't read stdin ({error.strerror}); name a file instead") from None


class _Stdout(io.RawIOBase):
    """Stdout as a file that reports a failed write as the rest of the command line does."""

    def write(self, data: bytes) -> int:  # type: ignore[override]
        console.write(data)
        return len(data)
