"""A workspace on the stage, as the supervisor shows it to its people."""

from datetime import timedelta

from msgspec.structs import replace

from runwatch.core.access.caller import permissions_of
from runwatch.core.model.access import Approval, Identity, Role, Workspace
from runwatch.core.model.approvals import ApproveRun, DenyRun, GetPending, PendingApproval
from runwatch.core.model.runs import RunSpec, Status
from tests.tui.driving import eventually
from tests.tui.sandboxes.fakes import FakeSandboxes
from tests.tui.stage import NOW
from tests.tui.targets.fleet import host

SHOP = Workspace(
    name="shop",
    targets=("prod/shop-*",),
    sandbox_host="docker",
    images=("python:3.12", "node:22-slim"),
    cpus=2,
    memory_bytes=1 << 30,
    max_ttl_ms=4 * 3_600_000,
    previews=True,
)
GUARDED = replace(SHOP, approval=Approval.ALWAYS, allow=(("uptime",), ("df", "-h")))
NAMES = {Role.VIEWER: "support", Role.OPERATOR: "oncall", Role.ADMIN: "lead"}


def identity(role, workspace=SHOP):
    return Identity(
        principal=NAMES[role],
        role=role,
        workspace=workspace,
        permissions=tuple(permissions_of(role, workspace)),
        secret_names=("DB_PASSWORD",),
        expires_at=NOW + timedelta(days=30),
    )


class Team:
    def __init__(self, stage):
        self.stage, self.factory = stage, FakeSandboxes(stage)
        self._whole = {}
        stage.listings = [host("docker", kind="docker"), host("prod", "shop-web-1", "shop-db-1")]
        stage.answers |= {GetPending: lambda request: self._whole[request.run]}
        stage.answers |= {ApproveRun: self.decide, DenyRun: self.decide}

    def sign_in(self, role, workspace=SHOP):
        self.stage.identity = identity(role, workspace)
        self.stage.announce()

    def start(self, command, principal, ago=10):
        run = self.stage.start("prod/shop-web-1", command, principal=principal, ago=ago)
        self.stage.change(run, workspace="shop")
        return run

    def ask(self, command, principal="oncall", *, stdin=None, **options):
        spec = RunSpec(target="prod/shop-db-1", command=("sh", "-c", command), **options)
        waiting = {"status": Status.WAITING, "started_at": None, "user": spec.user, "workdir": spec.workdir}
        run = self.stage._start(spec, 90, principal, workspace="shop", **waiting)
        self._whole[run] = PendingApproval(
            run=self.stage.runs[run],
            target_id="4f0c9a17be52" * 5 + "03d1",
            env=spec.env,
            secret_names=spec.secret_names,
            stdin_bytes=None if stdin is None else len(stdin),
            stdin=stdin,
            expires_at=NOW + timedelta(seconds=3510),
        )
        self.stage.pending[run] = replace(self._whole[run], stdin=None)
        self.stage.announce()
        return run

    def decide(self, request):
        if isinstance(request, ApproveRun):
            self.stage.change(request.run, status=Status.RUNNING, started_at=NOW, approved_by="lead")
        else:
            reason = f"it was denied by lead ({request.reason})"
            self.stage.change(request.run, status=Status.DENIED, finished_at=NOW, reason=reason)
        del self.stage.pending[request.run]
        self.stage.announce()
        return self.stage.runs[request.run]


async def targets_listed(pilot):
    """A small terminal has no tree in which to see them."""
    await eventually(pilot, lambda: pilot.app.screen._targets.targets, "the targets")
