"""Servers around a lab's engine, in network namespaces of the tests' own. No packet reaches a real network.

Run as a script, it answers on every address of its namespace until its stdin ends.
"""

import os
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

PORT, OTHER_PORT = 7000, 7001
IP_FREEBIND = 15
ENV = {"PATH": f"{os.defpath}:/usr/sbin"}
NAME = "mirror.example"  # which the resolver gives PUBLIC for
PUBLIC, PUBLIC_V6 = "203.0.113.10", "2001:db8:2::10"
SERVER, SERVER_V6 = "198.51.100.1", "2001:db8:1::1"  # the engine's machine's own
RESOLVER = "10.77.0.53"
PRIVATE = ("10.77.0.10", "172.16.77.10", "192.168.77.10", "100.64.77.10", "169.254.77.77")
PRIVATE_V6 = "fd77::10"
ENGINE_SETTINGS = {"dns": [RESOLVER], "ipv6": True, "fixed-cidr-v6": "2001:db8:3::/64", "ip6tables": False}


@contextmanager
def world_around(lab):
    """Gives the lab's engine a public address, and a route to a namespace that has the other addresses.

    Yields a function that gives the engine's machine one more.
    """
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(lab.socket))
        engine = struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    assert Path(f"/proc/{engine}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    with ExitStack() as stack:
        server = stack.enter_context(_serving("nsenter", f"--net=/proc/{engine}/ns/net"))
        world = stack.enter_context(
            _serving("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
        )
        _configure(
            world,
            f"link add world type veth peer name uplink netns {server}",
            "address add 198.51.100.2/24 dev world",
            "address add 2001:db8:1::2/64 dev world nodad",
            *(f"address add {address} dev world" for address in (PUBLIC, RESOLVER, *PRIVATE)),
            *(f"address add {address} dev world nodad" for address in (PUBLIC_V6, PRIVATE_V6)),
            "link set world up",
            *(f"route add default via {address}" for address in (SERVER, SERVER_V6)),
        )
        _configure(
            server,
            f"address add {SERVER}/24 dev uplink",
            f"address add {SERVER_V6}/64 dev uplink nodad",
            "link set uplink up",
            *(f"route add default via {address}" for address in ("198.51.100.2", "2001:db8:1::2")),
        )
        yield lambda address: _configure(server, f"address add {address} dev uplink")


@contextmanager
def _serving(*entering):
    argv = [*entering, sys.executable, "-I", __file__]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENV) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process.pid


def _configure(pid, *lines):
    argv = ["nsenter", f"--net=/proc/{pid}/ns/net", "ip", "-batch", "-"]
    subprocess.run(argv, input="\n".join(lines), text=True, check=True, env=ENV)


class _Greeter(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"hello")


class _DualStack(socketserver.ThreadingTCPServer):
    address_family, allow_reuse_address = socket.AF_INET6, True


def _echo():
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("", PORT))
        while True:
            listener.sendto(*listener.recvfrom(512))


def _resolve():
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_IP, IP_FREEBIND, 1)  # the address comes later
        listener.bind((RESOLVER, 53))
        while True:
            query, asker = listener.recvfrom(512)
            question = query[12 : query.index(0, 12) + 5]
            known = question.startswith(b"\6mirror\7example\0\0\1")
            answer = struct.pack(">HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(PUBLIC) if known else b""
            listener.sendto(query[:2] + struct.pack(">5H", 0x8180, 1, known, 0, 0) + question + answer, asker)


if __name__ == "__main__":
    servers = [_DualStack(("::", port), _Greeter).serve_forever for port in (PORT, OTHER_PORT)]
    for work in (*servers, _echo, _resolve):
        threading.Thread(target=work, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()
