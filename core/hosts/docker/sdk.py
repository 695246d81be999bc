"""A short-lived program that reads Docker's configuration with the `docker` SDK. config.py starts it.

It takes a request on stdin and replies on stdout, both in JSON. Where the SDK reads a file differently from
the `docker` command, this follows the command, and a comment names the difference.
"""

import json
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from docker import auth  # type: ignore[import-untyped]
from docker.context import Context, ContextAPI  # type: ignore[import-untyped]
from docker.context import config as contexts
from docker.credentials import StoreError  # type: ignore[import-untyped]
from docker.errors import DockerException, TLSParameterError  # type: ignore[import-untyped]
from docker.tls import TLSConfig  # type: ignore[import-untyped]
from docker.utils.proxy import ProxyConfig  # type: ignore[import-untyped]

from runwatch.core.hosts.docker.file_state import file_state
from runwatch.core.hosts.messages import cause, one_line

PROXY_KEYS = ("httpProxy", "httpsProxy", "ftpProxy", "noProxy", "allProxy")
TLS_FILES = ("ca.pem", "cert.pem", "key.pem")
MALFORMED_ERRORS = (AttributeError, LookupError, TypeError, ValueError)  # the SDK's, for a malformed file


def main() -> None:
    """Answer one request, in the caller's environment."""
    warnings.simplefilter("ignore")
    request = json.load(sys.stdin)
    os.environ.clear()
    os.environ.update((name, value) for name, value in request["env"] if name)
    reader = Reader(Path(request["folder"]), Path(request["certificates"]))
    reply: object
    try:
        reply = {"login": reader.login(request["image"])} if request["image"] else reader.settings()
    except (Unusable, DockerException) as error:
        reply = {"problem": str(error)}
    except MALFORMED_ERRORS:
        reply = {"problem": f"{request['folder']}/config.json is not as `docker login` writes it"}
    json.dump(reply, sys.stdout)


