"""What config.toml can say. Sizes are in bytes and durations in milliseconds, however they were written."""

from typing import Annotated

from msgspec import Meta, Struct

Size = Annotated[int, Meta(gt=0, extra={"unit": "size"})]
Duration = Annotated[int, Meta(gt=0, extra={"unit": "duration"})]
Count = Annotated[int, Meta(gt=0)]


class Limits(Struct, frozen=True):
    log_size: Size = 1 << 30
    journal_size: Size = 256 << 20  # a stream
    runs_per_host: Count = 256
    queued_per_host: Count = 10_000


class Retention(Struct, frozen=True):
    max_age: Duration | None = None
    max_size: Size | None = None


class SupervisorSettings(Struct, frozen=True):
    idle_exit: Duration = 600_000


class DashboardSettings(Struct, frozen=True):
    theme: str = "dark"
    keys: dict[str, str] = {}  # an action's id, and its keys with commas between


class Settings(Struct, frozen=True):
    limits: Limits = Limits()
    retention: Retention = Retention()
    supervisor: SupervisorSettings = SupervisorSettings()
    dashboard: DashboardSettings = DashboardSettings()
