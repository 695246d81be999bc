"""Rebuilds the pictures in this folder from the real dashboard, with real runs in real containers.

It starts the tests' two private engines, one of them behind SSH, so it needs what they need (tests/lab).
"""

import os
import re
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from runwatch.core.client.aio import AsyncClient  # noqa: E402
from runwatch.core.client.blocking import Client  # noqa: E402
from runwatch.core.model.hosts import Endpoint  # noqa: E402
from runwatch.core.model.requests.hosts import AddHost  # noqa: E402
from runwatch.core.model.requests.runs import StartRun, WaitRun  # noqa: E402
from runwatch.core.model.runs import RunSpec  # noqa: E402
from runwatch.tui.app import VIA, Dashboard  # noqa: E402
from tests.lab.lab import Lab, LabUnavailable  # noqa: E402
from tests.tui.driving import burst, drive, see  # noqa: E402

SIZE = (120, 29)


def add_containers(lab, *names):
    for name in names:
        lab.container(name=name)
        for script in (HERE / "samples").iterdir():
            path = f"/bin/{script.stem}"
            lab.docker(
                "exec", "-i", name, "sh", "-c", f"cat >{path}; chmod +x {path}", input=script.read_bytes()
            )


def start_runs(client):
    def start(target, text, timeout_ms=None):
        spec = RunSpec(target=target, command=("sh", "-c", text), timeout_ms=timeout_ms)
        return client.call(StartRun(spec)).id

    for run in (
        ("prod/shop-cache-1", "du -sh /tmp"),
        ("prod/shop-db-1", "tar czf /tmp/b.tgz /bin"),
        ("prod/shop-db-1", "sleep 60", 3000),
        ("docker/api", "check-cart --all"),
    ):
        client.call(WaitRun(start(*run)))
    start("docker/worker", "nc -l -p 8080")
    start("prod/shop-web-1", "migrate --to 0042", 30_000)


def standalone(svg):
    """With no fonts to fetch, and with the spaces that viewers other than browsers would drop."""
    svg = re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "Fira Code, Menlo, DejaVu Sans Mono, Consolas, monospace")
    return re.sub(r"terminal-\d+", "terminal", svg).replace("<svg ", '<svg xml:space="preserve" ', 1)


async def take_pictures(pilot):
    async def save(name):
        await pilot.pause()
        (HERE / f"{name}.svg").write_text(standalone(pilot.app.export_screenshot(simplify=True)))

    await see(pilot, "shop-cache-1", "mailer", " 60%")
    await save("dashboard")
    await pilot.press("x")
    burst(pilot, list("migrate --check"), "tab", "tab", "tab", list("LOG_LEVEL=debug"), "tab", list("10m"))
    await see(pilot, "10m")
    await save("launch")
    await pilot.press("escape", "2", "down", "down")
    await see(pilot, "run.end · failed")
    await save("audit")
    await pilot.press("1", "down", "down", "t")
    await see(pilot, "exit 3 after")
    await save("light")


def main():
    with (
        Lab() as near,
        Lab() as far,
        tempfile.TemporaryDirectory() as home,
        Client(home, via="cli") as client,
    ):
        os.environ.pop("DOCKER_CONTEXT", None)
        os.environ.pop("NO_COLOR", None)
        os.environ["DOCKER_HOST"] = near.docker_host
        add_containers(near, "api", "worker", "mailer")
        near.docker("stop", "mailer")
        add_containers(far, "shop-web-1", "shop-web-2", "shop-db-1", "shop-cache-1")
        try:
            client.call(AddHost("prod", Endpoint(url=far.ssh_url, ssh_config=str(far.ssh_config))))
            start_runs(client)
            drive(Dashboard(AsyncClient(home, via=VIA)), take_pictures, SIZE)
        finally:
            client.stop_supervisor()


if __name__ == "__main__":
    try:
        main()
    except LabUnavailable as reason:
        sys.exit(f"no screenshots: {reason}")
