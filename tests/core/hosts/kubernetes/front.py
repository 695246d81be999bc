"""A gateway before the real API server, which causes what the server itself can't."""

import asyncio
import ssl
import threading
from contextlib import suppress

BUSY = "HTTP/1.1 {} Busy\r\nRetry-After: {}\r\nContent-Length: 9\r\nConnection: close\r\n\r\nslow down"


class Front:
    """Use it as a context manager. `requests` has the first line of each request that it has seen.

    With `only_from`, it drops any other address. With `signs_in`, it takes only a client certificate that is
    valid, and acts as the admin. With `plain_to`, it is just TLS for that port.
    """

    def __init__(self, cluster, *, only_from=None, signs_in=False, plain_to=None, address="127.0.0.1"):
        self._only_from, self._plain_to, self._address = only_from, plain_to, address
        self._port = plain_to or int(cluster.server.rpartition(":")[2])
        self._header = f"Authorization: Bearer {cluster.tokens['admin']}\r\n".encode() * signs_in
        self._onward = ssl.create_default_context(cafile=cluster.tls_dir / "ca.pem")
        self._onward.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(cluster.tls_dir / "server.pem", cluster.tls_dir / "server-key.pem")
        self._tls.num_tickets = 0
        if signs_in:
            self._tls.verify_mode = ssl.CERT_REQUIRED
            self._tls.load_verify_locations(cluster.tls_dir / "ca.pem")
        self.requests, self.refusals = [], []

    def refuse(self, holding, times=1, *, status=429, wait=0):
        """Answer the next requests whose first line holds some text."""
        self.refusals += [(holding, BUSY.format(status, wait).encode())] * times

    def count(self, holding):
        return sum(holding in line for line in self.requests)

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listening)))
        self._thread.start()
        listening.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._leaving.set)
        self._thread.join()

    async def _serve(self, listening):
        self._loop, self._leaving = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._attend, self._address, 0, ssl=self._tls)
        self.port = server.sockets[0].getsockname()[1]
        self.server = f"https://127.0.0.1:{self.port}"
        listening.set()
        await self._leaving.wait()
        server.close()

    async def _attend(self, reader, writer):
        ends = [writer]
        with suppress(OSError, asyncio.CancelledError):
            if self._only_from in (None, writer.get_extra_info("peername")[0]):
                tls = None if self._plain_to else self._onward
                answers, onward = await asyncio.open_connection("127.0.0.1", self._port, ssl=tls)
                ends.append(onward)
                await asyncio.gather(self._pass(reader, onward, writer), self._pass(answers, writer))
        for end in ends:
            end.transport.abort()

    async def _pass(self, source, sink, asker=None):
        while data := await source.read(1 << 16):
            if asker and data.startswith((b"GET /", b"POST /", b"DELETE /")):
                line, _, rest = data.partition(b"\r\n")
                self.requests.append(line.decode())
                if refusal := next((one for one in self.refusals if one[0] in line.decode()), None):
                    self.refusals.remove(refusal)
                    asker.write(refusal[1])
                    await source.read()  # until the client closes
                    break
                data = line + b"\r\n" + self._header + rest
            sink.write(data)
            await sink.drain()
        sink.close()
