"""What can be done in any target."""

from typing import BinaryIO, Unpack

from runwatch.core.client import files
from runwatch.core.client.api import runs
from runwatch.core.client.api.connections import Connections
from runwatch.core.client.api.options import RunOptions, run_request
from runwatch.core.client.api.results import Result
from runwatch.core.client.api.runs import RunHandle
from runwatch.core.client.api.values import Command
from runwatch.core.client.files import LocalPath, Progress
from runwatch.core.model.files import Copied, Folder
from runwatch.core.model.previews import OpenPreview, Preview
from runwatch.core.model.runs import StartRun


class TargetHandle:
    """From `Client.target`. A relative path in the target starts at its working directory."""

    def __init__(self, connections: Connections, target: str, service: str | None = None) -> None:
        self._connections, self._target, self._service = connections, target, service

    def run(self, command: Command, *, check: bool = False, **options: Unpack[RunOptions]) -> Result:
        """Runs shell text, or a list of arguments as it is, and waits. `check` is as `Result.check`."""
        return runs.attend(self.start(command, **options), check)

    def start(self, command: Command, **options: Unpack[RunOptions]) -> RunHandle:
        """As `run`, but returns once the run is recorded."""
        spec, launch = run_request(self._target, self._service, command, options, self._connections.narrowed)
        return runs.start(self._connections, StartRun(spec, launch), options)

    def read(self, path: str, *, user: str | None = None) -> bytes:
        """A file of up to 10 MiB."""
        with self._connections.borrowed() as client:
            return files.read_file(client, self._target, path, service=self._service, user=user)

    def write(
        self, path: str, content: bytes | str, *, mode: int | None = None, user: str | None = None
    ) -> Copied:
        """A file of up to 10 MiB, with its parents. Text is written as UTF-8."""
        with self._connections.borrowed() as client:
            return files.write_file(
                client, self._target, path, content, service=self._service, user=user, mode=mode
            )

    def list_folder(self, path: str = ".", *, user: str | None = None) -> Folder:
        """What is in a folder."""
        with self._connections.borrowed() as client:
            return files.list_folder(client, self._target, path, service=self._service, user=user)

    def upload(
        self,
        source: LocalPath | BinaryIO,
        path: str = ".",
        *,
        user: str | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """A file, a folder or an open file of any size, as `runwatch cp` copies it."""
        with self._connections.borrowed() as client:
            return files.upload(
                client, source, self._target, path, service=self._service, user=user, progress=progress
            )

    def download(
        self,
        path: str,
        destination: LocalPath | BinaryIO,
        *,
        user: str | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """A file or a folder of any size, as `runwatch cp` copies it."""
        with self._connections.borrowed() as client:
            return files.download(
                client, self._target, path, destination, service=self._service, user=user, progress=progress
            )

    def expose(self, port: int, *, local_port: int | None = None, all_accounts: bool = False) -> Preview:
        """Gives a server in the target a `url` on this machine, until it is closed or the target stops.

        The machine's other accounts are refused, unless `all_accounts` is set.
        """
        return self._connections.call(
            OpenPreview(self._target, port, self._service, local_port, all_accounts)
        )

    def __repr__(self) -> str:
        return f"<TargetHandle {self._target}>"
