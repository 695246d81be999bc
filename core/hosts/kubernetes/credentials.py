"""Gets the address and the credentials of a kubeconfig's context, and renews them when need be."""

import asyncio
import math
import os
import ssl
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
from runwatch.core.hosts.subprocesses import fallback_variables, run_python
from runwatch.core.model.errors import HostFailed, NeedsSignIn
from runwatch.core.model.request import CallerEnvironment

PLUGIN_SECONDS = 30
REFUSED_SECONDS = 60  # a failed plugin is not rerun sooner unless asked, as some open a browser
EARLY_SECONDS = 30  # a token or a certificate is renewed this long before it expires
SOONEST_SECONDS = 5  # but no sooner than this, as a plugin may return the same one to the end
PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")


class Credentials(NamedTuple):
    """Where a cluster is, and how to prove who is asking."""

    server: str
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext | None
    proxy: str | None
    certificate_expires: float | None

    @property
    def expired(self) -> bool:
        """Return whether their only proof is a certificate that has expired."""
        has_token = any(name == "Authorization" for name, _ in self.headers)
        return not has_token and time.time() > (self.certificate_expires or math.inf)


class _Reply(Struct):
    """What kubeconfig.py answers."""

    problem: str | None = None
    by_plugin: bool = False
    contexts: list[str] | None = None  # set if the wanted context is not among them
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
    """Caches the outcome of signing in to one context, whether credentials or a failure."""

    def __init__(
        self,
        kubeconfig: str,
        context: str,
        caller_env: Callable[[], CallerEnvironment],
        environments: RecentEnvironments,
    ) -> None:
        self._kubeconfig, self._context, self._caller_env = kubeconfig, context, caller_env
        self._environments = environments
        self._proxies: dict[str, str] = {}
        self._outcome: Credentials | HostFailed | None = None
        self._good_until = 0.0
        self._versions: dict[str, tuple[int, int]] = {}
        self._refused_with: dict[str, str] = {}
        self._renew = SharedCall(self._sign_in)

    async def credentials(self) -> Credentials:
        """Return the credentials, signing in again if they are due, or the kubeconfig or a proxy changed.

        A recent failure is raised again without a new attempt, unless the caller's variables differ.
        """
        if proxies := self._callers_proxies():  # a caller with none, such as cron, leaves the last ones
            self._use_proxies(proxies)
        if time.time() > self._good_until or self._versions != self._file_versions():
            return await self._renew()
        if isinstance(self._outcome, Credentials):
            return self._outcome
        if self._outcome and self._refused_with == self._caller_env().env:
            raise type(self._outcome)(self._outcome.message, **self._outcome.details)
        return await self._renew()

    def invalidate(self, credentials: Credentials) -> None:
        """Drop these credentials, so that the next request signs in again."""
        if self._outcome is credentials:
            self._outcome = None

    def refused(self, credentials: Credentials) -> NeedsSignIn:
        """Return the error for credentials that the cluster has refused, and cache it."""
        context = one_line(self._context)
        why = f"the cluster refuses the credentials of the context '{context}'"
        if credentials.expired:
            when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(credentials.certificate_expires))
            why = f"the client certificate of the context '{context}' expired at {when}"
        error = NeedsSignIn(f"{why}; sign in again as you would for kubectl, then `runwatch host check`")
        if self._outcome is credentials:
            self._cache_failure(error)
        return error

    def forget_refusal(self) -> None:
        """Drop a cached failure, and take the latest caller's proxies even if it has none."""
        if isinstance(self._outcome, HostFailed):
            self._outcome = None
        self._use_proxies(self._callers_proxies())

    async def close(self) -> None:
        await self._renew.cancel()

    def _callers_proxies(self) -> dict[str, str]:
        variables = self._environments.latest.variables
        return {name: variables[name] for name in PROXY_VARIABLES if name in variables}

    def _use_proxies(self, proxies: dict[str, str]) -> None:
        if proxies != self._proxies:
            self._proxies, self._good_until = proxies, 0

    def _cache_failure(self, error: HostFailed) -> None:
        self._outcome, self._good_until = error, time.time() + REFUSED_SECONDS
        self._refused_with = self._caller_env().env

    def _file_versions(self) -> dict[str, tuple[int, int]]:
        """Return the time and size of each kubeconfig. As for kubectl, a missing or empty one is skipped."""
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
                reply = self._require_usable(await self._ask_reader(folder))
                tls = await asyncio.to_thread(self._tls, reply) if reply.server.startswith("https") else None
        except HostFailed as error:
            self._cache_failure(error)
            raise
        self._outcome = Credentials(reply.server, reply.headers, tls, reply.proxy, reply.certificate_expires)
        self._good_until = _next_renewal(reply)
        return self._outcome

    async def _ask_reader(self, folder: str) -> _Reply:
        """Run kubeconfig.py and return its reply. A hang or a crash becomes the reply's `problem`."""
        request = {
            "files": list(self._versions),
            "context": self._context,
            "folder": folder,
            "env": fallback_variables()
            | self._environments.latest.variables
            | self._caller_env().env
            | self._proxies,
        }
        try:
            program = f"{__package__}.kubeconfig"
            reply, stderr = await run_python("-m", program, request=request, seconds=PLUGIN_SECONDS)
            return msgspec.json.decode(reply, type=_Reply)
        except TimeoutError:
            problem = f"its credential plugin gave no answer in {PLUGIN_SECONDS} s"
            return _Reply(problem=problem, by_plugin=True)
        except msgspec.DecodeError as error:
            return _Reply(problem=one_line(stderr[-300:]) or cause(error))

    def _require_usable(self, reply: _Reply) -> _Reply:
        """Return a reply that has credentials, or raise its problem with the remedy."""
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
            context = _TlsContext(ssl.PROTOCOL_TLS_CLIENT)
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


class _TlsContext(ssl.SSLContext):
    """A TLS context that always uses a `tls-server-name`, which some routes through a proxy would drop."""

    server_name: str | None = None

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


def _next_renewal(reply: _Reply) -> float:
    """Return when to sign in again: before the expiry, but not over and over."""
    now = time.time()
    ends = [end for end in (reply.expires, reply.certificate_expires) if end and end > now]
    end = min(ends, default=math.inf)
    if reply.expires and reply.expires <= now:
        return now + SOONEST_SECONDS
    return min(end, max(end - EARLY_SECONDS, now + SOONEST_SECONDS))
