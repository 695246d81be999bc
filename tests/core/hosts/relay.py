"""A relay in front of a real engine, for the faults that an engine can't be made to have."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress


def reply(status, body, headers=""):
    content = json.dumps(body).encode()
    return f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(content)}\r\n\r\n".encode() + content


class Relay:
    """Each hook returns the bytes to pass on. `on_request` may return a reply instead."""

    def __init__(self, lab, on_request=bytes, on_response=bytes):
        self._socket = lab.docker_host.removeprefix("unix://")
        self._on_request, self._on_response = on_request, on_response
        self._tasks = set()
        self.flowing = asyncio.Event()
        self.flowing.set()
        self.connections = 0

    @asynccontextmanager
    async def listening(self):
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        try:
            yield f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            server.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.create_task(self._serve(reader, writer)))

    async def _serve(self, client_reader, client):
        engine_reader, engine = await asyncio.open_unix_connection(self._socket)

        async def requests():
            while data := await client_reader.read(1 << 16):
                await self.flowing.wait()
                data = self._on_request(data)
                (client if data.startswith(b"HTTP/") else engine).write(data)
            engine.write_eof()

        async def responses():
            while data := await engine_reader.read(1 << 16):
                await self.flowing.wait()
                client.write(self._on_response(data))
            client.close()

        try:
            with suppress(OSError):
                await asyncio.gather(requests(), responses())
        finally:
            client.close()
            engine.close()
