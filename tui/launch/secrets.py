"""Secrets' values come from the dashboard's own environment, and are never kept."""

import os
from collections.abc import Iterable

from runwatch.cli.environment import gather_secrets
from runwatch.core.model.errors import InvalidInput


def secrets_named(names: Iterable[str]) -> dict[str, str]:
    for name in (names := list(names)):
        if "=" in name:
            raise InvalidInput("a secret is only a name; export it, then open the dashboard", field="secrets")
        if name not in os.environ:
            message = f"the secret {name[:60]!r} is not set; export it, then open the dashboard again"
            raise InvalidInput(message, field="secrets")
    return gather_secrets(names)
