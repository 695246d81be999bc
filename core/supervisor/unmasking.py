"""Tells a reader which masks in a run's stdout stand for secrets of their own."""

from collections.abc import Mapping, Sequence

from runwatch.core.log.masks import read_masks
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import Masks, Run
from runwatch.core.runs import clients
from runwatch.core.runs.live import LiveRun
from runwatch.core.runs.output.masking import printed_forms
from runwatch.core.store import runs
from runwatch.core.supervisor.services import Session


class Unmasker:
    def __init__(self, session: Session, run: Run, live: LiveRun | None) -> None:
        self._session, self._run, self._live = session, run, live
        self._values: dict[int, bytes] = {}  # by the numbers that the masks have

    async def learn(self, launched_with: Mapping[str, str]) -> None:
        """Finds the values of the caller's own secrets. One that a grant or another gave is left out."""
        session, run, live = self._session, self._run, self._live
        known = dict(live.secrets) if live else {}
        if not (known or run.stdout_masks) or not session.caller.made(run):
            return
        spec, placement = await session.services.database.read(lambda db: runs.plan_of(db, run.id))
        if not known:  # the run has ended, so its secrets are no longer kept
            if sandbox := session.services.sandboxes.kept.get(run.sandbox or ""):
                known = {n: v for n, v in (sandbox.secrets or {}).items() if n in placement.secret_names}
            # Another process, which has found the run by its key, may have other values under those names.
            if placement.client == clients.identify(session.pid):
                known = {**launched_with, **known}
        names = (*spec.secret_names, *placement.secret_names, *placement.masked_env)
        own = {name: known.get(name, "") if name in placement.own_secrets else "" for name in names}
        forms = printed_forms(own, tty=spec.tty)
        self._values = {number: form.encode() for number, form in enumerate(forms) if form}

    def masks_in(self, events: Sequence[Event]) -> Masks | None:
        if not self._values or not (stdout := [event for event in events if event.stream is Stream.STDOUT]):
            return None
        start, end = stdout[0].offset, stdout[-1].offset + len(stdout[-1].data)
        path = self._session.log_of(self._run)[0].masks
        try:
            masks = read_masks(path, start, end)
        except OSError as error:
            raise StorageFailed(f"can't read {path} ({error.strerror}); check the file") from None
        if self._live:  # output past the log's cap has its masks only in memory
            masks += self._live.recorder.state.tracks[Stream.STDOUT].masks
        places = {(one.offset, one.secret) for one in masks if start <= one.offset < end}
        ours = sorted(place for place in places if place[1] in self._values)
        return Masks(ours, {number: self._values[number] for _, number in ours}) if ours else None
