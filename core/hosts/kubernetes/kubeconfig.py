"""A short-lived program that reads a kubeconfig and runs its credential plugin. credentials.py starts it.

It takes a request on stdin and replies on stdout, both in JSON. As a separate process it has the caller's
environment, can be killed along with a plugin that hangs, and keeps the client library's 45 MB out of the
supervisor.
"""

import asyncio
import base64
import json
import logging
import os
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from cryptography import x509
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger
from msgspec import Struct

EXTENSION = "client.authentication.k8s.io/exec"
CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")

# As for kubectl, a SOCKS proxy resolves the cluster's name, which may be known only on its side.
PROXY_SCHEMES = {"http": "http", "https": "https", "socks5": "socks5h", "socks5h": "socks5h"}
PROXY_PORTS = {"http": 80, "https": 443, "socks5h": 1080}


def main() -> None:
    """Answer one request, in the caller's environment."""
    request = json.load(sys.stdin)
    os.environ.clear()
    os.environ.update(request["env"])
    logging.disable()
    try:
        reply = asyncio.run(read(request["files"], request["context"], request["folder"]))
    except Exception as error:
        reply = _error_reply(error)
    print(json.dumps(reply), flush=True)
    os._exit(0)  # or the library would delete the files that the reply names


async def read(files: list[str], context: str, folder: str) -> dict[str, Any]:
    """Return a context's server and credentials, or the contexts that exist. Keys are written to `folder`."""
    merger = KubeConfigMerger(os.pathsep.join(files))
    document = merger.config.value if merger.config else {}
    contexts, clusters, users = (
        {one["name"]: one for one in document.get(key, ())} for key in ("contexts", "clusters", "users")
    )
    if context not in contexts:
        return {"contexts": [str(name) for name in contexts]}
    user: dict[str, Any] = {}
    if entry := users.get(contexts[context]["context"].safe_get("user")):
        user = entry.value.get("user") or {}
        os.chdir(Path(entry.path).parent)  # where a plugin with a relative path is looked for
    loader = _Loader(
        merger.config,
        active_context=context,
        config_base_path=None,
        config_persister=lambda _: merger.save_changes(),  # a refresh token can be used only once
        temp_file_path=folder,
    )
    found = Configuration()
    await loader.load_and_set(found)
    proxy = _proxy(found.proxy, "its proxy-url") or _proxy(_proxy_variable(found.host or ""), "HTTPS_PROXY")
    authorization, expiry = found.api_key.get("BearerToken"), None
    certificate, key = found.cert_file, found.key_file
    if user.get("exec") and not (authorization or certificate):  # for kubectl too, the file's own come first
        cluster = clusters[contexts[context]["context"]["cluster"]].value["cluster"]
        granted = _run_plugin(user["exec"], cluster, found.ssl_ca_cert)
        authorization, expiry = granted.token and f"Bearer {granted.token}", granted.expiration_timestamp
        if granted.client_certificate_data:
            certificate = key = f"{folder}/granted.pem"
            Path(certificate).write_text(f"{granted.client_certificate_data}\n{granted.client_key_data}")
    return {
        "server": found.host,
        "headers": _headers(authorization, user),
        "authority": found.ssl_ca_cert,
        "certificate": certificate,
        "certificate_expires": _expiry_of(certificate) if certificate else None,
        "key": key,
        "verify": found.verify_ssl,
        "server_name": found.tls_server_name,
        "proxy": proxy,
        "expires": expiry.timestamp() if expiry else None,
    }


class PluginFailed(Exception):
    """A credential plugin failed. The message follows the words "its credential plugin"."""


