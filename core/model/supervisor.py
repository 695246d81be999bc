"""Requests about the supervisor and its settings."""

from datetime import datetime

from msgspec import Struct

from runwatch.core.model.request import Call
from runwatch.core.model.settings import Settings


class GetSettings(Call[Settings], frozen=True):
    """Get the settings that are in force."""


class SupervisorStatus(Struct, frozen=True):
    """The running supervisor, and how busy it is."""

    pid: int
    version: str
    started_at: datetime
    state_dir: str
    config_file: str
    unfinished_runs: int
    clients: int


class GetStatus(Call[SupervisorStatus], frozen=True):
    """Get the supervisor's status."""


class StopSupervisor(Call[None], frozen=True):
    """Stop the supervisor. Runs go on, and the next supervisor recovers them."""

    repeatable = False
