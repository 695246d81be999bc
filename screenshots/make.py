"""Rebuilds the pictures in this folder from the real dashboard, with real runs in real containers.

It starts the tests' private engines, two of them behind SSH, so it needs what they need (tests/lab).
"""

# ruff: noqa: E402  # the tests can be imported only once their folder is on the path

import os
import re
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import AddWorkspace, Approval, CreateToken, Role, Workspace
from runwatch.core.model.hosts import AddHost, EditHost, Endpoint
from runwatch.core.model.previews import OpenPreview
from runwatch.core.model.runs import RunSpec, StartRun, WaitRun
from runwatch.core.model.sandboxes import CreateSandbox, SandboxSpec, TakeSnapshot, Volume
from runwatch.tui.app import VIA, Dashboard
from tests.lab import images
from tests.lab.lab import Lab, LabUnavailable
from tests.tui.driving import burst, drive, see, see_no
from tests.tui.pacing import paced

SIZE, SMALL = (120, 32), (80, 24)
IMAGE = "shop:2.4"  # the lab's busybox, under a name that fits its column
SHOP = ("web-1", "web-2", "db-1", "cache-1")
SETTINGS = f"""
[sandboxes]
image = "{IMAGE}"

[flavors.small]
cpus = 1
memory = "512MiB"

[workspaces.shop.secrets]
DB_PASSWORD = "only-an-example"
"""


def add_containers(lab, names, project=None):
    """Start a container for each name, with the sample scripts in /bin, in a Compose project if given."""
    lab.docker("tag", images.BUSYBOX, IMAGE)
    for name in names:
        labels = {"project": project, "service": name.rpartition("-")[0]} if project else {}
        options = [f"--label=com.docker.compose.{label}={value}" for label, value in labels.items()]
        name = lab.container(IMAGE, *options, name=f"{project}-{name}" if project else name)
        for script in (HERE / "samples").iterdir():
            path = f"/bin/{script.stem}"
            lab.docker(
                "exec", "-i", name, "sh", "-c", f"cat >{path}; chmod +x {path}", input=script.read_bytes()
            )


def start_runs(client):
    """Make a short history, and leave four runs going."""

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
    start("docker/worker", "work mail")
    start("staging/shop-web-1", "work thumbnails")
    start("prod/shop-web-2", "work invoices")
    start("prod/shop-web-1", "migrate --to 0042", 30_000)


def add_sandboxes(client):
    def create(name, **spec):
        *_, last = client.stream(CreateSandbox(SandboxSpec(name=name, **spec)))
        return last.sandbox

    volumes, env = (Volume("wheels", "/wheels", read_only=True),), {"LOG_LEVEL": "debug"}
    first = create("calm-orbit", ttl_ms=42 * 60_000, flavor="small", network=False, volumes=volumes, env=env)
    create("nightly-eval", host="staging", ttl_ms=8 * 3_600_000)
    create("quiet-fern", ttl_ms=5 * 60_000)
    client.call(TakeSnapshot(first.id))
    client.call(OpenPreview(first.target, 8000))


def portable_svg(svg):
    """Return a picture with no fonts to fetch, and with the spaces that some viewers would drop."""
    svg = re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "Fira Code, Menlo, DejaVu Sans Mono, Consolas, monospace")
    svg = svg.replace("font-size: 20px", "font-size: 19.83px")  # fits the cells where textLength is ignored
    return re.sub(r"terminal-\d+", "terminal", svg).replace("<svg ", '<svg xml:space="preserve" ', 1)


async def save(pilot, name):
    pilot.app.clear_notifications()
    await pilot.pause()
    (HERE / f"{name}.svg").write_text(portable_svg(pilot.app.export_screenshot(simplify=True)))


async def picture_runs(pilot):
    await see(pilot, "shop-cache-1", "mailer", "0033_carts")
    await pilot.press("p", *["down"] * 4)
    await see(pilot, "FAIL", " 30%")
    await save(pilot, "dashboard")
    await pilot.press("p", "P", "home", "down")
    await see(pilot, "thumbnails #", "invoices #", "mail #")
    await save(pilot, "grid")
    await pilot.press("U", "home")
    await see(pilot, "0041_order_events")
    burst(pilot, "z", "slash", list("order"), "enter")
    await see(pilot, "of 3 matches")
    await save(pilot, "search")
    await pilot.press("escape", "escape", "escape", "x")
    burst(
        pilot,
        list("migrate --check"),
        "tab",
        "tab",
        "tab",
        list("LOG_LEVEL=debug"),
        "tab",
        list("10m"),
        "ctrl+o",
    )
    await see(pilot, "10m", "Idle timeout")
    await save(pilot, "launch")
    burst(
        pilot,
        "ctrl+l",
        "shift+tab",
        list("*/shop-*,api,worker"),
        "enter",
        list("check-disk"),
        "tab",
        list("4"),
        "enter",
    )
    await see(pilot, "4 at a time")
    await pilot.press("y")
    await see(pilot, "10 of 10 ended")
    await save(pilot, "batch")
    await pilot.press("escape")


async def picture_tabs(pilot):
    await pilot.press("2")
    await see(pilot, "shop-cache-1", "%")
    await pilot.press("end", "up", "up")
    await see(pilot, "Memory", "▁▁▁▁")
    await save(pilot, "targets")
    await pilot.press("3")
    await see(pilot, "✓ healthy", "Snapshots", "Previews")
    await save(pilot, "sandboxes")
    await pilot.press("4")
    await see(pilot, "run.start")
    await save(pilot, "audit")
    await pilot.press("5", "down", "down")
    await see(pilot, "staging", " ms")
    await save(pilot, "hosts")
    await pilot.press("1")


