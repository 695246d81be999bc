"""A long way to the lab's sshd: a relay on the loopback that holds each byte back, at any bandwidth."""

import copy
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from tests.lab.lab import Lab

DELAY_SECONDS = 0.1  # each way
CHUNK = 1 << 20


@contextmanager
def far_away(lab: Lab) -> Iterator[Lab]:
    """Yield the same lab, with an SSH config that leads through the relay."""
    with relay_to(lab.ssh_port) as port:
        distant = copy.copy(lab)
        distant.ssh_config = lab.folder / f"ssh_config.{port}"
        # The first value of an option wins.
        distant.ssh_config.write_text(f"Host lab\n Port {port}\n{lab.ssh_config.read_text()}")
        with lab.known_hosts.open("a") as known:
            known.write(f"[127.0.0.1]:{port} {Path(f'{lab.host_key}.pub').read_text()}")
        yield distant


@contextmanager
def relay_to(port: int) -> Iterator[int]:
    """Yield a port that leads to `port`. TCP's own handshake and acknowledgements are not delayed."""

    def accept() -> None:
        with suppress(OSError):  # the listener was shut down
            while True:
                threading.Thread(target=_serve, args=(listener.accept()[0], port), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(accept)
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _serve(client: socket.socket, port: int) -> None:
    with client, socket.create_connection(("127.0.0.1", port)) as server:
        threads = []
        for source, sink in ((client, server), (server, client)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            in_flight: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
            threads.append(threading.Thread(target=_receive, args=(source, in_flight), daemon=True))
            threads.append(threading.Thread(target=_deliver, args=(in_flight, sink), daemon=True))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def _receive(source: socket.socket, in_flight: SimpleQueue[tuple[float, bytes]]) -> None:
    """Queue each chunk with the time that it is due, and an empty one for the end."""
    with suppress(ConnectionError):
        while data := source.recv(CHUNK):
            in_flight.put((time.monotonic() + DELAY_SECONDS, data))
    in_flight.put((time.monotonic() + DELAY_SECONDS, b""))


def _deliver(in_flight: SimpleQueue[tuple[float, bytes]], sink: socket.socket) -> None:
    with suppress(OSError):  # that side has left, which the other direction passes on
        while True:
            due, data = in_flight.get()
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            if not data:
                break
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
