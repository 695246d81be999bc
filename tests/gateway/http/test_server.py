import signal
import ssl
import subprocess
import sys

import httpx2
import pytest

from runwatch.core.model.errors import InvalidInput
from runwatch.gateway.http.listener import Address, parse_origin
from tests.cli.driver import RUNWATCH, environment
from tests.gateway.http.serving import Server, refusal
from tests.programs import require


def refused(*options, **env):
    command = [RUNWATCH, "serve", *options]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(**env), timeout=60)
    assert done.returncode and "Traceback" not in done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    made = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [require("openssl"), *made.split(), *names.split()], cwd=folder, check=True, capture_output=True
    )
    return str(folder / "cert.pem"), str(folder / "key.pem")


def test_another_address_than_loopback_needs_tls_or_a_flag(team):
    message = refused("--listen", "0.0.0.0:0")
    assert "--tls-cert" in message and "--insecure" in message
    with Server("--insecure", listen="0.0.0.0:0") as server:
        assert httpx2.get(f"http://127.0.0.1:{server.port}/health", trust_env=False).is_success
        assert "no TLS" in server.log


def test_with_a_certificate_it_serves_https_alone(team, certificate):
    with Server("--tls-cert", certificate[0], "--tls-key", certificate[1], listen="0.0.0.0:0") as server:
        trust = ssl.create_default_context(cafile=certificate[0])
        assert server.url.startswith("https://") and "no TLS" not in server.log
        assert httpx2.get(f"https://127.0.0.1:{server.port}/health", verify=trust, trust_env=False).is_success
        with pytest.raises(httpx2.TransportError):
            httpx2.get(f"http://127.0.0.1:{server.port}/health", trust_env=False)


def test_a_server_that_cannot_start_says_why(team, server, certificate):
    assert "already in use" in refused("--listen", str(server.port))
    assert "--tls-key" in refused("--listen", "0", "--tls-cert", certificate[0])
    assert "No such file" in refused("--listen", "0", "--tls-cert", "missing.pem")
    assert "is not an address" in refused("--listen", "http://localhost")
    assert "owner" in refused("--listen", "0", **team.token("admin")[1])


def test_the_mcp_sdk_is_not_loaded_at_the_start():
    code = "import sys, runwatch.gateway.http.server; sys.exit('mcp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_ctrl_c_ends_it_quietly(team):
    with Server() as server:
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(20) == 0
        assert len(server.log.splitlines()) == 1


def test_while_the_settings_are_broken_runs_can_still_be_read_and_cancelled(sign_in, team, settings):
    run = sign_in().start(team.target, "sleep 1000")
    api = sign_in("admin")
    settings("[broken")
    reply = api.post("/api/runs", json={"target": team.target, "command": ["true"]})
    assert refusal(reply)[0] == (500, "invalid_settings")
    assert api.post(f"/api/runs/{run}/cancel").is_success
    assert api.result(run)[0]["status"] == "cancelled"


@pytest.mark.parametrize(
    ("text", "address"),
    [("7420", ("127.0.0.1", 7420)), ("[::1]:80", ("::1", 80)), ("localhost:0", ("localhost", 0))],
)
def test_an_address_is_read_as_people_write_it(text, address):
    assert Address.parse(text) == address


def test_an_origin_is_spelt_as_a_browser_sends_it():
    assert parse_origin("HTTPS://App.Example:443/") == "https://app.example"
    for text in ("*", "app.example", "https://app.example/page"):
        with pytest.raises(InvalidInput):
            parse_origin(text)
