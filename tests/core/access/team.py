"""A server with workspaces, and their people."""

import copy
from contextlib import closing
from itertools import count

from msgspec.structs import replace

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import (
    AddWorkspace,
    CreateToken,
    EditWorkspace,
    ListWorkspaces,
    Role,
    Workspace,
)
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.request import Feed
from runwatch.core.model.runs import CancelRun, ListRuns, WaitRun
from runwatch.core.model.sandboxes import ListSandboxes, ListSnapshots, RemoveSandbox, RemoveSnapshot
from tests import sites
from tests.core.sandboxes.factory import SandboxFactory
from tests.lab import images

_numbers = count()


class Team:
    def __init__(self, home, lab, *, over_ssh=False):
        self.lab, self.owner = lab, sites.Site(home, lab, over_ssh=over_ssh)
        self.factory = SandboxFactory(self.owner, images.BUSYBOX)
        self.call, self.host = self.owner.call, self.factory.host
        self.containers = {}  # a workspace's name, and its container's
        self._people = []

    def workspace(self, name, **fields):
        """With a container of its own, and sandboxes."""
        prefix = f"{name}{next(_numbers)}"
        self.containers[name] = self.lab.container(
            name=f"{prefix}-web", command=("sh", "-c", "echo up; exec sleep 9999")
        )
        defaults = {"targets": (f"{self.host}/{prefix}-*",), "sandbox_host": self.host}
        return self.call(AddWorkspace(Workspace(name=name, **defaults | fields)))

    def edit(self, name, **fields):
        [workspace] = [one for one in self.call(ListWorkspaces()) if one.name == name]
        return self.call(EditWorkspace(replace(workspace, **fields)))

    def person(self, name, workspace, role, **options):
        """A site that acts with their token, in the workspace's container. Its `factory` makes sandboxes."""
        site = copy.copy(self.owner)
        site.name, site.token = name, self.call(CreateToken(name, workspace, Role(role), **options)).token
        site.client = SupervisorClient(site.home, token=site.token)
        site.container = self.containers[workspace]
        site.target = f"{self.host}/{site.container}"
        site.factory = copy.copy(self.factory)
        site.factory.site, site.factory.call = site, site.call
        self._people.append(site)
        return site

    def trail(self, **filters):
        return self.call(ListAudit(limit=10_000, **filters))[::-1]

    def close(self):
        for person in self._people:
            person.client.close()
        self.factory.configure()
        for run in self.call(ListRuns(limit=10_000)):
            if not run.status.finished:
                self.call(WaitRun(self.call(CancelRun(run.id)).id))
        for sandbox in self.call(ListSandboxes()).sandboxes:
            self.call(RemoveSandbox(sandbox.id))
        for snapshot in self.call(ListSnapshots()):
            self.call(RemoveSnapshot(snapshot.id))
        self.lab.remove(*self.containers.values())
        self.owner.close()


def attempt(person, request):
    """The first reply, or the error."""
    with SupervisorClient(person.home, token=person.client.token) as client:
        try:
            if not isinstance(request, Feed):
                return client.call(request)
            with closing(client.stream(request)) as replies:
                return next(replies)
        except RunwatchError as error:
            return error
