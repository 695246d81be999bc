"""TLS that can end one direction alone, as the end of stdin needs. asyncio's own can't."""

import asyncio
import ssl
from contextlib import suppress
from pathlib import Path
from typing import cast

from runwatch.core.hosts.docker.link import Link, read_the_rest
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.hosts import Endpoint

RECORD_SIZE = 16 << 10


def load_context(endpoint: Endpoint) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    folder = Path(endpoint.tls_dir) if endpoint.tls_dir else None
    try:
        if not endpoint.tls_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif folder and (folder / "ca.pem").exists():
            context.load_verify_locations(folder / "ca.pem")
        else:
            context.load_default_certs()
        if folder and (folder / "cert.pem").exists():
            context.load_cert_chain(folder / "cert.pem", folder / "key.pem", password="")
    except OSError as error:
        why = _reason(error) if isinstance(error, ssl.SSLError) else cause(error)
        raise HostFailed(
            f"the TLS files in {folder} can't be used: {why};"
            " check ca.pem, cert.pem and key.pem (no passphrase)"
        ) from None
    return context


def _reason(error: ssl.SSLError) -> str:
    return (error.reason or "not PEM").lower().replace("_", " ")


class TlsLayer(asyncio.Protocol):
    """The protocol of a TCP transport, and the wire of a link."""

    _transport: asyncio.Transport

    def __init__(self, link: Link, context: ssl.SSLContext, server: str, folder: str | None) -> None:
        self._link, self._server, self._folder = link, server, folder or "DOCKER_CERT_PATH"
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server)
        self._settled = asyncio.Event()
        self._secure = False
        self._failure: HostFailed | None = None

    async def shake_hands(self) -> None:
        try:
            await self._settled.wait()
        except asyncio.CancelledError:
            self.abort()
            raise
        if not self._secure:
            raise self._failure or HostUnreachable(
                f"{self._server} hung up during the TLS handshake;"
                " check that the engine serves TLS on that port"
            )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._link.connection_made(self)
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        self._incoming.write(data)
        records, ended = [], False
        try:
            if not self._secure:
                self._tls.do_handshake()
                self._secure = True
                self._settled.set()
            while record := self._tls.read(RECORD_SIZE):
                records.append(record)
            ended = True
        except ssl.SSLWantReadError:
            self._flush()
        except ssl.SSLZeroReturnError:
            ended = True
        except ssl.SSLError as error:
            ended, self._failure = True, self._explain(error)
        if records:
            self._link.data_received(b"".join(records))
        if ended:
            self._link.close(self._failure)

    def connection_lost(self, exc: Exception | None) -> None:
        if isinstance(exc, ConnectionError):
            read_the_rest(self._transport.get_extra_info("socket"), self.data_received)
        self._settled.set()
        if exc and self._secure and not self._link.received:
            # TLS 1.3 refuses a client's certificate after the handshake, and the reset may outrun the alert.
            exc = HostUnreachable(
                f"{self._server} hung up after the TLS handshake;"
                f" check cert.pem and key.pem in {self._folder}"
            )
        self._link.connection_lost(exc)

    def pause_writing(self) -> None:
        self._link.pause_writing()

    def resume_writing(self) -> None:
        self._link.resume_writing()

    def write(self, data: bytes) -> None:
        self._tls.write(data)
        self._flush()

    def write_eof(self) -> None:
        with suppress(ssl.SSLWantReadError):  # the engine's own goodbye comes after its output
            self._tls.unwrap()
        self._flush()

    def pause_reading(self) -> None:
        self._transport.pause_reading()

    def resume_reading(self) -> None:
        self._transport.resume_reading()

    def set_write_buffer_limits(self, high: int, low: int) -> None:
        self._transport.set_write_buffer_limits(high, low)

    def abort(self) -> None:
        self._transport.abort()

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._transport.write(self._outgoing.read())

    def _explain(self, error: ssl.SSLError) -> HostFailed:
        if isinstance(error, ssl.SSLCertVerificationError):
            return HostFailed(
                f"the certificate of {self._server} is not trusted:"
                f" {one_line(error.verify_message).rstrip('.')};"
                f" check the host's name, and ca.pem in {self._folder}"
            )
        reason = _reason(error)
        if "certificate" in reason or "unknown ca" in reason:
            return HostFailed(
                f"{self._server} wants a valid client certificate ({reason});"
                f" check cert.pem and key.pem in {self._folder}"
            )
        return HostUnreachable(
            f"TLS with {self._server} failed: {reason}; check that the engine serves TLS on that port"
        )
