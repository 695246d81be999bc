"""`runwatch` itself."""

import click

import runwatch
from runwatch.cli.base import Group

COMMANDS = {
    "exec": "exec:command",
    "ps": "targets:ps_command",
    "runs": "runs:runs_command",
    "show": "runs:show_command",
    "logs": "runs:logs_command",
    "wait": "runs:wait_command",
    "cancel": "runs:cancel_command",
    "rerun": "rerun:command",
    "watch": "dashboard:watch_command",
    "tail": "targets:tail_command",
    "shell": "targets:shell_command",
    "cp": "cp:command",
    "expose": "targets:expose_command",
    "sandbox": "sandbox:command",
    "approvals": "approvals:approvals_command",
    "approve": "approvals:approve_command",
    "deny": "approvals:deny_command",
    "audit": "audit:audit_group",
    "whoami": "workspaces:whoami_command",
    "host": "hosts:host_group",
    "workspace": "workspaces:workspace_group",
    "token": "credentials:token_group",
    "ssh-key": "credentials:ssh_key_group",
    "ssh-entry": "ssh_entry:command",
    "mcp": "servers:mcp_command",
    "serve": "servers:serve_command",
    "prune": "cleanup:prune_command",
    "forget": "cleanup:forget_command",
    "doctor": "doctor:command",
    "supervisor": "supervisor:supervisor_group",
    "demo": "dashboard:demo_command",
    "completion": "completion:command",
}


@click.group(
    "runwatch",
    cls=Group,
    on_demand=COMMANDS,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    examples=["runwatch", "runwatch exec local/scratch -- echo hello", "runwatch exec --help"],
)
@click.version_option(runwatch.__version__, message="runwatch %(version)s")
@click.pass_context
def root(ctx: click.Context) -> None:
    """Run commands in containers, and keep their output and how they ended.

    With no command, opens the dashboard; without a terminal, prints targets and recent runs.
    """
    if ctx.invoked_subcommand is None:
        from runwatch.cli.commands.dashboard import show_overview

        show_overview()
