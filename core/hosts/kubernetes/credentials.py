"""Where a context's cluster is and what proves who we are, kept for as long as that holds."""

import asyncio
import json
import math
import os
import signal
import ssl
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from runwatch.core.hosts.environment import RecentEnvironments
from runwatch.core.hosts.messages import cause, closest_match, list_names, one_line
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.model.errors import HostFailed, NeedsSignIn
from runwatch.core.model.request import CallerEnvironment

PLUGIN_SECONDS = 30
REFUSED_SECONDS = 60  # before a plugin is run again unasked, as some open a browser
EARLY_SECONDS = 30  # before its expiry, a token or a certificate is replaced
SOONEST_SECONDS = 5  # a plugin may give the same one until the very end
PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")


class Credentials(NamedTuple):
    server: str
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext | None
    proxy: str | None
    certificate_expires: float | None

    @property
    def lapsed(self) -> bool:
        """Say whether all that they have is a certificate that has expired."""
        has_token = any(name == "Authorization" for name, _ in self.headers)
        return not has_token and time.time() > (self.certificate_expires or math.inf)


class _Context(ssl.SSLContext):
    """It keeps to a `tls-server-name`, which not every way through a proxy would pass on."""

    server_name: str | None = None

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


class _Reply(Struct):
    problem: str | None = None
    by_plugin: bool = False
    contexts: list[str] | None = None  # where the wanted one is not among them
    server: str = ""
    headers: list[tuple[str, str]] = []
    authority: str | None = None
    certificate: str | None = None
    certificate_expires: float | None = None
    key: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = None
    expires: float | None = None


