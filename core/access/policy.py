"""Decides whether a request may be made, and whether a command needs approval.

A request that has no rule is for the owner alone. What an allowed request can see is then narrowed by
scope.py and by `Caller.sees`.
"""

from typing import NamedTuple

from runwatch.core.access.caller import BY_ROLE, Caller, why_withheld
from runwatch.core.model import (
    access,
    approvals,
    audit,
    batches,
    files,
    hosts,
    logs,
    previews,
    runs,
    sandboxes,
    settings,
    supervisor,
)
from runwatch.core.model.access import Approval, Permission, Workspace, matches
from runwatch.core.model.errors import NotAllowed
from runwatch.core.model.request import Request
from runwatch.core.model.runs import RunSpec

READ, RUN, SANDBOXES, MANAGE = Permission.READ, Permission.RUN, Permission.SANDBOXES, Permission.MANAGE


class Rule(NamedTuple):
    """The permission that a kind of request needs."""

    action: str  # its name in the audit trail
    needs: Permission
    in_targets: bool = False  # it stays open on the workspace's targets, and so must end if those change


RULES: dict[type[Request], Rule] = {
    access.GetIdentity: Rule("identity.read", READ),
    access.WatchIdentity: Rule("identity.read", READ, in_targets=True),
    access.ReportRefusal: Rule("command", READ),
    supervisor.GetSettings: Rule("settings.read", READ),
    hosts.ListHosts: Rule("host.list", READ),
    hosts.ListTargets: Rule("target.list", READ),
    hosts.WatchTargets: Rule("target.list", READ, in_targets=True),
    hosts.WatchUsage: Rule("target.list", READ, in_targets=True),
    batches.MatchTargets: Rule("target.list", READ),
    hosts.TailTarget: Rule("target.tail", READ, in_targets=True),
    hosts.SpoolTarget: Rule("target.tail", READ, in_targets=True),
    runs.ListRuns: Rule("run.list", READ),
    runs.WatchRuns: Rule("run.list", READ),
    runs.GetRun: Rule("run.read", READ),
    runs.WaitRun: Rule("run.read", READ),
    runs.FollowRun: Rule("log.read", READ),
    batches.FollowBatch: Rule("log.read", READ),
    batches.SummarizeBatch: Rule("log.read", READ),
    logs.ReadLines: Rule("log.read", READ),
    logs.SearchLog: Rule("log.search", READ),
    logs.ReadMatches: Rule("log.search", READ),
    logs.FindMatch: Rule("log.search", READ),
    logs.MarkMatches: Rule("log.search", READ),
    sandboxes.ListSandboxes: Rule("sandbox.list", READ),
    sandboxes.WatchSandboxes: Rule("sandbox.list", READ, in_targets=True),
    sandboxes.GetSandbox: Rule("sandbox.read", READ),
    sandboxes.ListSnapshots: Rule("snapshot.list", READ),
    previews.ListPreviews: Rule("preview.list", READ),
    previews.WatchPreviews: Rule("preview.list", READ),
    runs.GetSpec: Rule("run.read", RUN),
    runs.StartRun: Rule("run.start", RUN),
    batches.StartBatch: Rule("run.start", RUN),
    batches.RerunFailed: Rule("run.start", RUN),
    runs.WriteInput: Rule("run.input", RUN),
    runs.CancelRun: Rule("run.cancel", RUN),
    batches.CancelBatch: Rule("run.cancel", RUN),
    sandboxes.CreateSandbox: Rule("sandbox.create", SANDBOXES),
    sandboxes.RunFromSnapshot: Rule("run.start", SANDBOXES),
    sandboxes.ExtendSandbox: Rule("sandbox.extend", SANDBOXES),
    sandboxes.RemoveSandbox: Rule("sandbox.remove", SANDBOXES),
    sandboxes.TakeSnapshot: Rule("snapshot.take", SANDBOXES),
    sandboxes.RemoveSnapshot: Rule("snapshot.remove", SANDBOXES),
    hosts.OpenShell: Rule("shell.open", Permission.SHELL, in_targets=True),
    hosts.WriteShell: Rule("shell.input", Permission.SHELL),
    files.ListFolder: Rule("file.list", Permission.COPY),
    files.Download: Rule("file.download", Permission.COPY, in_targets=True),
    files.Upload: Rule("file.upload", Permission.COPY, in_targets=True),
    files.WriteUpload: Rule("file.upload", Permission.COPY),
    previews.OpenPreview: Rule("preview.open", Permission.PREVIEW),
    previews.ClosePreview: Rule("preview.close", Permission.PREVIEW),
    approvals.ListPending: Rule("approval.list", Permission.APPROVE),
    approvals.WatchPending: Rule("approval.list", Permission.APPROVE),
    approvals.GetPending: Rule("approval.read", Permission.APPROVE),
    approvals.ApproveRun: Rule("run.approve", Permission.APPROVE),
    approvals.DenyRun: Rule("run.deny", Permission.APPROVE),
    audit.ListAudit: Rule("audit.read", Permission.AUDIT),
    audit.ExportAudit: Rule("audit.export", Permission.AUDIT),
    audit.GetAuditHead: Rule("audit.head", MANAGE),
    audit.VerifyAudit: Rule("audit.verify", MANAGE),
    hosts.CheckHosts: Rule("host.check", MANAGE),
    hosts.AddHost: Rule("host.add", MANAGE),
    hosts.EditHost: Rule("host.edit", MANAGE),
    hosts.BeginLogin: Rule("host.login", MANAGE),
    hosts.LogOut: Rule("host.logout", MANAGE),
    hosts.RemoveHost: Rule("host.remove", MANAGE),
    access.ListWorkspaces: Rule("workspace.list", MANAGE),
    access.AddWorkspace: Rule("workspace.add", MANAGE),
    access.EditWorkspace: Rule("workspace.edit", MANAGE),
    access.RemoveWorkspace: Rule("workspace.remove", MANAGE),
    access.ListCredentials: Rule("credential.list", MANAGE),
    access.CreateToken: Rule("token.create", MANAGE),
    access.AddSshKey: Rule("ssh_key.add", MANAGE),
    access.RevokeCredential: Rule("credential.revoke", MANAGE),
    settings.ListSaved: Rule("command.list", MANAGE),
    settings.SaveCommand: Rule("command.save", MANAGE),
    settings.RemoveSaved: Rule("command.remove", MANAGE),
    logs.SaveLog: Rule("log.save", MANAGE),
    runs.Prune: Rule("log.prune", MANAGE),
    runs.Forget: Rule("run.forget", MANAGE),
    runs.GetDiskUsage: Rule("log.usage", MANAGE),
    supervisor.GetStatus: Rule("supervisor.status", MANAGE),
    supervisor.StopSupervisor: Rule("supervisor.stop", MANAGE),
}


