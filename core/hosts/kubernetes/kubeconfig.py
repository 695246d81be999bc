"""A program that reads a kubeconfig and runs its credential plugin: JSON on stdin, JSON on stdout.

As a process of its own it has the caller's environment, can be killed with a plugin that hangs, and keeps
the client library's 45 MB out of the supervisor.
"""

import asyncio
import json
import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger


async def read(files: list[str], context: str, folder: str) -> dict[str, Any]:
    merger = KubeConfigMerger(os.pathsep.join(files))
    document = merger.config.value if merger.config else {}
    contexts, users = ({one["name"]: one for one in document.get(key, ())} for key in ("contexts", "users"))
    if context not in contexts:
        return {"contexts": [str(name) for name in contexts]}
    user: dict[str, Any] = {}
    if entry := users.get(contexts[context]["context"].safe_get("user")):
        user = entry.value.get("user") or {}
        os.chdir(Path(entry.path).parent)  # where a plugin with a relative path is looked for
    loader = KubeConfigLoader(
        merger.config,
        active_context=context,
        config_base_path=None,
        config_persister=lambda _: merger.save_changes(),  # a refresh token can be used only once
        temp_file_path=folder,
    )
    found = Configuration()
    await loader.load_and_set(found)
    expiry = getattr(loader, "exec_plugin_expiry", None)
    return {
        "server": found.host,
        "headers": _headers(found.api_key.get("BearerToken"), user),
        "authority": found.ssl_ca_cert,
        "certificate": found.cert_file,
        "key": found.key_file,
        "verify": found.verify_ssl,
        "server_name": found.tls_server_name,
        "proxy": found.proxy,
        "expires": expiry.timestamp() if expiry else None,
    }


def _headers(authorization: str | None, user: dict[str, Any]) -> list[tuple[str, str]]:
    """The library passes over `as`, which would mean acting with more rights than the file says."""
    extras = (user.get("as-user-extra") or {}).items()
    headers = [
        ("Authorization", authorization),
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups") or ()),
        *((f"Impersonate-Extra-{key}", value) for key, values in extras for value in values),
    ]
    return [(name, str(value).strip()) for name, value in headers if value]


def _complaint(error: Exception) -> dict[str, Any]:
    if isinstance(error, FileNotFoundError):
        return {"problem": f"its credential plugin '{error.filename}' is not on PATH", "by_plugin": True}
    if str(error).startswith("exec: "):
        return {"problem": f"its credential plugin failed ({str(error)[6:]})", "by_plugin": True}
    if isinstance(error, TypeError | AttributeError | KeyError):
        return {"problem": "it is not laid out as a kubeconfig"}
    # The library names an entry by quoting it whole, secrets and all.
    return {"problem": re.sub(r"/\{.*\}", "", str(error), flags=re.DOTALL)}


def main() -> None:
    request = json.load(sys.stdin)
    os.environ.clear()
    os.environ.update(request["env"])
    logging.disable()
    try:
        reply = asyncio.run(read(request["files"], request["context"], request["folder"]))
    except Exception as error:
        reply = _complaint(error)
    print(json.dumps(reply), flush=True)
    os._exit(0)  # or the library would delete the files that the reply names


if __name__ == "__main__":
    main()
