"""The client of a cluster's API server: requests, streams and WebSockets that never hang on a silent link."""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

import aiohttp
import aiohttp_socks
import msgspec
from msgspec import Struct
from websockets import InvalidStatus, ProxyError, Subprotocol, WebSocketException
from websockets.asyncio.client import ClientConnection, connect
from yarl import URL

from runwatch.core.hosts.kubernetes.credentials import CredentialCache, Credentials
from runwatch.core.hosts.messages import cause, connecting_to, one_line
from runwatch.core.model.errors import HostFailed, HostUnreachable

DENIAL = re.compile(r'User "(.*?)" cannot (\S+) resource "(.*?)".* in the namespace "(.*?)"')

Shape = TypeVar("Shape")
Query = Sequence[tuple[str, object]]

SILENT_SECONDS = 8
SLOW_SECONDS = 40  # for what a node or an admission webhook must answer
HEARTBEAT_SECONDS = 2
KEEPALIVE_SECONDS = 20  # load balancers drop a connection that is idle for a minute
MAX_RETRIES, BUSY_SECONDS = 10, 20  # of one request, while the server says that it is busy
LINK_ERRORS = (aiohttp.ClientError, WebSocketException, OSError, EOFError)
SOCKS_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class Api:
    """Sends requests for one namespace, renewing the credentials and retrying as the server asks."""

    def __init__(self, host: str, namespace: str, credential_cache: CredentialCache) -> None:
        self.host, self.namespace, self.credential_cache = host, namespace, credential_cache
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self._sessions: dict[str | None, aiohttp.ClientSession] = {}  # by their SOCKS proxy
        self._proxy: str | None = None
        self._aborters: set[Callable[[], object]] = set()  # one for each wait that has no short limit
        self._tasks: set[asyncio.Task[None]] = set()
        self._heartbeat: asyncio.Task[None] | None = None

    async def credentials(self) -> Credentials:
        """Return the current credentials, signing in if need be."""
        with connecting_to(self.host):
            credentials = await self.credential_cache.credentials()
        self._proxy = credentials.proxy
        return credentials

    async def request(
        self, method: str, path: str, shape: type[Shape], query: Query = (), body: object = None
    ) -> Shape:
        """Send a request and decode the response as `shape`. Raises Refused for an error status."""

        async def send(credentials: Credentials) -> bytes:
            seconds = SILENT_SECONDS if method == "GET" else SLOW_SECONDS
            async with await self._send(credentials, method, path, query, body, seconds) as response:
                return await response.read()

        return self.decode(
            await (self._retry_while_busy(send) if method == "GET" else self._with_long_limit(send)), shape
        )

    async def get(self, path: str, shape: type[Shape]) -> Shape | None:
        """Return the object at a path, or None if there is none."""
        try:
            return await self.request("GET", path, shape)
        except Refused as refused:
            if refused.status == 404:
                return None
            raise

    def decode(self, data: bytes | msgspec.Raw, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.decode(data, type=shape)
        except msgspec.DecodeError as error:
            raise HostFailed(
                f"'{self.host}' does not answer as Kubernetes does ({cause(error)}); check its kubeconfig"
            ) from None

    @asynccontextmanager
    async def stream(self, path: str, query: Query) -> AsyncIterator[Callable[[], Awaitable[bytes]]]:
        """Yield a function that returns the next bytes of a long response, or b"" at its end."""
        response = await self._with_long_limit(
            lambda credentials: self._send(credentials, "GET", path, query, None, None)
        )

        async def read() -> bytes:
            with self._as_unreachable():
                return await response.content.readany()

        try:
            with self._aborted_on_silence(response.close):
                yield read
        finally:
            response.close()

    async def socket(self, path: str, query: Query, protocol: str) -> ClientConnection:
        """Open a WebSocket, which is aborted if the server stops answering."""

        async def open_socket(credentials: Credentials) -> ClientConnection:
            # As for a request, the cluster's authority vouches for the proxy too.
            to_proxy: dict[str, Any] = {"proxy_ssl": credentials.tls or True}
            try:
                return await connect(
                    f"ws{credentials.server.removeprefix('http')}{path}?{urlencode(query)}",
                    subprotocols=[Subprotocol(protocol)],
                    additional_headers=credentials.headers,
                    user_agent_header="runwatch",
                    ssl=credentials.tls,
                    proxy=credentials.proxy,
                    compression=None,
                    open_timeout=None,
                    ping_interval=KEEPALIVE_SECONDS,
                    ping_timeout=None,  # a pong waits behind output that nobody reads
                    max_size=None,
                    max_queue=8,
                    **(to_proxy if (credentials.proxy or "").startswith("https") else {}),
                )
            except InvalidStatus as error:
                status, headers = error.response.status_code, error.response.headers
                # Only a 429 says that nothing was started.
                wait = "".join(headers.get_all("Retry-After")[:1]) if status == 429 else ""
                raise refusal(self.host, status, bytes(error.response.body), wait) from None

        async def close_on_silence() -> None:
            try:
                with self._aborted_on_silence(socket.transport.abort):
                    await socket.wait_closed()
            finally:
                socket.transport.abort()

        socket = await self._with_long_limit(open_socket)
        self._start(close_on_silence())
        return socket

    async def close(self) -> None:
        await asyncio.sleep(0)  # a task that has not begun would skip its cleaning up
        self._abort_all()
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, self.credential_cache.close(), return_exceptions=True)
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _session(self, socks: str | None) -> aiohttp.ClientSession:
        if socks not in self._sessions:
            connector = (
                aiohttp_socks.ProxyConnector.from_url(
                    socks.replace("socks5h", "socks5", 1), rdns=True, limit=0
                )
                if socks
                else aiohttp.TCPConnector(limit=0)
            )
            jar = aiohttp.DummyCookieJar()
            self._sessions[socks] = aiohttp.ClientSession(connector=connector, cookie_jar=jar)
        return self._sessions[socks]

    async def _send(
        self,
        credentials: Credentials,
        method: str,
        path: str,
        query: Query,
        body: object,
        seconds: int | None,
    ) -> aiohttp.ClientResponse:
        socks = credentials.proxy if (credentials.proxy or "").startswith("socks") else None
        response = await self._session(socks).request(
            method,
            URL(f"{credentials.server}{path}?{urlencode(query)}", encoded=True),
            data=None if body is None else msgspec.json.encode(body),
            headers=[*credentials.headers, ("User-Agent", "runwatch"), ("Content-Type", "application/json")],
            ssl=credentials.tls or True,
            proxy=None if socks else credentials.proxy,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(connect=SILENT_SECONDS, sock_read=seconds, ceil_threshold=60),
        )
        if response.status >= 300:
            async with response:
                wait = response.headers.get("Retry-After", "")
                raise refusal(self.host, response.status, await response.read(), wait)
        return response

    async def _retry_while_busy(self, send: Callable[[Credentials], Awaitable[Shape]]) -> Shape:
        """Send a request, and send it again for a while if the server says that it is busy."""
        deadline = time.monotonic() + BUSY_SECONDS
        for _ in range(MAX_RETRIES):
            try:
                return await self._authenticated(send)
            except Busy as busy:
                if time.monotonic() + busy.wait_seconds > deadline:
                    raise
                await asyncio.sleep(busy.wait_seconds)
        return await self._authenticated(send)

    async def _authenticated(
        self, send: Callable[[Credentials], Awaitable[Shape]], *, again: bool = True
    ) -> Shape:
        """Send a request with the current credentials, and once more with fresh ones if they are refused."""
        credentials = await self.credentials()
        try:
            with self._as_unreachable():
                return await send(credentials)
        except Refused as refused:
            if refused.status != 401:
                raise
        except HostUnreachable as error:
            # A gateway in front of the cluster refuses an expired certificate by ending the handshake.
            if isinstance(error, NoAnswer | Busy) or not credentials.expired:
                raise
            again = False
        if not again:
            with connecting_to(self.host):
                raise self.credential_cache.refused(credentials)
        self.credential_cache.invalidate(credentials)  # a token can be revoked before it expires
        return await self._authenticated(send, again=False)

    async def _with_long_limit(self, send: Callable[[Credentials], Awaitable[Shape]]) -> Shape:
        """Send a request that may take long. It fails early only if the server stops answering others."""

        async def send_with_limit(credentials: Credentials) -> Shape:
            async with asyncio.timeout(SLOW_SECONDS) as limit:
                with self._aborted_on_silence(lambda: None if limit.expired() else limit.reschedule(0)):
                    return await send(credentials)

        return await self._retry_while_busy(send_with_limit)

    @contextmanager
    def _aborted_on_silence(self, abort: Callable[[], object]) -> Iterator[None]:
        """Call `abort` if the server stops answering the heartbeat during the block."""
        self._aborters.add(abort)
        if not self._heartbeat or self._heartbeat.done():
            self._heartbeat = self._start(self._run_heartbeat())
        try:
            yield
        finally:
            self._aborters.discard(abort)

    async def _run_heartbeat(self) -> None:
        """Ask for the server's version while anything waits, and abort all waits if it does not answer."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            if not self._aborters:
                return
            with suppress(HostFailed):  # any other failure is an answer, so open streams are left alone
                try:
                    await self.request("GET", "/version", msgspec.Raw)
                except NoAnswer:
                    self._abort_all()

    def _abort_all(self) -> None:
        for abort in list(self._aborters):
            abort()

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a task that `close` will cancel."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    @contextmanager
    def _as_unreachable(self) -> Iterator[None]:
        """Turn the errors of the network libraries into HostUnreachable, with advice."""
        where = f"the cluster of '{self.host}'"
        try:
            yield
        except TimeoutError:
            suspects = "its proxy" if self._proxy else "any VPN"
            raise NoAnswer(f"{where} does not answer; check the network, and {suspects}") from None
        except ssl.SSLCertVerificationError as error:
            why = getattr(getattr(error, "certificate_error", error), "verify_message", "") or cause(error)
            raise HostUnreachable(
                f"the certificate of {where} is not trusted ({one_line(why)}); fetch a current kubeconfig"
            ) from None
        except (*LINK_ERRORS, *SOCKS_ERRORS) as error:
            why, advice = _why_unreachable(error), "check that it is up, at the address in its kubeconfig"
            if self._proxy:
                why = f"through the proxy at {self._proxy.rpartition('@')[2].rpartition('/')[2]}: {why}"
                advice = "check that both are up, and the proxy-url in its kubeconfig"
            raise HostUnreachable(f"{where} can't be reached ({why}); {advice}") from None


class Cause(Struct):
    """One cause in a `Status`."""

    reason: str = ""
    message: str = ""


class _Details(Struct, frozen=True):
    causes: tuple[Cause, ...] = ()


class Status(Struct):
    """How the server reports a failure, and the end of an exec."""

    status: str = ""
    reason: str = ""
    message: str = ""
    code: int = 0
    details: _Details = _Details()


class Refused(HostFailed):
    """The server answered with an error status."""

    status = 0
    server_message = ""


class Busy(HostUnreachable):
    """The server asks for the request to be sent again later."""

    wait_seconds = 1


def refusal(host: str, status: int, body: bytes, retry_after: str = "") -> HostFailed:
    """Return the error for an error response, worded to say what to do."""
    try:
        server_message = msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:
        server_message = body.decode(errors="replace")
    shown = one_line(server_message) or f"HTTP status {status}"
    asked = re.fullmatch(r"[0-9]{1,9}", retry_after)
    if status == 429 or (status >= 500 and asked):
        what = "is limiting requests" if status == 429 else "can't serve now"
        busy = Busy(f"the cluster of '{host}' {what} ({shown}); try again later")
        busy.wait_seconds = int(retry_after) if asked else Busy.wait_seconds
        return busy
    if status >= 500 and "not found" not in server_message:
        return HostUnreachable(f"the cluster of '{host}' can't serve now ({shown}); try again")
    if status == 403 and (denial := DENIAL.search(server_message)):
        user, verb, resource, namespace = map(one_line, denial.groups())
        refused = Refused(
            f"'{user}' lacks the permission to {verb} {resource} in the namespace '{namespace}';"
            " ask the cluster's admin to add it to your Role"
        )
    else:
        refused = Refused(f"the cluster of '{host}' refused: {shown}")
    refused.status, refused.server_message = status, server_message
    return refused


class NoAnswer(HostUnreachable):
    """The server gave no answer in time."""


def _why_unreachable(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):  # its own text may quote the proxy's password
        return f"it answers {error.status} {one_line(error.message)}"
    if isinstance(error, aiohttp_socks.ProxyConnectionError | ProxyError) and error.__cause__:
        error = cast(Exception, error.__cause__)
    if isinstance(error, aiohttp_socks.ProxyError):
        return f"it answers '{one_line(str(error))}'"
    return one_line(str(error)) if isinstance(error, ssl.SSLError) else cause(error)
