"""The environments of the owner's recent commands, in which SSH can sign in. They are kept in memory only."""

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
        self._latest = Environment(dict(os.environ))
        self._latest_with_agent: Environment | None = None

    def offer(self, environment: Environment) -> None:
        self._latest = environment
        if environment.variables.get(AGENT):
            self._latest_with_agent = environment

    def to_try(self, proven: Environment | None) -> list[Environment]:
        """Return those worth a try, after the one that worked last. So cron's takes nothing away."""
        found = [one for one in (proven, self._latest, self._latest_with_agent) if one]
        return [one for place, one in enumerate(found) if one not in found[:place]]