class CredentialCache:
    def __init__(
        self,
        kubeconfig: str,
        context: str,
        ambient: Callable[[], CallerEnvironment],
        environments: RecentEnvironments,
    ) -> None:
        self._kubeconfig, self._context, self._ambient = kubeconfig, context, ambient
        self._environments = environments
        self._proxies: dict[str, str] = {}
        self._outcome: Credentials | HostFailed | None = None
        self._good_until = 0.0
        self._versions: dict[str, tuple[int, int]] = {}
        self._refused_with: dict[str, str] = {}
        self._renew = SharedCall(self._sign_in)

    async def credentials(self) -> Credentials:
        if proxies := self._callers_proxies():  # a caller with none, such as cron, takes none away
            self._use(proxies)
        if time.time() > self._good_until or self._versions != self._file_versions():
            return await self._renew()
        if isinstance(self._outcome, Credentials):
            return self._outcome
        if self._outcome and self._refused_with == self._ambient().env:
            raise type(self._outcome)(self._outcome.message, **self._outcome.details)
        return await self._renew()

    def doubt(self, credentials: Credentials) -> None:
        if self._outcome is credentials:
            self._outcome = None

    def refused(self, credentials: Credentials) -> NeedsSignIn:
        context = one_line(self._context)
        why = f"the cluster refuses the credentials of the context '{context}'"
        if credentials.lapsed:
            when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(credentials.certificate_expires))
            why = f"the client certificate of the context '{context}' expired at {when}"
        error = NeedsSignIn(f"{why}; sign in again as you would for kubectl, then `runwatch host check`")
        if self._outcome is credentials:
            self._remember(error)
        return error

    def forget_refusal(self) -> None:
        if isinstance(self._outcome, HostFailed):
            self._outcome = None
        self._use(self._callers_proxies())

    async def close(self) -> None:
        await self._renew.cancel()

    def _callers_proxies(self) -> dict[str, str]:
        variables = self._environments.latest.variables
        return {name: variables[name] for name in PROXY_VARIABLES if name in variables}

    def _use(self, proxies: dict[str, str]) -> None:
        if proxies != self._proxies:
            self._proxies, self._good_until = proxies, 0

    def _remember(self, error: HostFailed) -> None:
        self._outcome, self._good_until = error, time.time() + REFUSED_SECONDS
        self._refused_with = self._ambient().env

    def _file_versions(self) -> dict[str, tuple[int, int]]:
        """As for kubectl, one that is missing or empty does not count."""
        versions = {}
        for name in filter(None, self._kubeconfig.split(os.pathsep)):
            with suppress(OSError):
                if (status := Path(name).stat()).st_size:
                    versions[name] = status.st_mtime_ns, status.st_size
        return versions

    async def _sign_in(self) -> Credentials:
        self._outcome, self._versions = None, self._file_versions()
        try:
            if not self._versions:
                raise self._unusable("it is missing or empty")
            with tempfile.TemporaryDirectory(prefix="runwatch-") as folder:
                reply = self._checked(await self._ask_reader(folder))
                tls = await asyncio.to_thread(self._tls, reply) if reply.server.startswith("https") else None
        except HostFailed as error:
            self._remember(error)
            raise
        self._outcome = Credentials(reply.server, reply.headers, tls, reply.proxy, reply.certificate_expires)
        self._good_until = _next_renewal(reply)
        return self._outcome

    async def _ask_reader(self, folder: str) -> _Reply:
        request = {
            "files": list(self._versions),
            "context": self._context,
            "folder": folder,
            # A server may have had no caller but its workspaces' people, who bring no variables.
            "env": {name: os.environ[name] for name in ("HOME", "PATH") if name in os.environ}
            | self._environments.latest.variables
            | self._ambient().env
            | self._proxies,
        }
        pipe = asyncio.subprocess.PIPE
        reader = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.kubeconfig"),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
        try:
            async with asyncio.timeout(PLUGIN_SECONDS):
                reply, complaint = await reader.communicate(json.dumps(request).encode())
            return msgspec.json.decode(reply, type=_Reply)
        except TimeoutError:
            problem = f"its credential plugin gave no answer in {PLUGIN_SECONDS} s"
            return _Reply(problem=problem, by_plugin=True)
        except msgspec.DecodeError as error:
            return _Reply(problem=one_line(complaint[-300:]) or cause(error))
        finally:
            if reader.returncode is None:
                with suppress(ProcessLookupError, PermissionError):  # the second is macOS's, for zombies
                    os.killpg(reader.pid, signal.SIGKILL)
                await reader.wait()

    def _checked(self, reply: _Reply) -> _Reply:
        context = one_line(self._context)
        if reply.by_plugin:
            raise NeedsSignIn(
                f"the context '{context}' can't sign in, as {one_line(reply.problem or '')};"
                f" make `kubectl --context {context} get pods` work, then `runwatch host check`"
            )
        if reply.contexts is not None:
            guess = closest_match(self._context, reply.contexts)
            advice = (
                f"did you mean '{one_line(guess)}'?"
                if guess
                else f"it has {list_names(reply.contexts) or 'none'}"
            )
            raise HostFailed(
                f"{one_line(self._kubeconfig)} has no context '{context}'; {advice}", field="url"
            )
        if reply.problem is not None or not reply.server.startswith(("https://", "http://")):
            raise self._unusable(one_line(reply.problem or "the cluster's server is not an https:// address"))
        return reply

    def _tls(self, reply: _Reply) -> ssl.SSLContext:
        try:
            # Not the default context, whose strictness older clusters' own authorities fail.
            context = _Context(ssl.PROTOCOL_TLS_CLIENT)
            context.server_name = reply.server_name
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the authority may be an intermediate one
            if reply.authority:
                context.load_verify_locations(reply.authority)
            else:
                context.load_default_certs()
            if not reply.verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            if reply.certificate:
                context.load_cert_chain(reply.certificate, reply.key, password="")
        except OSError as error:
            raise self._unusable(f"a certificate or key can't be loaded ({one_line(str(error))})") from None
        return context

    def _unusable(self, why: str) -> HostFailed:
        return HostFailed(
            f"the kubeconfig {one_line(self._kubeconfig)} can't be used: {why};"
            " correct it, or give another with --kubeconfig",
            field="kubeconfig",
        )


def _next_renewal(reply: _Reply) -> float:
    """Return when to sign in again: early, but not over and over, and never after an expiry that is ahead."""
    now = time.time()
    ends = [end for end in (reply.expires, reply.certificate_expires) if end and end > now]
    end = min(ends, default=math.inf)
    if reply.expires and reply.expires <= now:
        return now + SOONEST_SECONDS
    return min(end, max(end - EARLY_SECONDS, now + SOONEST_SECONDS))
