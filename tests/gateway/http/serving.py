"""A real `runwatch serve`, and clients that hold each of its replies against its OpenAPI document."""

import json
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx2
from websockets.sync.client import connect

from tests.cli.driver import RUNWATCH, environment
from tests.gateway.http.contract import Contract
from tests.programs import require
from tests.waiting import until

# No proxy, and no time spent on loading certificates for a server without TLS.
PLAIN = {"trust_env": False, "verify": False}


class Server:
    def __init__(self, *options, listen="127.0.0.1:0", env=None):
        self._options, self._env = options, env or {}
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.start(listen)

    def start(self, listen=None):
        """Again, on the same port."""
        earlier = len(self.log)
        self.process = subprocess.Popen(
            [RUNWATCH, "serve", "--listen", listen or self.url.partition("://")[2], *self._options],
            stdin=subprocess.DEVNULL,
            stderr=self._log,
            env=environment(**self._env),
        )

        def announced():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (\S+),", self.log[earlier:])

        self.url = until(announced, "the server to listen")[1]
        self.port = int(self.url.rpartition(":")[2])

    @property
    def log(self):
        return Path(self._log.name).read_text()

    @property
    def memory(self):
        return int(subprocess.check_output([require("ps"), "-o", "rss=", "-p", str(self.process.pid)])) * 1024

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
        with self._log:
            assert "Traceback" not in self.log, self.log


class Sent(NamedTuple):
    """A server-sent event. A comment has the name `:`."""

    name: str
    data: object
    id: str | None = None


def parse_events(lines):
    fields = {}
    for line in lines:
        if line.startswith(":"):
            yield Sent(":", line[1:].strip())
        elif line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif fields:
            yield Sent(fields["event"], json.loads(fields["data"]), fields.get("id"))
            fields = {}


class Api(httpx2.Client):
    def __init__(self, server, token, name=None):
        self.name, self.token, self._server = name, token, server
        self.authorization = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=server.url, headers=self.authorization, timeout=60, **PLAIN)
        self.contract = Contract(self.get("/openapi.json").json())
        self.event_hooks = {"response": [self.contract.check]}

    def start(self, target, text, **fields):
        reply = self.post("/api/runs", json={"target": target, "command": ["sh", "-c", text], **fields})
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def run(self, run):
        return self.get(f"/api/runs/{run}").json()

    def result(self, run):
        """The finished run, and its stdout."""
        with self.events(run) as events:
            *output, last = (event.data for event in events if event.name != ":")
        return last, "".join(event["text"] for event in output if event["stream"] == "stdout")

    @contextmanager
    def events(self, run, **options):
        with self.stream("GET", f"/api/runs/{run}/events", **options) as reply:
            assert reply.status_code == 200, reply.read()
            yield parse_events(reply.iter_lines())

    def socket(self, path, **options):
        options = {"additional_headers": self.authorization, "max_size": None, "proxy": None} | options
        return connect(self._server.url.replace("http", "ws") + path, **options)


def refusal(reply):
    """Its status and code, then its message."""
    error = reply.json()["error"]
    return (reply.status_code, error["code"]), error["message"]
