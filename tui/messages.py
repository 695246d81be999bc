"""The messages by which the dashboard's areas talk. The main screen handles them."""

from textual.message import Message


class LaunchIn(Message):
    """Open the launch form on these targets (HOST/NAME). Several make a batch."""

    def __init__(self, targets: list[str]) -> None:
        super().__init__()
        self.targets = targets


class BrowseFiles(Message):
    """Open the file browser on this target."""

    def __init__(self, target: str) -> None:
        super().__init__()
        self.target = target


class Expose(Message):
    """Ask which port of this target to expose, and show its preview."""

    def __init__(self, target: str) -> None:
        super().__init__()
        self.target = target


class ShowRun(Message):
    """Go to this run in the Runs tab."""

    def __init__(self, run_id: str) -> None:
        super().__init__()
        self.run_id = run_id
