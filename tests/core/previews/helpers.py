import socket
from contextlib import contextmanager
from pathlib import Path

from runwatch.core.model.previews import ClosePreview, ListPreviews, OpenPreview
from tests.core.previews import servers
from tests.lab import images
from tests.waiting import until

WITH_IPV6 = ("--sysctl", "net.ipv6.conf.lo.disable_ipv6=0")
SERVE = ("python3", "-c", Path(servers.__file__).read_text())


@contextmanager
def serving(lab, *options):
    """A container that runs servers.py. Those that share its network hold nothing but runners."""
    name = lab.container(images.PYTHON, *WITH_IPV6, *options, command=SERVE)
    try:
        until(lambda: "ready" in lab.docker("logs", name), "the servers")
        yield name
    finally:
        lab.remove(name)


def sharing_network(server, image=images.BUSYBOX):
    """Return the image and options of a container in that one's network."""
    return image, "--network", f"container:{server}"


def runners(site):
    """Return this machine's process ids of the runners in a container, which needs no shell."""
    rows = site.lab.docker("top", site.container, "-o", "pid,comm").splitlines()
    return [int(row.split()[0]) for row in rows if row.split()[1] == "runwatch"]


def expose(site, port=servers.PLAIN, **options):
    return site.call(OpenPreview(site.target, port, **options))


def close_all(site):
    for preview in site.call(ListPreviews()):
        site.call(ClosePreview(preview.id))


def port_of(preview):
    return int(preview.url.rpartition(":")[2])


def connect(preview, order):
    connection = socket.create_connection(("127.0.0.1", port_of(preview)), timeout=60)
    connection.sendall(f"{order}\n".encode())
    return connection


def read_all(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def ask(preview, order):
    with connect(preview, order) as connection:
        return read_all(connection)


def echoes(connection, data=b"ping"):
    connection.sendall(data)
    return connection.recv(len(data)) == data


def works(preview):
    with connect(preview, "echo") as connection:
        return echoes(connection)


def hanging(preview):
    """A connection whose server neither reads nor closes, so that it never ends by itself."""
    connection = connect(preview, "hang")
    assert connection.recv(100) == b"hanging"
    return connection


def refuses(preview):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port_of(preview))) != 0
