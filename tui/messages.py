"""The messages by which the dashboard's areas talk. The main screen handles them."""

from textual.message import Message


class LaunchIn(Message):
    """Open the launch form on these targets (HOST/NAME). Several make a batch."""

    def __init__(self, targets: list[str]) -> None:
        super().__init__()
        self.targets = targets


class AboutTarget(Message):
    def __init__(self, target: str) -> None:
        super().__init__()
        self.target = target


class BrowseFiles(AboutTarget):
    """Open the file browser on this target."""


class Expose(AboutTarget):
    """Ask which port of this target to expose, and show its preview."""


class OpenShell(AboutTarget):
    """Lend the terminal to a shell in this target."""


class OpenOutput(AboutTarget):
    """Show this container's own output."""


class ShowRun(Message):
    """Go to this run in the Runs tab."""

    def __init__(self, run_id: str) -> None:
        super().__init__()
        self.run_id = run_id
