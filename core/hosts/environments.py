"""The environments of the owner's recent commands, for `ssh` and for a cluster. They are never stored."""

import os
from typing import NamedTuple

AGENT = "SSH_AUTH_SOCK"


class Environment(NamedTuple):
    """A command's variables, all of them, and its folder."""

    variables: dict[str, str]
    folder: str = "/"

    def usable_folder(self) -> str:
        return self.folder if os.path.isdir(self.folder) else "/"  # noqa: PTH112


class Environments:
    def __init__(self) -> None:
        self.latest = Environment(dict(os.environ))
        self._latest_with_agent: Environment | None = None

    def offer(self, environment: Environment) -> None:
        self.latest = environment
        if environment.variables.get(AGENT):
            self._latest_with_agent = environment

    def to_try(self, proven: Environment | None) -> list[Environment]:
        """Return those worth a try, after the one that worked last. So cron's takes nothing away."""
        found = [one for one in (proven, self.latest, self._latest_with_agent) if one]
        return [one for place, one in enumerate(found) if one not in found[:place]]
