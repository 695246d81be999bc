"""What `runwatch` does with no command."""

from runwatch.cli import console
from runwatch.cli.connection import connect
from runwatch.cli.views.runs import first_command, print_runs
from runwatch.cli.views.targets import print_targets
from runwatch.core.model.hosts import ListTargets
from runwatch.core.model.runs import ListRuns

RECENT_RUNS = 10


def show_overview() -> None:
    if console.can_draw():
        from runwatch.tui.app import run_dashboard

        run_dashboard()
        return
    with connect() as client:
        print_targets(client.stream(ListTargets()))
        console.print_line()
        if runs := client.call(ListRuns(limit=RECENT_RUNS)):
            print_runs(runs)
        else:
            console.print_line(f"No runs yet. Try: {first_command()}")