class PluginCredentials(Struct, rename="camel"):
    """What a plugin returns: a token, a client certificate with its key, or both."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Answer(Struct, rename="camel"):
    api_version: str
    status: PluginCredentials


def _run_plugin(plugin: dict[str, Any], cluster: dict[str, Any], authority: str | None) -> PluginCredentials:
    """Run a user's `exec` entry for a cluster, as kubectl does. `authority` is the cluster's CA file.

    The client library's own way tells the plugin nothing of the cluster, and drops a certificate's expiry.
    """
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
        stderr = done.stderr.decode(errors="replace").strip()[-250:]
        raise PluginFailed(f"failed with status {done.returncode}" + (f" ({stderr})" if stderr else ""))
    return _parse_credentials(done.stdout, version)


def _cluster_info(cluster: dict[str, Any], authority: str | None) -> dict[str, object]:
    """Return what a plugin that asks for it is told about the cluster."""
    info = {name: cluster[name] for name in CLUSTER_KEYS if cluster.get(name)}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(Path(authority).read_bytes()).decode()
    extensions = {one["name"]: one.get("extension") for one in cluster.get("extensions") or ()}
    return info | {"config": extensions.get(EXTENSION)}


def _parse_credentials(printed: bytes, version: str) -> PluginCredentials:
    """Check and decode what a plugin has printed."""
    try:
        answer = msgspec.json.decode(printed, type=_Answer)
    except msgspec.DecodeError as error:
        raise PluginFailed(f"printed no ExecCredential ({error})") from None
    granted = answer.status
    if answer.api_version != version:
        raise PluginFailed(f"answers in {answer.api_version}, where the kubeconfig says {version}")
    if bool(granted.client_certificate_data) != bool(granted.client_key_data):
        raise PluginFailed("gave only one of a certificate and its key")
    if not (granted.token or granted.client_certificate_data):
        raise PluginFailed("gave neither a token nor a certificate")
    return granted


class _Loader(KubeConfigLoader):
    """The library's loader, without its way of running plugins."""

    async def load_from_exec_plugin(self) -> bool:
        return False  # `read` runs it


def _proxy_variable(server: str) -> str | None:
    """Return the proxy that the environment gives a server. As for kubectl, the loopback has none."""
    url, host = (
        os.environ.get("HTTPS_PROXY") or os.environ.get("https_proxy"),
        urlsplit(server).hostname or "",
    )
    if not url or not server.startswith("https:") or re.fullmatch(r"localhost|127(\.\d+){3}|::1", host):
        return None
    from requests.utils import should_bypass_proxies  # which knows ranges of addresses, as kubectl does

    exceptions = os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
    if exceptions and should_bypass_proxies(server, exceptions):
        return None
    return url if "://" in url else f"http://{url}"


def _proxy(url: str | None, source: str) -> str | None:
    """Return a proxy's URL with nothing left to a library's defaults. No error quotes its password."""
    if not url:
        return None
    try:
        parts = urlsplit(url)
        scheme, host = PROXY_SCHEMES[parts.scheme], parts.hostname
        port = parts.port or PROXY_PORTS[scheme]
    except (KeyError, ValueError):
        host = None
    if not host:
        raise ValueError(f"{source} is not an http://, https:// or socks5:// address")
    login = f"{parts.username}:{parts.password or ''}@" if parts.username else ""
    return f"{scheme}://{login}{f'[{host}]' if ':' in host else host}:{port}"


def _expiry_of(certificate: str) -> float | None:
    """Return when the certificate in a file expires, or None if it can't be parsed."""
    try:
        return x509.load_pem_x509_certificate(Path(certificate).read_bytes()).not_valid_after_utc.timestamp()
    except ValueError:  # whether it will do is for TLS to say
        return None


def _headers(authorization: str | None, user: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the headers that say who is asking.

    The library ignores `as`, which would mean acting with more rights than the kubeconfig says.
    """
    extras = (user.get("as-user-extra") or {}).items()
    headers = [
        ("Authorization", authorization),
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups") or ()),
        *((f"Impersonate-Extra-{key}", value) for key, values in extras for value in values),
    ]
    return [(name, str(value).strip()) for name, value in headers if value]


def _error_reply(error: Exception) -> dict[str, Any]:
    """Return the reply for an error, without any secret that the error quotes."""
    if isinstance(error, PluginFailed):
        return {"problem": f"its credential plugin {error}", "by_plugin": True}
    if isinstance(error, TypeError | AttributeError | KeyError):
        return {"problem": "it is not laid out as a kubeconfig"}
    # The library names an entry by quoting it whole, secrets and all.
    return {"problem": re.sub(r"/\{.*\}", "", str(error), flags=re.DOTALL)}


if __name__ == "__main__":
    main()
