"""Is run in a target, by whatever Python 3 that has: joins stdin and stdout to a server."""

import os
import socket
import sys
import threading


def send(server: socket.socket) -> None:
    try:
        for data in iter(lambda: os.read(0, 65536), b""):
            server.sendall(data)
        server.shutdown(socket.SHUT_WR)
    except OSError as error:
        print(error, file=sys.stderr)


def main() -> None:
    server = socket.create_connection((sys.argv[1], int(sys.argv[2])))
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sender = threading.Thread(target=send, args=(server,), daemon=True)
    sender.start()
    for data in iter(lambda: server.recv(65536), b""):
        while data:
            data = data[os.write(1, data) :]
    os.close(1)
    sender.join()


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