class Reader:
    """Reads one configuration folder, and notes the state of every file that the reply depends on."""

    def __init__(self, folder: Path, certificates: Path) -> None:
        self._file, self._certificates = folder / "config.json", certificates
        self._states: dict[str, str] = {}
        self._config: dict[str, Any] = {}
        self._unreadable: str | None = None
        # Where a folder has no config.json, the SDK would take another folder's contexts, or none.
        contexts.find_config_file = lambda: str(self._file)
        try:
            self._config = self._load(self._file)
        except Unusable as error:
            self._unreadable = str(error)

    def settings(self) -> dict[str, object]:
        """Return the engine, the proxies, any problems with them, and the state of each file read."""
        reply: dict[str, Any] = {"states": self._states, "warnings": [], "helpers": self._helpers()}
        try:
            reply["engine"] = self._engine()
        except Unusable as error:
            reply["problem"] = str(error)
        try:
            reply["proxies"] = self._proxies()
        except Unusable as error:
            reply["warnings"].append(f"sandboxes get no proxy, as {error}")
        if self._unreadable:
            reply["warnings"].append(f"no login or proxy is used, as {self._unreadable}; correct it")
        return reply

    def login(self, image: str) -> dict[str, str]:
        """Return the registry login for an image, in the engine's format, or {} if there is none."""
        if self._unreadable:
            raise Unusable(self._unreadable)
        registry, _ = auth.resolve_repository_name(image)
        address = auth.INDEX_URL if registry == auth.INDEX_NAME else registry
        # The SDK would pass over a helper that is named "", and over one that has no login.
        if helper := (self._config.get("credHelpers") or {}).get(address, self._default_helper()):
            return _ask_helper(helper, registry)
        entries = self._config.get("auths") or {}
        names = (name for name in entries if auth.convert_to_hostname(name) == address)
        entry = entries.get(address) or entries.get(next(names, None)) or {}
        try:  # the SDK would drop a name and a password that are not encoded, or that go with a token
            pair = auth.decode_auth(entry["auth"]) if entry.get("auth") else None
        except ValueError:
            raise Unusable(f"your login for {address} is garbled; `docker login` again") from None
        user, password = pair or (entry.get("username"), entry.get("password"))
        login = {"username": user, "password": password, "identitytoken": entry.get("identitytoken")}
        given = {name: str(value) for name, value in login.items() if value}
        return given and {**given, "serveraddress": address}

    def _load(self, file: Path) -> dict[str, Any]:
        """Read a JSON file. The SDK would treat one that is unreadable, or has a BOM, as empty."""
        self._depend_on(file)
        try:
            content = json.JSONDecoder().raw_decode(file.read_text("utf-8-sig").strip() or "{}")[0]
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError) as error:
            raise Unusable(f"{file} can't be read ({cause(error)})") from None
        if not isinstance(content, dict):
            raise Unusable(f"{file} can't be read (it is not a JSON object)")
        return content

    def _depend_on(self, file: Path) -> bool:
        """Make the answer depend on a file, and return whether that exists."""
        self._states[str(file)] = state = file_state(str(file))
        return bool(state)

    def _engine(self) -> dict[str, object] | None:
        """Return the engine that `docker` would use, or None for the default socket."""
        if os.environ.get("DOCKER_HOST"):
            return self._from_variables()
        if not (name := os.environ.get("DOCKER_CONTEXT")):
            name = self._config.get("currentContext") or "default"
            if self._unreadable or not isinstance(name, str):
                why = self._unreadable or f"{self._file} can't be read (its currentContext is not a name)"
                raise Unusable(f"{why}; correct it, or set DOCKER_HOST")
        return self._from_variables() if name == "default" else self._from_context(name)

    def _from_variables(self) -> dict[str, object] | None:
        """Return the engine that DOCKER_HOST and the TLS variables name.

        The SDK's `kwargs_from_env` would ignore DOCKER_TLS and DOCKER_CONFIG, turn on TLS for
        DOCKER_CERT_PATH alone, and require a client certificate.
        """
        url, verify = os.environ.get("DOCKER_HOST", "").strip(), bool(os.environ.get("DOCKER_TLS_VERIFY"))
        engine: dict[str, object] = {"url": url or "tcp://localhost:2376", "source": "DOCKER_HOST"}
        if not (verify or os.environ.get("DOCKER_TLS")) or url.startswith(("unix://", "ssh://")):
            return engine if url else None
        authority, certificate, key = (self._certificates / file for file in TLS_FILES)
        _, has_certificate, _ = map(self._depend_on, (authority, certificate, key))
        try:
            tls = TLSConfig((str(certificate), str(key)) if has_certificate else None, str(authority), verify)
        except TLSParameterError:
            missing = key if has_certificate and not key.is_file() else authority
            raise Unusable(f"TLS needs {missing}, which does not exist; check DOCKER_CERT_PATH") from None
        return {**engine, "tls_dir": str(self._certificates), "verify": bool(tls.verify)}

    def _from_context(self, name: str) -> dict[str, object]:
        """Return the engine of a Docker context."""
        source, file = f"the Docker context '{one_line(name)}'", Path(contexts.get_meta_file(name))
        try:
            written = self._load(file)
            if written and written.get("Metadata") is None:  # which the SDK would require
                context = Context(name, endpoints=written["Endpoints"], tls=True)
            else:
                context = ContextAPI.get_context(name)
            engine = context and context.endpoints.get("docker")
        except Exception as error:  # the SDK raises a bare Exception
            why = error if isinstance(error, Unusable) else f"{file} is not as `docker context` writes it"
            raise Unusable(f"{source} can't be used, as {why}; create it again") from None
        if not engine:
            raise Unusable(f"{source} does not exist; choose one from `docker context ls`")
        # The SDK would skip verification unless told not to, and use TLS only with all three files.
        verify = not written["Endpoints"]["docker"].get("SkipTLSVerify")
        folder = Path(contexts.get_tls_dir(name, "docker"))
        present = [self._depend_on(folder / file) for file in TLS_FILES]
        tls = any(present) or not verify
        return {
            "url": str(engine["Host"]),
            "source": source,
            "tls_dir": str(folder) if tls else None,
            "verify": verify,
        }

    def _proxies(self) -> dict[str, dict[str, str]]:
        """Return the variables that a container gets, for each engine's address and for "default"."""
        try:
            return {
                engine: _variables(one or {}) for engine, one in (self._config.get("proxies") or {}).items()
            }
        except MALFORMED_ERRORS:
            raise Unusable(
                f'`proxies` in {self._file} is malformed; write {{"default": {{"httpProxy": "URL"}}}}'
            ) from None

    def _helpers(self) -> list[str]:
        """Return the names of the credential helpers that the configuration uses."""
        named = self._config.get("credHelpers")
        names = [self._config.get("credsStore"), *(named.values() if isinstance(named, dict) else ())]
        return list(dict.fromkeys(map(str, filter(None, names))))

    def _default_helper(self) -> str | None:
        """Return the helper for a registry that has none of its own. The SDK ignores the system's."""
        if any(map(self._config.get, ("auths", "credsStore", "credHelpers"))):
            return self._config.get("credsStore")
        default = (
            "osxkeychain" if sys.platform == "darwin" else "pass" if shutil.which("pass") else "secretservice"
        )
        return default if shutil.which(f"docker-credential-{default}") else None


class Unusable(Exception):
    """The configuration can't be used. The message says why, with the remedy."""


def _variables(proxies: dict[str, Any]) -> dict[str, str]:
    """Return the environment variables for one entry of `proxies`."""
    # The SDK knows no allProxy, and would mind the case of a key.
    written = {key.lower(): value for key, value in proxies.items()}
    known = {key: written.get(key.lower()) or "" for key in PROXY_KEYS}
    if not all(isinstance(value, str) and "\0" not in value for value in known.values()):
        raise TypeError
    for_all = dict.fromkeys(("all_proxy", "ALL_PROXY"), known["allProxy"]) if known["allProxy"] else {}
    return {**ProxyConfig.from_dict(known).get_environment(), **for_all}


def _ask_helper(helper: str, registry: str) -> dict[str, str]:
    """Run a credential helper, and return its login for a registry."""
    program = one_line(f"docker-credential-{helper}")
    if not shutil.which(f"docker-credential-{helper}"):
        raise Unusable(f"{program} is not on your PATH")
    # An agent that the helper starts would keep a pipe open, and the supervisor waiting.
    with tempfile.TemporaryFile() as stderr:
        os.dup2(stderr.fileno(), sys.stderr.fileno())
        try:
            found = auth.AuthConfig({"credsStore": helper}).resolve_authconfig(registry) or {}
        except DockerException as error:
            stderr.seek(0)
            why = error.__cause__ if isinstance(error.__cause__, StoreError) else error
            raise Unusable(f"{program} failed ({one_line(stderr.read(2000) or str(why))})") from None
        except MALFORMED_ERRORS:
            raise Unusable(f"{program} did not answer with one") from None
    return {name.lower(): value for name, value in found.items()}


if __name__ == "__main__":
    main()