async def picture_themes(pilot):
    await pilot.resize_terminal(*SMALL)
    burst(pilot, "slash", list("check-cart"), "enter")
    await see(pilot, "1 found", "FAIL")
    await pilot.press("escape")
    await see_no(pilot, "1 found")
    for name in pilot.app.theme_names:
        pilot.app.switch_theme(name)
        await pilot.pause()
        await save(pilot, f"theme-{name}")


async def take_pictures(pilot):
    for pictures in (picture_runs, picture_tabs, picture_themes):
        await pictures(pilot)


def add_workspace(client):
    """Add the workspace `shop`, and return a token for each of its users, by name."""
    workspace = Workspace(
        name="shop",
        targets=("prod/shop-*",),
        sandbox_host="staging",
        images=(IMAGE,),
        cpus=1,
        memory_bytes=512 << 20,
        max_ttl_ms=4 * 3_600_000,
        approval=Approval.ALWAYS,
        allow=(("check-disk",), ("work", "...")),
    )
    client.call(AddWorkspace(workspace))
    roles = {"support": Role.VIEWER, "oncall": Role.OPERATOR, "lead": Role.ADMIN}
    month = 30 * 24 * 3_600_000
    return {name: client.call(CreateToken(name, "shop", role, month)).token for name, role in roles.items()}


def ask_for_runs(client):
    """As an operator, start some runs that are allowed at once, and two that wait for approval."""

    def start(target, *command, **options):
        return client.call(StartRun(RunSpec(target=f"prod/{target}", command=command, **options))).id

    for target in ("shop-web-1", "shop-db-1"):
        client.call(WaitRun(start(target, "check-disk")))
    options = {
        "user": "nobody",
        "workdir": "/tmp",
        "env": {"MODE": "dry\u200b"},
        "secret_names": ("DB_PASSWORD",),
    }
    run = start("shop-db-1", "psql", "--single-transaction", "shop", stdin=True, **options)
    client.write_input(run, [b"update carts\n\tset state = 'expired'\n\twhere age > 30;\r\nvacuum carts;\n"])
    start("shop-web-1", "migrate", "--to", "0043")
    start("shop-web-2", "work", "invoices")


async def picture_viewer(pilot):
    await see(pilot, "support · viewer", "shop-cache-1", "invoices #4110")
    await save(pilot, "viewer")


async def picture_operator(pilot):
    await see(pilot, "shop-cache-1", "invoices #")
    await pilot.press("W")
    await see(pilot, "DB_PASSWORD")
    await save(pilot, "who-i-am")


async def picture_admin(pilot):
    await see(pilot, "Inbox  2")
    await pilot.press("6", "enter")
    await see(pilot, "vacuum carts", "a approve")
    await save(pilot, "inbox")


def picture_workspace(client, home):
    """Take the pictures that show the dashboard as a viewer, an operator and an admin see it."""
    tokens = add_workspace(client)
    with SupervisorClient(home, via="cli", token=tokens["oncall"]) as oncall:
        ask_for_runs(oncall)
    for name, pictures in {
        "support": picture_viewer,
        "oncall": picture_operator,
        "lead": picture_admin,
    }.items():
        drive(Dashboard(AsyncSupervisorClient(home, via=VIA, token=tokens[name])), pictures, SIZE)


@contextmanager
def tidy_addresses(local, **remote):
    """Yield a socket and an SSH config with plain names for the engines, since the pictures show them."""
    folder = Path("/run/example")
    folder.mkdir()
    try:
        (folder / "docker.sock").symlink_to(local.docker_host.removeprefix("unix://"))
        hosts = (
            lab.ssh_config.read_text().replace("Host lab", f"Host {name}") for name, lab in remote.items()
        )
        (folder / "ssh_config").write_text("".join(hosts))
        yield f"unix://{folder}/docker.sock", str(folder / "ssh_config")
    finally:
        shutil.rmtree(folder)


def main():
    with (
        paced(),
        Lab() as local,
        Lab() as prod,
        Lab() as staging,
        tempfile.TemporaryDirectory() as home,
        SupervisorClient(home, via="cli") as client,
        tidy_addresses(local, prod=prod, staging=staging) as (docker_host, ssh_config),
    ):
        os.environ.pop("DOCKER_CONTEXT", None)
        os.environ.pop("NO_COLOR", None)
        os.environ["DOCKER_HOST"] = docker_host
        Path(home, "config.toml").write_text(SETTINGS)
        add_containers(local, ("api", "worker", "mailer"))
        local.docker("stop", "mailer")
        try:
            for name, lab, color in (("prod", prod, "orange"), ("staging", staging, "cyan")):
                add_containers(lab, SHOP, "shop")
                lab.docker("exec", "shop-db-1", "touch", "/tmp/full")
                client.call(AddHost(name, Endpoint(url=f"ssh://{name}", ssh_config=ssh_config)))
                client.call(EditHost(name, color=color))
            add_sandboxes(client)
            start_runs(client)
            drive(Dashboard(AsyncSupervisorClient(home, via=VIA)), take_pictures, SIZE)
            picture_workspace(client, home)
        finally:
            client.stop_supervisor()


if __name__ == "__main__":
    try:
        main()
    except LabUnavailable as reason:
        sys.exit(f"no screenshots: {reason}")
