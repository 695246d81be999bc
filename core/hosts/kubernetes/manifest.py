"""A sandbox, as the pod that a cluster is asked for. It has no variable or secret of the user's."""

import math
from enum import Enum, auto

import msgspec

from runwatch.core.hosts.kubernetes import pods
from runwatch.core.hosts.kubernetes.names import pod_name
from runwatch.core.hosts.sandboxes import CAPABILITIES, ENVIRONMENT, PRIVATE_FOLDER, keeper
from runwatch.core.model.sandboxes import WORKDIR, Sandbox

CONTAINER = "sandbox"
LATE_SECONDS = 15  # the supervisor and then the keeper act first
ORDINARY_USER = 1000


class User(Enum):
    """Whom a sandbox runs as, which a namespace's policy decides."""

    IMAGES = auto()  # often root
    ORDINARY = auto()
    ASSIGNED = auto()  # by OpenShift, which refuses any that is not in the namespace's own range


def manifest(sandbox: Sandbox, user: User) -> dict[str, object]:
    restricted = user is not User.IMAGES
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
        "command": [word.replace("$", "$$") for word in keeper(sandbox)],  # a node expands $(NAME) and $$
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
            **(ordinary if user is User.ORDINARY else {}),
        },
    }
    longest = math.ceil((sandbox.max_expires_at - sandbox.created_at).total_seconds())
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(sandbox.target_name),
            "labels": {pods.SANDBOX: sandbox.id, "app.kubernetes.io/managed-by": "runwatch"},
            "annotations": {
                pods.NAME: sandbox.target_name,
                pods.RECORD: msgspec.json.encode(sandbox).decode(),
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
