"""What `approve` and `deny` have in common."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from runwatch.cli import console, exits, options
from runwatch.cli.batches import runs_of
from runwatch.core.client.blocking import Client
from runwatch.core.model.errors import Conflict, NotAuthenticated, RunwatchError
from runwatch.core.model.request import Call
from runwatch.core.model.runs import Run, Status

runs_argument = click.argument(
    "names", metavar="RUN...", nargs=-1, required=True, shell_complete=options.completing("waiting")
)
reason_option = click.option("--reason", metavar="TEXT", help="Why, for whoever asked and the audit trail.")


def named_runs(client: Client, names: Iterable[str], batch: bool) -> list[str]:
    """Of a batch, those that wait."""
    if not batch:
        return list(dict.fromkeys(names))
    found = []
    for whole_id, runs in (runs_of(client, name) for name in names):
        if not (waiting := [run.id for run in runs if run.status is Status.WAITING]):
            raise Conflict(f"no run of batch {whole_id} waits for approval; see `runwatch approvals`")
        found += waiting
    return list(dict.fromkeys(found))


class Verdicts:
    """Where there are several runs, one that fails does not hold back the others."""

    def __init__(self, client: Client, word: str, *, several: bool, as_json: bool) -> None:
        self._client, self._word, self._several, self._as_json = client, word, several, as_json
        self._decided: list[Run] = []
        self._failed = False

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except RunwatchError as error:
            if not self._several or isinstance(error, NotAuthenticated):
                raise
            self._failed = True
            console.say(error.message)

    def send(self, verdict: Call[Run]) -> None:
        with self.attempt():
            self._decided.append(self._client.call(verdict))
            if not self._as_json:
                console.print_line(f"{self._word} {self._decided[-1].id}")

    def finish(self) -> int:
        if self._as_json:
            console.print_json(self._decided if self._several else self._decided[0])
        return exits.FAILURE if self._failed else 0
