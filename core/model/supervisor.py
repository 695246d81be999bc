"""Requests about the supervisor and its settings."""

from datetime import datetime

from msgspec import Struct

from runwatch.core.model.request import Call
from runwatch.core.model.settings import Settings


class GetSettings(Call[Settings], frozen=True):
    pass


class SupervisorStatus(Struct, frozen=True):
    pid: int
    version: str
    started_at: datetime
    state_dir: str
    config_file: str
    unfinished_runs: int
    clients: int


class GetStatus(Call[SupervisorStatus], frozen=True):
    pass


class StopSupervisor(Call[None], frozen=True):
    """Runs go on, and the next supervisor recovers them."""

    repeatable = False
