"""An API server's refusals, in words that say what to do."""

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


class Cause(Struct):
    reason: str = ""
    message: str = ""


class _Details(Struct, frozen=True):
    causes: tuple[Cause, ...] = ()


class Status(Struct):
    """How the server tells of a failure, and of the end of an exec."""

    status: str = ""
    reason: str = ""
    message: str = ""
    code: int = 0
    details: _Details = _Details()


class Refused(HostFailed):
    status = 0
    words = ""  # the server's own


class Busy(HostUnreachable):
    """The server asks for the request again later."""

    wait_seconds = 1


def refusal(host: str, status: int, body: bytes, retry_after: str = "") -> HostFailed:
    try:
        words = msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:
        words = body.decode(errors="replace")
    shown = one_line(words) or f"HTTP status {status}"
    asked = re.fullmatch(r"[0-9]{1,9}", retry_after)
    if status == 429 or (status >= 500 and asked):
        what = "is limiting requests" if status == 429 else "can't serve now"
        busy = Busy(f"the cluster of '{host}' {what} ({shown}); try again later")
        busy.wait_seconds = int(retry_after) if asked else Busy.wait_seconds
        return busy
    if status >= 500 and "not found" not in words:
        return HostUnreachable(f"the cluster of '{host}' can't serve now ({shown}); try again")
    if status == 403 and (denial := DENIAL.search(words)):
        user, verb, resource, namespace = map(one_line, denial.groups())
        refused = Refused(
            f"'{user}' lacks the permission to {verb} {resource} in the namespace '{namespace}';"
            " ask the cluster's admin to add it to your Role"
        )
    else:
        refused = Refused(f"the cluster of '{host}' refused: {shown}")
    refused.status, refused.words = status, words
    return refused


Shape = TypeVar("Shape")
Query = Sequence[tuple[str, object]]

SILENT_SECONDS = 8
SLOW_SECONDS = 40  # for what a node or an admission webhook must answer
HEARTBEAT_SECONDS = 2
KEEPALIVE_SECONDS = 20  # load balancers drop a connection that is idle for a minute
MAX_RETRIES, BUSY_SECONDS = 10, 20  # of one request, while the server says that it is busy
LINK_ERRORS = (aiohttp.ClientError, WebSocketException, OSError, EOFError)
SOCKS_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class NoAnswer(HostUnreachable):
    pass


class Api:
    def __init__(self, host: str, namespace: str, sign_in: CredentialCache) -> None:
        self.host, self.namespace, self.sign_in = host, namespace, sign_in
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self._sessions: dict[str | None, aiohttp.ClientSession] = {}  # by their SOCKS proxy
        self._proxy: str | None = None
        self._breakers: set[Callable[[], object]] = set()  # of all that waits with no time limit of its own
        self._tasks: set[asyncio.Task[None]] = set()
        self._pulse: asyncio.Task[None] | None = None

    async def credentials(self) -> Credentials:
        with connecting_to(self.host):
            credentials = await self.sign_in.credentials()
        self._proxy = credentials.proxy
        return credentials

    async def request(
        self, method: str, path: str, shape: type[Shape], query: Query = (), body: object = None
    ) -> Shape:
        """Raises Refused for any answer but a success."""

        async def send(credentials: Credentials) -> bytes:
            seconds = SILENT_SECONDS if method == "GET" else SLOW_SECONDS
            async with await self._send(credentials, method, path, query, body, seconds) as response:
                return await response.read()

        return self.decode(await (self._retried(send) if method == "GET" else self._slowly(send)), shape)

    async def get(self, path: str, shape: type[Shape]) -> Shape | None:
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
        """Gives a function that reads what has come of the body, and nothing once that has ended."""
        response = await self._slowly(lambda signed: self._send(signed, "GET", path, query, None, None))

        async def read() -> bytes:
            with self._as_unreachable():
                return await response.content.readany()

        try:
            with self._broken_by_silence(response.close):
                yield read
        finally:
            response.close()

    async def socket(self, path: str, query: Query, protocol: str) -> ClientConnection:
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

        async def attend() -> None:
            try:
                with self._broken_by_silence(socket.transport.abort):
                    await socket.wait_closed()
            finally:
                socket.transport.abort()

        socket = await self._slowly(open_socket)
        self._start(attend())
        return socket

    async def close(self) -> None:
        await asyncio.sleep(0)  # a task that has not begun would skip its cleaning up
        self._break_all()
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, self.sign_in.close(), return_exceptions=True)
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

    async def _retried(self, send: Callable[[Credentials], Awaitable[Shape]]) -> Shape:
        """Send again for a while, as often as the server asks for that."""
        deadline = time.monotonic() + BUSY_SECONDS
        for _ in range(MAX_RETRIES):
            try:
                return await self._signed(send)
            except Busy as busy:
                if time.monotonic() + busy.wait_seconds > deadline:
                    raise
                await asyncio.sleep(busy.wait_seconds)
        return await self._signed(send)

    async def _signed(self, send: Callable[[Credentials], Awaitable[Shape]], *, again: bool = True) -> Shape:
        credentials = await self.credentials()
        try:
            with self._as_unreachable():
                return await send(credentials)
        except Refused as refused:
            if refused.status != 401:
                raise
        except HostUnreachable as error:
            # A gateway in front of the cluster refuses an expired certificate by ending the handshake.
            if isinstance(error, NoAnswer | Busy) or not credentials.lapsed:
                raise
            again = False
        if not again:
            with connecting_to(self.host):
                raise self.sign_in.refused(credentials)
        self.sign_in.doubt(credentials)  # a token can be replaced before it says that it expires
        return await self._signed(send, again=False)

    async def _slowly(self, send: Callable[[Credentials], Awaitable[Shape]]) -> Shape:
        """Patient for as long as the server answers others."""

        async def patiently(credentials: Credentials) -> Shape:
            async with asyncio.timeout(SLOW_SECONDS) as limit:
                with self._broken_by_silence(lambda: None if limit.expired() else limit.reschedule(0)):
                    return await send(credentials)

        return await self._retried(patiently)

    @contextmanager
    def _broken_by_silence(self, breaker: Callable[[], object]) -> Iterator[None]:
        self._breakers.add(breaker)
        if not self._pulse or self._pulse.done():
            self._pulse = self._start(self._feel_pulse())
        try:
            yield
        finally:
            self._breakers.discard(breaker)

    async def _feel_pulse(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            if not self._breakers:
                return
            with suppress(HostFailed):  # any other failure is an answer, which leaves open streams be
                try:
                    await self.request("GET", "/version", msgspec.Raw)
                except NoAnswer:
                    self._break_all()

    def _break_all(self) -> None:
        for breaker in list(self._breakers):
            breaker()

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    @contextmanager
    def _as_unreachable(self) -> Iterator[None]:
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


def _why_unreachable(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):  # whose own words may quote the proxy's password
        return f"it answers {error.status} {one_line(error.message)}"
    if isinstance(error, aiohttp_socks.ProxyConnectionError | ProxyError) and error.__cause__:
        error = cast(Exception, error.__cause__)
    if isinstance(error, aiohttp_socks.ProxyError):
        return f"it answers '{one_line(str(error))}'"
    return one_line(str(error)) if isinstance(error, ssl.SSLError) else cause(error)
