"""A run that has been started, by this program or any other."""

import time
from collections.abc import Generator
from contextlib import closing, suppress

from msgspec.structs import replace

from runwatch.core.client.api.connections import Connections
from runwatch.core.client.api.options import RunOptions
from runwatch.core.client.api.results import OutputIncomplete, Result
from runwatch.core.client.api.stdin import StdinSender, pieces_of
from runwatch.core.client.api.values import Duration, milliseconds
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import CancelRun, FollowRun, GetRun, Masks, Run, StartRun, Status
from runwatch.core.model.sandboxes import RunFromSnapshot

FIRST_PAUSE, LONGEST_PAUSE = 0.002, 0.1


class StillRunning(RunwatchError):
    """The time given to `wait` is up. The run goes on."""

    code = "still_running"


class RunHandle:
    """From `start` or `Client.get_run`. The run goes on whatever becomes of this."""

    def __init__(
        self,
        connections: Connections,
        run_id: str,
        stdin: StdinSender | None = None,
        unmask: dict[str, str] | None = None,
    ) -> None:
        self.id = run_id
        self._connections, self._stdin, self._unmask = connections, stdin, unmask

    def show(self) -> Run:
        """Its record as it is now."""
        return self._connections.call(GetRun(self.id))

    def wait(self, timeout: Duration | None = None) -> Result:
        """Waits for its end, and returns all of its output. After `timeout`, raises StillRunning."""
        if (patience := milliseconds("timeout", timeout)) is not None:
            self._await_end(time.monotonic() + patience / 1000)
        replies = list(self._connections.stream(FollowRun(self.id, unmask=self._unmask)))
        run = replies[-1].run
        assert run
        if self._stdin and self._stdin.failure and run.status is Status.CANCELLED:
            raise self._stdin.failure
        masks = [reply.masks for reply in replies if reply.masks]
        merged = Masks(
            [place for one in masks for place in one.places],
            {key: value for one in masks for key, value in one.values.items()},
        )
        return Result(run, (event for reply in replies for event in reply.events), merged)

    def follow(self, after: int = -1, *, live: bool = True) -> Generator[Event, None, None]:
        """Each event after the one numbered `after`, to the run's end; or if not `live`, those there are."""
        request = FollowRun(self.id, after, follow=live, unmask=self._unmask)
        with closing(self._connections.stream(request)) as replies:
            for reply in replies:
                if reply.run and reply.run.pruned:
                    raise OutputIncomplete(
                        f"the log of run {self.id} was pruned; show() still has its record"
                    )
                for event in reply.events:
                    if reply.masks and event.stream is Stream.STDOUT:
                        yield replace(event, data=reply.masks.restore(event.data, event.offset)[0])
                    else:
                        yield event

    def cancel(self) -> Run:
        """Asks for it to be stopped, and returns at once. `wait` returns when its processes are gone."""
        return self._connections.call(CancelRun(self.id))

    def __repr__(self) -> str:
        return f"<RunHandle {self.id}>"

    def _await_end(self, deadline: float) -> None:
        pause = FIRST_PAUSE
        while not (run := self.show()).status.finished:
            if (left := deadline - time.monotonic()) <= 0:
                raise StillRunning(f"run {self.id} is still {run.status}; wait again, or cancel it")
            time.sleep(min(pause, left))
            pause = min(pause * 1.5, LONGEST_PAUSE)


def start(connections: Connections, request: StartRun | RunFromSnapshot, options: RunOptions) -> RunHandle:
    stdin = options.get("stdin")
    pieces = None if stdin is None else pieces_of(stdin)
    run = connections.call(request)
    sender = None if pieces is None else StdinSender(connections, run.id, pieces)
    if sender:
        sender.start()
    return RunHandle(connections, run.id, sender, request.launch.secrets if options.get("unmasked") else None)


def attend(handle: RunHandle, check: bool) -> Result:
    """As with a foreground `exec`, an interrupt cancels the run."""
    try:
        result = handle.wait()
    except RunwatchError:
        raise
    except BaseException:
        with suppress(RunwatchError):  # the caller is better served by the interrupt
            handle.cancel()
        raise
    return result.check() if check else result
