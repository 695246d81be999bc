"""Asks a cluster what tells a namespace from every other."""

from contextlib import suppress

from msgspec import Struct

from runwatch.core.hosts.base import EngineIdentity
from runwatch.core.hosts.kubernetes.api import Api
from runwatch.core.hosts.kubernetes.refusals import Refused

SAMPLED_PODS = 20


class _Metadata(Struct):
    uid: str


class _Object(Struct):
    metadata: _Metadata


class _Pods(Struct):
    items: list[_Object] = []


async def identify_namespace(api: Api) -> EngineIdentity:
    """Few may read a namespace's own uid, so its server's address and its first pods stand in for that."""
    pods = await api.request("GET", api.pods, _Pods, [("limit", SAMPLED_PODS)])
    address = f"{(await api.sign_in.credentials()).server.rstrip('/')} {api.namespace}"
    namespace = None
    with suppress(Refused):
        namespace = await api.get(f"/api/v1/namespaces/{api.namespace}", _Object)
    hints = frozenset([address, *(pod.metadata.uid for pod in pods.items)])
    return EngineIdentity(namespace.metadata.uid if namespace else None, hints)
