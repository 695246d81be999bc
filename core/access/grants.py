"""The secrets that the settings grant to a workspace."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from runwatch.core.access.caller import Caller
from runwatch.core.model.access import Approval, CredentialKind
from runwatch.core.model.errors import InvalidInput, NotAllowed, StorageFailed
from runwatch.core.model.runs import Launch
from runwatch.core.model.settings import Grants, Settings
from runwatch.core.model.text import decode_exactly

LARGEST_FILE = 128 << 10


def granted_names(settings: Settings, workspace: str | None) -> tuple[str, ...]:
    """Return the names of the secrets that the settings grant to a workspace."""
    grants = settings.workspaces.get(workspace, Grants()) if workspace else Grants()
    return tuple(sorted({*grants.secrets, *grants.secret_files}))


def with_secrets(
    launch: Launch, names: Iterable[str], caller: Caller, settings: Settings, folder: Path
) -> Launch:
    """Fill in the named secrets from the workspace's grants, unless the caller's own value counts.

    The paths of secret files are relative to `folder`.
    """
    if not caller.membership:
        return launch
    credential, workspace = caller.membership.credential, caller.membership.resolved.workspace
    # Over SSH the caller's environment is the server's. Under approval, no admin would see the value.
    only_granted = credential.kind is CredentialKind.SSH_KEY or workspace.approval is Approval.ALWAYS
    values = {} if only_granted else dict(launch.secrets)
    grants = settings.workspaces.get(workspace.name, Grants())
    for name in names:
        if name in values:
            continue
        if name in grants.secret_files:
            values[name] = _read_secret_file(name, folder / Path(grants.secret_files[name]).expanduser())
        elif name in grants.secrets:
            values[name] = grants.secrets[name]
        else:
            has = ", ".join(granted_names(settings, caller.workspace)) or "none"
            raise NotAllowed(
                f"the secret {name[:100]} is not granted to '{caller.workspace}', which has {has};"
                " ask its owner",
                field="secret_names",
            )
    return replace(launch, secrets=values)


def own_names(given: Mapping[str, str], used: Mapping[str, str]) -> tuple[str, ...]:
    """Return the names of the secrets for which `with_secrets` kept the caller's own value."""
    return tuple(name for name, value in used.items() if given.get(name) == value)


def _read_secret_file(name: str, path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_FILE:
            raise InvalidInput("it is missing, or over 128 KiB")
        return re.sub(r"\r?\n\Z", "", decode_exactly(path.read_bytes()))  # an editor ends the last line
    except (OSError, InvalidInput) as error:
        cause = error.strerror if isinstance(error, OSError) else error.message.partition(";")[0]
        raise StorageFailed(
            f"the file of the secret {name} can't be read ({cause}); tell the owner"
        ) from None
