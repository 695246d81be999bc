"""The `runwatch` command itself, and the list of its subcommands."""

import click

import runwatch
from runwatch.cli import console
from runwatch.cli.base import Group

# Under each heading of `--help`: its commands, each as MODULE:NAME in `cli.commands`.
SECTIONS = {
    "Run commands": {
        "exec": "exec:command",
        "rerun": "rerun:command",
        "shell": "targets:shell_command",
        "cp": "cp:command",
    },
    "Follow runs": {
        "runs": "runs:runs_command",
        "show": "runs:show_command",
        "logs": "runs:logs_command",
        "watch": "dashboard:watch_command",
        "wait": "runs:wait_command",
        "cancel": "runs:cancel_command",
    },
    "Targets and hosts": {
        "ps": "targets:ps_command",
        "tail": "targets:tail_command",
        "expose": "targets:expose_command",
        "sandbox": "sandbox:command",
        "host": "hosts:host_group",
    },
    "Approvals and audit": {
        "approvals": "approvals:approvals_command",
        "approve": "approvals:approve_command",
        "deny": "approvals:deny_command",
        "audit": "audit:audit_group",
    },
    "Access": {
        "whoami": "workspaces:whoami_command",
        "workspace": "workspaces:workspace_group",
        "token": "credentials:token_group",
        "ssh-key": "credentials:ssh_key_group",
        "ssh-entry": "ssh_entry:command",
    },
    "Agents and programs": {
        "mcp": "servers:mcp_command",
        "serve": "servers:serve_command",
    },
    "Setup and upkeep": {
        "doctor": "doctor:command",
        "demo": "dashboard:demo_command",
        "completion": "completion:command",
        "prune": "cleanup:prune_command",
        "forget": "cleanup:forget_command",
        "supervisor": "supervisor:supervisor_group",
    },
}


def _print_version(ctx: click.Context, param: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        console.print_line(f"runwatch {runwatch.__version__}")
        ctx.exit()


@click.group(
    "runwatch",
    cls=Group,
    lazy_commands={name: place for commands in SECTIONS.values() for name, place in commands.items()},
    sections=SECTIONS,
    invoke_without_command=True,
    context_settings={"max_content_width": 100},
    examples=["runwatch", "runwatch exec local/scratch -- echo hello", "runwatch exec --help"],
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
@click.pass_context
def root(ctx: click.Context) -> None:
    """Run commands in containers, and keep their output and how they ended.

    With no command, opens the dashboard; without a terminal, prints targets and recent runs.
    """
    if ctx.invoked_subcommand is None:
        from runwatch.cli.commands.dashboard import show_overview

        show_overview()
