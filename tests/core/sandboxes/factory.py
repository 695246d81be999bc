"""A host to make sandboxes on, and a way to see what is really there."""

import copy
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import docker

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import NotFound
from runwatch.core.model.runs import Launch, ListRuns, RunSpec, WaitRun
from runwatch.core.model.sandboxes import (
    CreateSandbox,
    GetSandbox,
    ListSandboxes,
    ListSnapshots,
    RemoveSandbox,
    RemoveSnapshot,
    RunFromSnapshot,
    SandboxSpec,
)
from tests.core.sharing import on
from tests.lab.cluster import Cluster
from tests.waiting import until

# For a test that takes the fixture `factory`. What the supervisor decides by itself needs only one host.
on_one_host = on("local", fixture="factory")
on_each_provider = on("local", "docker-ash", fixture="factory")
on_each_isolation = on("local", "local-not-isolated", "docker-ash", fixture="factory")
on_every_host = on("local", "local-not-isolated", "docker-ash", "ssh-dash", fixture="factory")


class SandboxFactory:
    def __init__(self, site, image):
        self.site, self.lab, self.image = site, site.lab, image
        self.call, self._clients = site.call, []
        self.host = site.target.partition("/")[0]
        if isinstance(self.lab, Cluster):
            self.lab.load(image)
        elif image:
            self.lab.docker("image", "inspect", image)
        # What earlier tests left on the engine that they all share.
        self._leftovers = self._containers() | self._images() if self.lab else set()
        self.configure()

    def configure(self, text=""):
        """`text` goes on under [sandboxes]. No test may fall back on an image that would be pulled."""
        self.site.configure(f'[sandboxes]\nhost = "{self.host}"\nimage = "{self.image or "none"}"\n{text}')

    def request(self, name=None, *, secrets=None, key=None, **options):
        spec = SandboxSpec(name=name, secret_names=tuple(secrets or ()), **options)
        return CreateSandbox(spec, Launch(secrets=secrets or {}, key=key))

    def create(self, name=None, **options):
        """A site whose target is the new sandbox, which is its `sandbox`."""
        return self.site_of(list(self.site.client.stream(self.request(name, **options)))[-1].sandbox)

    def site_of(self, sandbox):
        inside = copy.copy(self.site)
        inside.sandbox, inside.target, inside.container = sandbox, sandbox.id, sandbox.name
        return inside

    def with_own_client(self, box):
        """The same site, for another thread."""
        apart = copy.copy(box)
        apart.client = SupervisorClient(self.site.home)
        self._clients.append(apart.client)
        return apart

    def stop(self, box):
        """Stops it from outside, as `docker stop` or a restart of the machine would."""
        if self.lab:
            self.lab.docker("stop", box.container)
        else:
            os.kill(self._first_pid(box), signal.SIGKILL)
        until(lambda: box.sandbox.id not in self.running())

    def running(self):
        """The ids of the sandboxes that have processes, seen without runwatch."""
        if isinstance(self.lab, Cluster):
            only = "--field-selector=status.phase=Running"
            return set(
                self.lab.kubectl("get", "pods", only, "-o", "jsonpath={..labels.runwatch/sandbox}").split()
            )
        if self.lab:
            found = self._labelled("containers", "runwatch.sandbox")
            return {one["Labels"]["runwatch.sandbox"] for one in found if one["State"] == "running"}
        found = set()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                words = (process / "cmdline").read_bytes().split(b"\0")
                if any(os.fsencode(self.site.home) in word for word in words) and words[-2].startswith(
                    b"sb-"
                ):
                    found.add(words[-2].decode())
        return found

    def paused(self, box):
        if self.lab:
            with docker.APIClient(self.lab.docker_host) as engine:
                return bool(engine.containers(filters={"name": box.container, "status": "paused"}))
        stats = Path(f"/proc/{self._first_pid(box)}/root/proc").glob("[0-9]*/stat")
        with suppress(OSError):
            return any(") T " in stat.read_text() for stat in stats)

    def is_first_process(self, process, box):
        with suppress(OSError):
            return (process / "cmdline").read_bytes().endswith(f"\0{box.sandbox.id}\0".encode())

    def _first_pid(self, box):
        return json.loads((self.site.home / "local/sandboxes" / box.sandbox.id / "first.json").read_text())[
            "child-pid"
        ]

    def carry(self, script, *, fresh=False, timeout_ms=None, key=None, secrets=None, **options):
        spec = RunSpec(target="", command=("sh", "-c", script), timeout_ms=timeout_ms, grace_ms=500)
        sandbox = SandboxSpec(secret_names=tuple(secrets or ()), **options)
        return self.call(RunFromSnapshot(spec, sandbox, fresh, Launch(secrets=secrets or {}, key=key)))

    def carried(self, script, **options):
        return self.site.result(self.carry(script, **options))

    def status(self, box):
        return self.call(GetSandbox(box.sandbox.id))

    def listed(self):
        return self.call(ListSandboxes(self.host)).sandboxes

    def snapshots(self):
        return self.call(ListSnapshots())

    def audited(self, target):
        entries = reversed(self.call(ListAudit(target=target)))
        return [(entry.action, entry.outcome) for entry in entries]

    def present(self):
        """The ids of the sandboxes of which anything is on the host, seen without runwatch."""
        if self.lab:
            return self._containers() - self._leftovers
        return {folder.name for folder in self.site.home.glob("local/sandboxes/*")} | self.running()

    def stored_snapshots(self):
        """Likewise, one for each snapshot or piece of one."""
        if self.lab:
            return list(self._images() - self._leftovers)
        return list(self.site.home.glob("local/snapshots/*"))

    def _containers(self):
        if isinstance(self.lab, Cluster):
            return set(self.lab.kubectl("get", "pods", "-o", "jsonpath={..labels.runwatch/sandbox}").split())
        return {
            one["Labels"]["runwatch.sandbox"] for one in self._labelled("containers", "runwatch.sandbox")
        } - {""}

    def _images(self):
        if isinstance(self.lab, Cluster):
            return set()
        return {one["Id"] for one in self._labelled("images", "runwatch.record")}

    def _labelled(self, what, label):
        """Tests poll this, and the `docker` command would take a core for that."""
        with docker.APIClient(self.lab.docker_host) as engine:
            return getattr(engine, what)(all=True, filters={"label": label})

    def await_no_stray_snapshot(self):
        def agree():
            return len(self.snapshots()) == len(self.stored_snapshots())

        def swept():
            self.site.client.stop_supervisor()  # the next one sweeps at once, and then only once a minute
            with suppress(AssertionError):
                return until(agree, seconds=5)

        until(swept, "the host to have only the snapshots that are listed")

    def inspect(self, box):
        return json.loads(self.lab.docker("inspect", box.container))[0]

    def clear(self):
        while self._clients:
            self._clients.pop().close()
        self.configure()
        for sandbox in self.listed():
            with suppress(NotFound):
                self.call(RemoveSandbox(sandbox.id))
        for run in self.call(ListRuns()):
            self.call(WaitRun(run.id))
        for snapshot in self.snapshots():
            self.call(RemoveSnapshot(snapshot.id))
