"""Reads the audit trail's filter: `FIELD:VALUE` words, and free text."""

from datetime import datetime, timedelta

from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.units import parse_duration
from runwatch.tui import clock

FIELDS = ("principal", "action", "outcome", "target", "since", "until", "run", "workspace", "via")
PAGE = 200


def parse_query(text: str) -> ListAudit:
    fields: dict[str, str] = {}
    words = []
    rest = text.split()
    while rest:
        word = rest.pop(0)
        name, colon, value = word.partition(":")
        if not colon or (name := name.lower()) not in FIELDS:
            words.append(word)
        elif name in fields:
            raise InvalidInput(f"{name}: is there twice; keep one")
        elif value or (rest and rest[0].partition(":")[0].lower() not in FIELDS):
            fields[name] = value or rest.pop(0)  # as in `since: 2h`
    outcome = fields.get("outcome")
    return ListAudit(
        principal=fields.get("principal"),
        action=fields.get("action"),
        outcome=outcome and outcome.lower().replace("-", "_"),
        target=fields.get("target"),
        run=fields.get("run"),
        workspace=fields.get("workspace"),
        via=fields.get("via"),
        since=_time("since", fields["since"]) if "since" in fields else None,
        until=_time("until", fields["until"]) if "until" in fields else None,
        text=" ".join(words) or None,
        limit=PAGE,
    )


def _time(name: str, text: str) -> datetime:
    try:
        if "-" in text:
            return datetime.fromisoformat(text).astimezone()
        return clock.now() - timedelta(milliseconds=parse_duration(text))
    except (InvalidInput, ValueError, OverflowError):
        raise InvalidInput(f"{name}:{text[:40]} is no time; write {name}:2h or {name}:2026-03-12") from None
