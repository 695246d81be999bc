"""Sandboxes as pods."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from enum import Enum, auto

import msgspec

from runwatch.core.hosts.kubernetes.api import Api, Refused
from runwatch.core.hosts.kubernetes.pods import (
    NAME_ANNOTATION,
    RECORD_ANNOTATION,
    SANDBOX_LABEL,
    Pod,
    PodContainer,
    PodWatcher,
    pod_name,
)
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.sandboxes import (
    CAPABILITIES,
    ENVIRONMENT,
    PRIVATE_FOLDER,
    SandboxProvider,
    keeper_command,
    name_in_use,
)
from runwatch.core.model.errors import HostFailed, InvalidInput, NotFound, TooMany, Unsupported
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import WORKDIR, PullProgress, Sandbox

CONTAINER = "sandbox"
LATE_SECONDS = 15  # the pod's own deadline is this late, so the supervisor and the keeper act first
ORDINARY_USER = 1000

PENDING_SECONDS = 600  # time enough for a cluster to add a node
GONE_SECONDS = 30
RESTART_SECONDS = 60
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 1
QUIET_SECONDS = 5  # an ordinary start needs no explaining
NO_SUCH_IMAGE = re.compile(r"not found|denied|unauthorized|manifest unknown|no match for platform", re.I)
OPENSHIFT_POLICY = "security context constraint"
OTHER_POLICY = re.compile(r"violates PodSecurity|ValidatingAdmissionPolicy|admission webhook")
NOT_USABLE = re.compile(r'provider "[^"]*": Forbidden: not usable by user or serviceaccount,? ?')
IMAGE_FAULTS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class RunAs(Enum):
    """Which user a sandbox runs as. The namespace's policy decides."""

    IMAGE_USER = auto()  # often root
    ORDINARY = auto()
    ASSIGNED = auto()  # by OpenShift, which refuses any that is not in the namespace's own range


class PodSandboxes(SandboxProvider):
    """The sandboxes of one namespace."""

    def __init__(self, api: Api, pods: PodWatcher) -> None:
        self._api, self._pods = api, pods

    async def prepare(
        self, sandbox: Sandbox, caller_env: CallerEnvironment, on_pull: Callable[[PullProgress], None]
    ) -> str | None:
        return None  # the node pulls, and which node is not known yet

    async def create(self, sandbox: Sandbox) -> str:
        """Create the pod, asking for fewer privileges each time that a policy refuses it.

        Few users may read a namespace's policies beforehand.
        """
        user = RunAs.IMAGE_USER
        while True:
            try:
                pod = await self._make(sandbox, user)
            except Refused as refused:
                if OPENSHIFT_POLICY in refused.server_message and user is not RunAs.ASSIGNED:
                    user = RunAs.ASSIGNED
                elif OTHER_POLICY.search(refused.server_message) and user is RunAs.IMAGE_USER:
                    user = RunAs.ORDINARY
                else:
                    raise self._policy_error(refused) from None
            else:
                return str(PodContainer(pod.metadata.uid, pod.metadata.name, CONTAINER))

    async def await_start(self, sandbox: Sandbox, target_id: str, on_wait: Callable[[str], None]) -> None:
        pod_container, began, pause = PodContainer(*target_id.split(":")), time.monotonic(), FIRST_PAUSE
        while (pod := await self._pods.by_id(pod_container)) and not pod.end_reason():
            status = pod.container(CONTAINER)
            if status.state.running or status.state.terminated or status.last.terminated:
                return  # its first command will tell if it has stopped, and why
            waited = time.monotonic() - began
            if not (why := self._why_pending(sandbox, pod)) and waited > QUIET_SECONDS:
                why = f"its node is pulling {sandbox.image}, or starting it"
                why = why if pod.condition("PodScheduled", "True") else "it waits for the scheduler"
            if why:
                on_wait(why)
            if waited > PENDING_SECONDS:
                raise HostFailed(f"the pod was still pending after {PENDING_SECONDS // 60} minutes: {why}")
            await asyncio.sleep(pause)
            pause = min(pause * 1.1, LONGEST_PAUSE)
        if not pod or not pod.container(CONTAINER).state.terminated:  # else its first command will tell why
            raise HostFailed(f"{self._pods.end_reason(pod_container.uid)} before it started; try again")

    async def start(self, sandbox: Sandbox, target_id: str) -> None:
        """Wait until the pod's node has restarted the container, which it does by itself."""
        pod_container, deadline = PodContainer(*target_id.split(":")), time.monotonic() + RESTART_SECONDS
        while (pod := await self._pods.by_id(pod_container)) and not pod.end_reason():
            if pod.container(CONTAINER).state.running:
                return
            if time.monotonic() > deadline:
                raise HostFailed(
                    f"its node has not restarted it yet ({pod.status_text(CONTAINER)}); try again"
                )
            await asyncio.sleep(LONGEST_PAUSE / 2)
        raise HostFailed(f"{self._pods.end_reason(pod_container.uid)}; create another sandbox")

    async def read_record(self, target_id: str) -> Sandbox | None:
        pod_container = PodContainer.parse(target_id)
        if not pod_container or not (pod := await self._pods.by_id(pod_container)) or not pod.sandbox:
            return None
        try:
            return msgspec.json.decode(pod.metadata.annotations.record, type=Sandbox)
        except msgspec.DecodeError:
            return None

    async def remove(self, sandbox: Sandbox, *, unused: bool = False) -> None:
        """Delete the pod, and wait until its node has confirmed that its processes are gone."""
        name, deadline = pod_name(sandbox.target_name), time.monotonic() + GONE_SECONDS
        while (pod := await self._pods.by_name(name)) and pod.sandbox == sandbox.id:
            if not pod.metadata.deletion_timestamp:
                await self._delete(pod)
            elif time.monotonic() > deadline:
                raise HostFailed("the pod's node has not confirmed its removal; check that the node is up")
            await asyncio.sleep(FIRST_PAUSE)

    async def take_snapshot(self, target_id: str, snapshot_id: str) -> int:
        raise Unsupported(f"'{self._api.host}' can't take snapshots; use another host")

    async def remove_snapshot(self, snapshot_id: str) -> bool:
        return False

    async def _make(self, sandbox: Sandbox, user: RunAs) -> Pod:
        """Create the pod, or return the one that an earlier attempt created."""
        api = self._api
        try:
            return await api.request("POST", api.pods, Pod, body=_pod_manifest(sandbox, user))
        except Refused as refused:
            # The name acts as a lock. A quota is checked first, so any refusal may hide an earlier success.
            existing = await self._pods.by_name(pod_name(sandbox.target_name))
            if existing and existing.sandbox == sandbox.id:
                return existing
            if refused.status == 409:
                raise name_in_use(sandbox) from None
            if "exceeded quota" in refused.server_message:
                raise TooMany(f"{refused.message}; remove a sandbox, or ask for less") from None
            if "must specify" in refused.server_message:
                raise InvalidInput(f"{refused.message}; give --cpus and --memory", field="cpus") from None
            raise

    def _policy_error(self, refused: Refused) -> HostFailed:
        """Return a refusal without OpenShift's list of unusable constraints, which would hide the cause."""
        if OPENSHIFT_POLICY not in refused.server_message:
            return refused
        why = one_line(NOT_USABLE.sub("", refused.server_message))
        return HostFailed(
            f"the cluster of '{self._api.host}' refused: {why};"
            " ask its admin for the use of the constraint restricted-v2"
        )

    async def _delete(self, pod: Pod) -> None:
        """Delete this very pod, and no later one of its name."""
        body = {"preconditions": {"uid": pod.metadata.uid}}
        try:
            await self._api.request("DELETE", f"{self._api.pods}/{pod.metadata.name}", msgspec.Raw, body=body)
        except Refused as refused:
            if refused.status not in (404, 409):
                raise

    def _why_pending(self, sandbox: Sandbox, pod: Pod) -> str | None:
        """Return why a pod has not started, if it says. Raises NotFound if its image can't be pulled."""
        if unscheduled := pod.condition("PodScheduled", "False"):
            cause, _, _what_it_tried = (unscheduled.message or unscheduled.reason).partition(". ")
            return f"it can't be scheduled: {one_line(cause)}"
        if not (waiting := pod.container(CONTAINER).state.waiting) or not waiting.message:
            return None
        message = one_line(waiting.message)
        if waiting.reason in IMAGE_FAULTS or (
            waiting.reason == "ErrImagePull" and NO_SUCH_IMAGE.search(message)
        ):
            raise NotFound(
                f"the cluster can't pull '{sandbox.image}' ({message}); check its name, and the pull secrets"
                " of the namespace's default service account",
                field="image",
            )
        what = "its image can't be pulled" if waiting.reason == "ErrImagePull" else "it can't be started"
        return f"{what}: {message}"


