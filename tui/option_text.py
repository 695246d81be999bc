"""Secrets' values come from the dashboard's own environment or the workspace's grants, and are never kept."""

from collections.abc import Iterable

from runwatch.core.client.credentials import is_remote, secrets_from_environment
from runwatch.core.model.errors import InvalidInput
from runwatch.tui.access import rights


def secrets_named(names: Iterable[str]) -> dict[str, str]:
    """Those that are granted and not set here are left for the supervisor to fill in."""
    names = list(names)
    values = {} if _only_granted() else secrets_from_environment(names)
    for name in names:
        if problem := _problem(name, values.get(name)):
            raise InvalidInput(problem, field="secrets")
    return values


def secrets_hint(otherwise: str) -> str:
    return " ".join(_granted()) or ("none are granted" if _only_granted() else otherwise)


def _only_granted() -> bool:
    """Under approval a value of one's own would go unseen, so the supervisor takes none."""
    return is_remote() or rights().needs_approval


def _granted() -> tuple[str, ...]:
    identity = rights().identity
    return identity.secret_names if identity else ()


def _problem(name: str, value: str | None) -> str | None:
    remedy = "ask the owner to grant it" if _only_granted() else "export it, then open the dashboard again"
    if "=" in name:
        return f"a secret is only a name; {remedy}"
    if value is None and name not in _granted():
        remedy += f", or use one of {', '.join(_granted())}" if _granted() else ""
        return f"the secret {name[:60]!r} is not {'granted' if _only_granted() else 'set'}; {remedy}"
    if any("\ud800" <= character <= "\udfff" for character in value or ""):
        return f"the value of {name[:60]!r} is not valid UTF-8; encode it, or send it on stdin"
    return None
