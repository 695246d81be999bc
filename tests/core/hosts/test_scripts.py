"""The scripts that run in a target, with each kind of sh and whatever an image's environment sets."""

import os
import secrets
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from runwatch.core.hosts.docker.execs import AWAIT_SIZE_SCRIPT
from runwatch.core.hosts.sandboxes import PRIVATE_FOLDER
from runwatch.core.hosts.ssh.dialer import FIND_ENGINE
from runwatch.core.model.sandboxes import WORKDIR, Sandbox, SandboxState
from tests.core.hosts.helpers import execute
from tests.lab import images
from tests.lab.environments import ENVIRONMENTS, NOISY, SHELL_IMAGES, STRICT, as_options
from tests.programs import require
from tests.waiting import until

pytestmark = pytest.mark.one_of("image")
on_each_shell = pytest.mark.parametrize("image", SHELL_IMAGES)
in_each_environment = pytest.mark.parametrize("environment", ENVIRONMENTS)

# Any shell sets these as it starts, before a script can do anything.
SHELLS_OWN = {"_", "IFS", "PWD", "OLDPWD", "SHLVL", "BASH_VERSION"}


@pytest.fixture
def host(registry, engine):
    return registry.at("box", engine.endpoint())


@pytest.fixture
def create_sandbox(run, host, engine, image, environment):
    """Return a function that starts a sandbox from an image with these variables, and gives its container."""
    tag, containers = f"runwatch-test/{secrets.token_hex(4)}", []
    options = (*as_options(ENVIRONMENTS[environment]), "--user", "nobody")
    origin = engine.docker("create", *options, image, "/bin/true")
    engine.docker("commit", origin, tag)
    engine.remove(origin)

    def create(seconds):
        now, name = datetime.now(UTC), secrets.token_hex(6)
        sandbox = Sandbox(
            id=name,
            name=name,
            host="box",
            target=f"box/{name}",
            state=SandboxState.CREATING,
            image=tag,
            principal="owner",
            created_at=now,
            expires_at=now + timedelta(seconds=seconds),
            max_expires_at=now + timedelta(hours=1),
            network=False,
        )
        containers.append(run(host.sandboxes.create(sandbox)))
        return containers[-1]

    yield create
    engine.remove(*containers)
    engine.docker("rmi", "--force", tag)


def is_running(engine, container):
    return engine.docker("inspect", "--format", "{{.State.Running}}", container, check=False) == "true"


def read_time(engine, container, name):
    """Return one of the keeper's times, in hundredths of a second, once it has written that."""
    command = ("exec", container, "/bin/cat", f"{PRIVATE_FOLDER}/{name}")
    return int(until(lambda: engine.docker(*command, check=False), f"the keeper's {name}").partition("|")[0])


def uptime(engine, container):
    return float(engine.execute(container, "/bin/cat", "/proc/uptime").split()[0]) * 100


@on_each_shell
@in_each_environment
def test_a_new_sandbox_has_its_deadline(engine, create_sandbox):
    container = create_sandbox(seconds=600)
    assert read_time(engine, container, "last") - read_time(engine, container, "deadline") == 3000 * 100


@on_each_shell
@in_each_environment
def test_a_new_sandbox_belongs_to_its_images_user(engine, create_sandbox):
    container = create_sandbox(seconds=600)
    assert engine.execute(container, "/bin/stat", "-c", "%u", WORKDIR) == "65534"


@on_each_shell
@in_each_environment
@pytest.mark.slow
def test_the_keeper_ends_a_sandbox_at_its_deadline_and_keeps_one_that_was_extended(engine, create_sandbox):
    extended = create_sandbox(seconds=3)
    first_deadline = read_time(engine, extended, "deadline")
    later = first_deadline + 600 * 100
    write = ("/bin/dd", f"of={PRIVATE_FOLDER}/deadline")
    engine.docker("exec", "-i", extended, *write, input=f"{later}|{later}\n".encode())

    plain = create_sandbox(seconds=3)
    deadline = read_time(engine, plain, "deadline")
    until(lambda: not is_running(engine, plain), "the sandbox to end")
    assert is_running(engine, extended)
    assert uptime(engine, extended) > deadline > first_deadline


def variables(listing):
    pairs = (line.partition("=") for line in listing.splitlines())
    return {name: value for name, _, value in pairs if name.isidentifier() and name not in SHELLS_OWN}


@on_each_shell
@in_each_environment
def test_waiting_for_a_size_leaves_the_environment_as_it_is(engine, start_container, image, environment):
    options = as_options(ENVIRONMENTS[environment])
    name = start_container(engine, image, *options, command=("/bin/sleep", "100000"))
    gated = engine.execute(name, "/bin/sh", "-c", AWAIT_SIZE_SCRIPT, "sh", "mark", "/bin/env")
    assert gated.startswith("mark")
    assert variables(gated.removeprefix("mark")) == variables(engine.execute(name, "/bin/env"))


@on_each_shell
@pytest.mark.parametrize("environment", ["plain", "strict"])
def test_a_program_starts_on_a_terminal_of_its_size(run, host, engine, start_container, image, environment):
    name = start_container(engine, image, *as_options(ENVIRONMENTS[environment]))
    assert run(execute(host, name, "stty", "size", terminal=(31, 97))) == (b"31 97\r\n", b"", 0)


@pytest.mark.parametrize("options", [STRICT["SHELLOPTS"].replace(":onecmd", ""), NOISY["SHELLOPTS"]])
def test_a_servers_engine_is_found_whatever_options_its_sh_has(tmp_path, options):
    (tmp_path / "sh").symlink_to(images.require_bash44())
    (tmp_path / "id").symlink_to(require("id"))  # and no `docker`, so that asking it fails
    env = {"PATH": os.fspath(tmp_path), "SHELLOPTS": options, "XDG_RUNTIME_DIR": os.fspath(tmp_path)}
    done = subprocess.run(["sh", "-s", ""], input=FIND_ENGINE, env=env, capture_output=True, text=True)
    assert done.stdout.split()[0::2] == ["runwatch-engine", "docker"]
