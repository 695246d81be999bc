"""Runs a kubeconfig's credential plugin as kubectl does.

The client library's own way tells a plugin nothing of the cluster, and drops a certificate's expiry.
"""

import base64
import json
import os
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

EXTENSION = "client.authentication.k8s.io/exec"
CLUSTER_FACTS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")


class PluginFailed(Exception):
    """Its text goes on from "its credential plugin"."""


class Grant(Struct, rename="camel"):
    """What a plugin gives: a token, a client certificate with its key, or both."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Answer(Struct, rename="camel"):
    api_version: str
    status: Grant


def run_plugin(plugin: dict[str, Any], cluster: dict[str, Any], authority: str | None) -> Grant:
    """Run a user's `exec` entry for a cluster's entry. `authority` is the file of that cluster's CA."""
    command, version = str(plugin["command"]), plugin["apiVersion"]
    spec: dict[str, object] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster, authority)
    env = os.environ | {variable["name"]: variable["value"] for variable in plugin.get("env") or ()}
    question = {"kind": "ExecCredential", "apiVersion": version, "spec": spec}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(question, separators=(",", ":"), default=str)
    try:
        argv = [command, *map(str, plugin.get("args") or ())]
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        where = "does not exist" if "/" in command else "is not on PATH"
        hint = f" ({plugin['installHint']})" if plugin.get("installHint") else ""
        raise PluginFailed(f"'{command}' {where}{hint}") from None
    except OSError as error:
        raise PluginFailed(f"'{command}' can't be started ({error.strerror})") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-250:]
        raise PluginFailed(f"failed with status {done.returncode}" + (f" ({said})" if said else ""))
    return _grant(done.stdout, version)


def _cluster_info(cluster: dict[str, Any], authority: str | None) -> dict[str, object]:
    info = {name: cluster[name] for name in CLUSTER_FACTS if cluster.get(name)}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(Path(authority).read_bytes()).decode()
    extensions = {one["name"]: one.get("extension") for one in cluster.get("extensions") or ()}
    return info | {"config": extensions.get(EXTENSION)}


def _grant(printed: bytes, version: str) -> Grant:
    try:
        answer = msgspec.json.decode(printed, type=_Answer)
    except msgspec.DecodeError as error:
        raise PluginFailed(f"printed no ExecCredential ({error})") from None
    grant = answer.status
    if answer.api_version != version:
        raise PluginFailed(f"answers in {answer.api_version}, where the kubeconfig says {version}")
    if bool(grant.client_certificate_data) != bool(grant.client_key_data):
        raise PluginFailed("gave only one of a certificate and its key")
    if not (grant.token or grant.client_certificate_data):
        raise PluginFailed("gave neither a token nor a certificate")
    return grant
