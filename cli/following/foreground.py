"""Staying with a run or a batch, as `exec` and `rerun` do: what signals and lost readers mean."""

import os
from abc import ABC, abstractmethod

from runwatch.cli import console, exits
from runwatch.cli.following.hangup import caller_hung_up, is_closed
from runwatch.cli.following.interrupts import Detached, Interrupts, OutputAbandoned, unblock_stderr
from runwatch.cli.following.narration import say_masks
from runwatch.cli.following.relay import Relay, to_own_streams
from runwatch.core.client.blocking import Client
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Launch, Run, RunSpec, WaitRun


class Foreground(ABC):
    noun: str
    reference: str  # how other commands name it

    def __init__(self, client: Client) -> None:
        self._client = client
        self._interrupts = Interrupts()
        self._unmasks = False

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _see_off(self, as_json: bool) -> int: ...

    @abstractmethod
    def _follow(self, as_json: bool) -> int: ...

    @abstractmethod
    def _cancel(self, client: Client, reason: str | None = None) -> list[Run]: ...

    @abstractmethod
    def _wait(self) -> int:
        """The exit status, once it has ended."""

    @abstractmethod
    def _say_ending(self) -> None: ...

    def attend(self, *, detach: bool, as_json: bool, unmasked: bool) -> int:
        """Starts it, and returns the exit status."""
        if detach and unmasked:
            raise InvalidInput("a detached run prints no output to unmask; leave out -d or --unmasked")
        self._unmasks = unmasked or console.stdout_is_file()
        interrupts = self._interrupts
        try:
            with interrupts:
                self._start()
                interrupts.started(self._cancel)
                return self._see_off(as_json) if detach else self._stay(as_json)
        except Detached:
            unblock_stderr()
            if interrupts.failure:
                raise interrupts.failure from None
            noun, reference = self.noun, self.reference
            if interrupts.cancel_accepted:
                console.say(f"detached while the {noun} is stopping; `runwatch wait {reference}` confirms it")
            else:
                console.say(f"detached, and the {noun} may go on; try `runwatch cancel {reference}`")
            return exits.CANCELLED

    def _unmask(self, launch: Launch) -> dict[str, str] | None:
        return launch.secrets if self._unmasks else None

    def _report_masks(self, spec: RunSpec, printed: list[tuple[Run, Relay]]) -> bool:
        whole = [(run, relay) for run, relay in printed if not (spec.max_bytes and run.truncated)]
        remedy = "for a secret of your own, add --unmasked or send stdout to a file"
        if self._unmasks:
            remedy = "only a secret of your own can be left in, and only for the command that gave it"
        return say_masks(sum(run.stdout_masks - relay.unmasked for run, relay in whole), remedy)

    def _stay(self, as_json: bool) -> int:
        try:
            return self._follow(as_json)
        except OutputAbandoned:
            return self._end_without_output()
        except console.ReaderGone:
            return self._end_without_reader()
        except console.OutputFailed as error:
            raise console.OutputFailed(
                f"{error.message}. The {self.noun} was not cancelled: see `runwatch logs {self.reference}`"
            ) from None

    def _end_without_output(self) -> int:
        status = self._wait()
        unblock_stderr()
        self._say_ending()
        console.say(f"the rest of the output was not printed; see `runwatch logs {self.reference}`")
        return status or exits.CANCELLED

    def _end_without_reader(self) -> int:
        if self._interrupts.received:  # Ctrl-C ended the rest of the pipeline too
            return self._wait() or exits.CANCELLED
        if not caller_hung_up():
            for run in self._cancel(self._client, "the program reading its output closed the pipe"):
                if run.connected:
                    self._client.call(WaitRun(run.id))
        return exits.PIPE_CLOSED


def to_open_streams(stream: Stream, data: memoryview) -> None:
    try:
        to_own_streams(stream, data)
    except console.ReaderGone:
        if stream is Stream.STDOUT or is_closed(console.STDOUT, 100):
            raise
        # Only the reader of stderr has left. Whoever reads stdout still wants the rest.
        os.dup2(os.open(os.devnull, os.O_WRONLY), console.STDERR)
