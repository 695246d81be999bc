"""A sandbox, as the container that an engine is asked for. It has no variable or secret of the user's."""

from collections.abc import Iterable

from runwatch.core.hosts.docker import labels
from runwatch.core.hosts.sandboxes import CAPABILITIES, ENVIRONMENT, PRIVATE_FOLDER, keeper
from runwatch.core.model.sandboxes import WORKDIR, Sandbox, Volume


def blueprint(
    sandbox: Sandbox, image_id: str, firewall: str | None, blanked: Iterable[str]
) -> dict[str, object]:
    """Return the request. `blanked` names variables of the image or the engine that it must not have."""
    program, *arguments = keeper(sandbox)
    network = f"container:{firewall}" if firewall else sandbox.network_name or "default"
    return {
        "Image": image_id,
        "Entrypoint": [program],
        "Cmd": arguments,
        "WorkingDir": WORKDIR,
        "Env": [f"{name}={value}" for name, value in (ENVIRONMENT | dict.fromkeys(blanked, "")).items()],
        "Labels": labels.labels_for(sandbox, image_id),
        "StopSignal": "SIGUSR1",
        "Healthcheck": {"Test": ["NONE"]},  # the image's own program does not run
        "HostConfig": {
            "Init": True,
            "CapDrop": ["ALL"],
            "CapAdd": CAPABILITIES,
            "SecurityOpt": ["no-new-privileges"],
            "PidsLimit": sandbox.processes,
            "NanoCpus": round((sandbox.cpus or 0) * 1e9),
            "Memory": sandbox.memory_bytes or 0,
            "MemorySwap": sandbox.memory_bytes or 0,
            "NetworkMode": network if sandbox.network else "none",
            "Tmpfs": {PRIVATE_FOLDER: "mode=1777"},
            "Mounts": [_mount(volume, sandbox) for volume in sandbox.volumes],
        },
    }


def _mount(volume: Volume, sandbox: Sandbox) -> dict[str, object]:
    mount = {"Source": volume.source, "Target": volume.path, "ReadOnly": volume.read_only}
    if volume.is_host_path:
        return {**mount, "Type": "bind"}
    # Only a volume that this makes gets the label.
    return {**mount, "Type": "volume", "VolumeOptions": {"Labels": {labels.SANDBOX: sandbox.id}}}
