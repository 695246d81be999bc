"""Which of the permissions that runwatch needs are missing."""

import asyncio

from msgspec import Struct

from runwatch.core.hosts.kubernetes.api import Api
from runwatch.core.hosts.kubernetes.refusals import Refused

# A WebSocket opens with GET, and newer clusters ask for `create` as well.
NEEDS = {
    ("pods", "get"): "anything but listing",
    ("pods", "watch"): "the dashboard",
    ("pods/exec", "get"): "runs",
    ("pods/exec", "create"): "runs",
    ("pods/log", "get"): "`tail`",
    ("pods", "create"): "sandboxes",
    ("pods", "delete"): "sandboxes",
    ("pods/portforward", "get"): "previews of pods with no runner",
    ("pods/portforward", "create"): "previews of pods with no runner",
}


class _Verdict(Struct):
    allowed: bool = False


class _Review(Struct):
    status: _Verdict


async def missing_permissions(api: Api) -> tuple[str, ...]:
    """As warnings."""
    lacking: dict[tuple[str, str], list[str]] = {}
    answers = await asyncio.gather(*(_allowed(api, *need) for need in NEEDS))
    for ((resource, verb), purpose), allowed in zip(NEEDS.items(), answers, strict=True):
        if not allowed:
            lacking.setdefault((resource, purpose), []).append(verb)
    return tuple(
        f"the permission to {' and '.join(verbs)} {resource} is missing, which is needed for {purpose};"
        " ask the cluster's admin to add it to your Role"
        for (resource, purpose), verbs in lacking.items()
    )


async def _allowed(api: Api, path: str, verb: str) -> bool:
    resource, _, part = path.partition("/")
    asked = {"namespace": api.namespace, "verb": verb, "resource": resource, "subresource": part}
    try:
        review = await api.request(
            "POST",
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            _Review,
            body={"spec": {"resourceAttributes": asked}},
        )
    except Refused:  # it may not even ask, so only trying will tell
        return True
    return review.status.allowed
