"""Runs in a target. The first line that a client sends names what the server does."""

import collections
import contextlib
import hashlib
import random
import socket
import struct
import sys
import threading

PLAIN, ON_IPV6, ON_ANY, ON_ANOTHER_ADDRESS, WEBSOCKET = 7000, 7001, 7002, 7003, 7004
uploads = {}
gates = collections.defaultdict(threading.Event)


def body(megabytes):
    return random.Random(megabytes).randbytes(megabytes << 20)


def serve(client):
    with client, client.makefile("rb") as stream, contextlib.suppress(OSError):
        match stream.readline().decode().split():
            case ["echo"]:
                while data := stream.read1():
                    client.sendall(data)
            case ["send", megabytes]:
                client.sendall(body(int(megabytes)))
            case ["flood", megabytes]:
                for _ in range(int(megabytes)):
                    client.sendall(bytes(1 << 20))
            case ["digest"]:
                client.sendall(hashlib.sha256(stream.read()).hexdigest().encode())
            case ["finish-first", name]:
                client.sendall(b"finished")
                client.shutdown(socket.SHUT_WR)
                uploads[name] = hashlib.sha256(stream.read()).hexdigest().encode()
            case ["receive", name]:
                client.sendall(b"receiving")
                try:
                    stream.read()
                    uploads[name] = b"ended"
                except ConnectionResetError:
                    uploads[name] = b"reset"
            case ["uploaded", name]:
                client.sendall(uploads.get(name, b""))
            case ["hang"]:
                client.sendall(b"hanging")
                threading.Event().wait()
            case ["gated", name]:
                gates[name].wait()
                client.sendall(str(sum(map(len, iter(stream.read1, b"")))).encode())
            case ["open", name]:
                gates[name].set()
            case ["reset"]:
                client.sendall(b"part")
                stream.readline()
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def accept(listener):
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()


def listen(address, port):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family, backlog=256)
    threading.Thread(target=accept, args=(listener,), daemon=True).start()
    return listener


def echo_messages(websocket):
    for message in websocket:
        websocket.send(message)


if __name__ == "__main__":
    from websockets.sync import server

    listen("127.0.0.1", PLAIN)
    with contextlib.suppress(OSError):  # a pod has no IPv6
        listen("::1", ON_IPV6)
    listen("0.0.0.0", ON_ANY)
    listen("127.0.0.2", ON_ANOTHER_ADDRESS)
    with server.serve(echo_messages, "127.0.0.1", WEBSOCKET, max_size=None) as websockets:
        print("ready", file=sys.stdout, flush=True)
        websockets.serve_forever()
