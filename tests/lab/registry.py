"""A real registry that asks for a login, on the loopback of a lab's engine."""

import json
from contextlib import contextmanager

from tests.lab import images
from tests.programs import require
from tests.waiting import until

ADDRESS = "127.0.0.1:5000"
USER, PASSWORD = "reader", "open sesame"
PASSWORD_HASH = "$2b$04$yT92OD9v9FH4cKlzwS5wUuYYb7sB9pMIiuh96KtiD9l38qgfxMgQ2"


@contextmanager
def registry(lab, folder):
    """Yields its container's name. `folder` gets a config.json with the login, by `docker login`."""
    program = require("docker-registry")
    (folder / "passwords").write_text(f"{USER}:{PASSWORD_HASH}\n")
    settings = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": "/store"}},
        "http": {"addr": ADDRESS},
        "auth": {"htpasswd": {"realm": "lab", "path": "/given/passwords"}},
    }
    (folder / "registry.yml").write_text(json.dumps(settings))
    options = ("--network", "host", "-v", f"{program}:/registry:ro", "-v", f"{folder}:/given:ro")
    name = lab.container(images.GNU, *options, command=("/registry", "serve", "/given/registry.yml"))
    try:
        login = ("--config", folder, "login", "--username", USER, "--password-stdin", ADDRESS)
        until(lambda: "Succeeded" in lab.docker(*login, input=PASSWORD.encode(), check=False), "the registry")
        yield name
    finally:
        lab.remove(name)