def _pod_manifest(sandbox: Sandbox, user: RunAs) -> dict[str, object]:
    """Return the pod to create for a sandbox. It has none of the user's variables or secrets."""
    restricted = user is not RunAs.IMAGE_USER
    limits = {
        "cpu": f"{round(sandbox.cpus * 1000)}m" if sandbox.cpus else None,
        "memory": sandbox.memory_bytes,
    }
    ordinary = {"runAsNonRoot": True, "runAsUser": ORDINARY_USER, "runAsGroup": ORDINARY_USER}
    environment = ENVIRONMENT | ({"HOME": WORKDIR} if restricted else {})
    container = {
        "name": CONTAINER,
        "image": sandbox.image,
        "imagePullPolicy": "IfNotPresent",
        "command": [
            word.replace("$", "$$") for word in keeper_command(sandbox)
        ],  # a node expands $(NAME) and $$
        "workingDir": WORKDIR,
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "resources": {"limits": {name: str(value) for name, value in limits.items() if value}},
        "volumeMounts": [
            {"name": "work", "mountPath": WORKDIR},
            {"name": "private", "mountPath": PRIVATE_FOLDER},
        ],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"], "add": () if restricted else CAPABILITIES},
            "seccompProfile": {"type": "RuntimeDefault"},
            **(ordinary if user is RunAs.ORDINARY else {}),
        },
    }
    longest = math.ceil((sandbox.max_expires_at - sandbox.created_at).total_seconds())
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(sandbox.target_name),
            "labels": {SANDBOX_LABEL: sandbox.id, "app.kubernetes.io/managed-by": "runwatch"},
            "annotations": {
                NAME_ANNOTATION: sandbox.target_name,
                RECORD_ANNOTATION: msgspec.json.encode(sandbox).decode(),
            },
        },
        "spec": {
            "containers": [container],
            "volumes": [{"name": name, "emptyDir": {}} for name in ("work", "private")],
            "restartPolicy": "OnFailure",  # it keeps its volumes; at its deadline it ends with success
            "activeDeadlineSeconds": longest + LATE_SECONDS,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
        },
    }