def rule_for(request: Request) -> Rule:
    """Return the rule for a request. One that is not in the table needs the owner."""
    return RULES.get(type(request)) or Rule(type(request).__name__, MANAGE)


def authorize(caller: Caller, request: Request) -> None:
    """Raise NotAllowed unless the caller may make this kind of request.

    Only the caller and the request's type count, so a refusal contacts no host and gives nothing away.
    """
    action, needs, _ = rule_for(request)
    if needs in caller.permissions:
        return
    workspace = caller.membership.resolved.workspace if caller.membership else None
    if workspace and needs in BY_ROLE[caller.role]:
        raise NotAllowed(f"the workspace '{workspace.name}' {why_withheld(needs, workspace)}")
    least = next((f"an {role}" for role, has in BY_ROLE.items() if needs in has), "the owner")
    article = "a" if caller.role == "viewer" else "an"
    raise NotAllowed(
        f"{action} takes {least}, and {caller.principal} is {article} {caller.role}; ask {least}"
    )


def needs_approval(workspace: Workspace, spec: RunSpec) -> bool:
    """Return whether a workspace's run must wait for an admin.

    `spec` includes its sandbox's variables and secrets. Any option that is not listed here as harmless calls
    for approval, so a new one is safe by default.
    """
    if workspace.approval is Approval.NEVER:
        return False
    harmless = (
        "target",
        "command",
        "service",
        "timeout_ms",
        "idle_timeout_ms",
        "grace_ms",
        "max_bytes",
        "tty",
        "keep_path",
    )
    plain = RunSpec(**{name: getattr(spec, name) for name in harmless})
    return spec != plain or not any(matches(rule, spec.command) for rule in workspace.allow)
