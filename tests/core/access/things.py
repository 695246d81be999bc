"""Real things of one workspace for requests to name, each made when it is first named."""

from contextlib import ExitStack, closing
from functools import cached_property
from itertools import count
from types import SimpleNamespace

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import AddWorkspace, CreateToken, Role, Workspace
from runwatch.core.model.batches import StartBatch
from runwatch.core.model.files import FileKind, Location, Upload
from runwatch.core.model.hosts import AddHost, Endpoint, OpenShell, SpoolTarget
from runwatch.core.model.logs import Query, SearchLog
from runwatch.core.model.previews import OpenPreview
from runwatch.core.model.runs import RunSpec, WaitRun
from runwatch.core.model.sandboxes import TakeSnapshot
from runwatch.core.model.settings import SaveCommand

_numbers = count(1)


def unused_name():
    return f"new{next(_numbers)}"


class Things(ExitStack):
    """`maker` makes them. What is the owner's alone is made by the owner."""

    def __init__(self, team, maker):
        super().__init__()
        self._team, self._maker = team, maker
        self.target, self.home = maker.target, maker.home
        self.endpoint = Endpoint(url=team.lab.docker_host)

    def _open(self, feed):
        client = self.enter_context(SupervisorClient(self.home, token=self._maker.client.token))
        return next(self.enter_context(closing(client.stream(feed))))

    def _batch(self, *command):
        return self._maker.call(StartBatch((self.target,), RunSpec(target="", command=command, grace_ms=0)))[
            0
        ]

    run = cached_property(
        lambda self: self._maker.call(WaitRun(self._batch("sh", "-c", "echo x; false").id)).id
    )
    running = cached_property(lambda self: self._batch("sleep", "999").id)
    reading = cached_property(lambda self: self._maker.start(["cat"], stdin=True).id)
    sandbox = cached_property(lambda self: self._maker.factory.create(network=False).sandbox.id)
    snapshot = cached_property(lambda self: self._maker.call(TakeSnapshot(self.sandbox)).id)
    preview = cached_property(
        lambda self: self._maker.call(OpenPreview(self.target, 1000 + next(_numbers))).id
    )
    search = cached_property(lambda self: self._open(SearchLog(self.run, Query("x"))).search)
    spool = cached_property(lambda self: self._open(SpoolTarget(self.target)).log)
    shell = cached_property(lambda self: self._open(OpenShell(self.target, 24, 80)).shell)
    upload = cached_property(
        lambda self: self._open(Upload(Location(self.target, "/up"), FileKind.FILE)).upload
    )

    @cached_property
    def host(self):
        return self._team.call(AddHost(unused_name(), self.endpoint)).name

    @cached_property
    def workspace(self):
        return self._team.call(AddWorkspace(Workspace(name=unused_name()))).name

    @cached_property
    def token(self):
        return self._team.call(CreateToken(unused_name(), self.workspace, Role.VIEWER)).credential.name

    @cached_property
    def saved(self):
        self._team.call(SaveCommand(name := unused_name(), RunSpec(target="", command=("ls",))))
        return name

    def forget(self, kind):
        """Another is made when it is next named."""
        vars(self).pop(kind, None)

    def names(self):
        """Those that were made so far, by what they are."""
        return {kind: name for kind, name in vars(self).items() if isinstance(name, str)}


def nothing_like(things):
    """Names of the same form, which nothing has."""
    ghosts = {
        kind: name[:-4] + ("1111" if name.endswith("0000") else "0000")
        for kind, name in things.names().items()
    }
    return SimpleNamespace(**vars(things) | ghosts)
