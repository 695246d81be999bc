"""Images made from this machine's own programs, so that nothing is pulled."""

import functools
import importlib.util
import io
import re
import subprocess
import sys
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.programs import require

BUSYBOX = "runwatch-test/busybox"  # ash
GNU = "runwatch-test/gnu"  # dash as sh, with bash, coreutils, grep, sed and setsid
BASH = "runwatch-test/bash"  # the same, with bash as sh
BASH44 = "runwatch-test/bash44"  # the same, with bash 4.4 as bash and sh
NOSHELL = "runwatch-test/noshell"  # sleep, echo, seq and cat, and HIDDEN_SHELL for the tests' own use
PYTHON = "runwatch-test/python"  # GNU, with python3: stands in for the default image of a sandbox
POSTGRES = "runwatch-test/postgres"  # GNU, with PostgreSQL and gzip: see postgres.py
ALL = (BUSYBOX, GNU, BASH, BASH44, NOSHELL, PYTHON, POSTGRES)

SYSTEM_PATH = "/usr/bin:/bin"
HIDDEN_SHELL = "/opt/ash"  # which runs its own applets, and where runwatch does not look
BASH44_FOLDER = (Path(__file__).parents[2] / ".venv/bash44").resolve()  # where `make bash44` puts it
UNUSED_MODULES = re.compile(r"/(test|config-[^/]*|lib2to3|distutils|ensurepip|pydoc_data|unittest|tkinter)$")

GNU_PROGRAMS = """
    dash bash grep sed setsid find xargs tar
    [ base64 basename cat chgrp chmod chown cksum cmp comm cp cut date dd df dirname du echo env expr false
    fold head id kill ln ls md5sum mkdir mkfifo mknod mktemp mv nice nl nohup nproc od paste printenv printf
    pwd readlink realpath rm rmdir seq sha1sum sha256sum shuf sleep sort split stat stdbuf stty sync tac tail
    tee test timeout touch tr true truncate tty uname uniq unlink wc whoami yes
"""
POSTGRES_PROGRAMS = ("postgres", "initdb", "psql", "pg_dump", "pg_isready")
ACCOUNTS = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/sh\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
}


@dataclass
class Contents:
    """What an image holds. Each key is a path in the image, with no leading slash."""

    programs: dict = field(default_factory=dict)  # files of this machine, which bring their libraries
    folders: dict = field(default_factory=dict)  # folders of this machine
    links: dict = field(default_factory=dict)
    texts: dict = field(default_factory=ACCOUNTS.copy)


def archive(image):
    """Return the image's root, as `docker import` takes it. Skip the test if a program for it is missing."""
    if sys.platform != "linux":
        pytest.skip("the tests' images are made from this machine's programs, which takes Linux")
    require("ldd")
    builders = {
        BUSYBOX: _busybox,
        GNU: _gnu,
        BASH: _bash,
        BASH44: _bash44,
        NOSHELL: _noshell,
        PYTHON: _python,
        POSTGRES: _postgres,
    }
    return _pack(builders[image]())


def require_bash44():
    """Return the path of bash 4.4, or skip the test."""
    return require("bash", path=BASH44_FOLDER / "bin", remedy="run `make bash44` for its version 4.4")


def _busybox():
    busybox = require("busybox")
    names = subprocess.check_output([busybox, "--list"], text=True).split()
    links = {f"bin/{name}": "busybox" for name in names if name != "busybox"}
    return Contents({"bin/busybox": busybox}, links=links)


def _noshell():
    paths = ("bin/sleep", "bin/echo", "bin/seq", "bin/cat", HIDDEN_SHELL.lstrip("/"))
    return Contents(dict.fromkeys(paths, require("busybox")))


def _gnu():
    return Contents(_in_bin(*GNU_PROGRAMS.split()), links={"bin/sh": "dash"})


def _bash():
    contents = _gnu()
    contents.links["bin/sh"] = "bash"
    return contents


def _bash44():
    contents = _bash()
    contents.programs["bin/bash"] = require_bash44()
    return contents


def _python():
    contents = _gnu()
    contents.programs["bin/python3"] = require("python3", path=SYSTEM_PATH)
    contents.folders |= _python_folders()
    return contents


def _python_folders():
    """Return the standard library of the system's Python, and websockets."""
    python = require("python3", path=SYSTEM_PATH)
    where = [python, "-I", "-c", "import os; print(os.path.dirname(os.__file__))"]
    library = Path(subprocess.check_output(where, text=True).strip())
    websockets = Path(importlib.util.find_spec("websockets").origin).parent
    return {_inside(library): library, _inside(library / "websockets"): websockets}


def _postgres():
    contents = _gnu()
    contents.programs |= _in_bin("gzip", "setpriv")
    # Debian keeps these off the PATH, and they find their other files from where they are.
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    home = Path(require(*POSTGRES_PROGRAMS, path=":".join(map(str, versions)))).parents[1]
    for name in POSTGRES_PROGRAMS:
        contents.programs[_inside(home / "bin" / name)] = home / "bin" / name
        contents.links[f"bin/{name}"] = str(home / "bin" / name)
    for name in ("plpgsql.so", "dict_snowball.so"):  # initdb loads these
        contents.programs[_inside(home / "lib" / name)] = home / "lib" / name
    shared = Path("/usr/share/postgresql", home.name)
    contents.folders[_inside(shared)] = shared
    contents.texts["etc/passwd"] += "postgres:x:999:999:postgres:/var/lib/postgresql:/bin/sh\n"
    contents.texts["etc/group"] += "postgres:x:999:\n"
    return contents


def _in_bin(*names):
    require(*names)  # all at once, so that a skip names each that is missing
    return {f"bin/{name}": require(name) for name in names}


def _inside(path):
    return str(path).lstrip("/")


def _pack(contents):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:

        def add(name, mode, content=b"", kind=tarfile.REGTYPE, link=""):
            entry = tarfile.TarInfo(name)
            entry.mode, entry.size, entry.type, entry.linkname = mode, len(content), kind, link
            tar.addfile(entry, io.BytesIO(content))

        for name, mode in {"bin": 0o755, "etc": 0o755, "usr": 0o755, "root": 0o700, "tmp": 0o1777}.items():
            add(name, mode, kind=tarfile.DIRTYPE)
        add("usr/bin", 0o777, kind=tarfile.SYMTYPE, link="../bin")
        for name, text in contents.texts.items():
            add(name, 0o644, text.encode())
        for name, path in contents.programs.items():
            add(name, 0o755, Path(path).read_bytes())
        for name, target in contents.links.items():
            add(name, 0o777, kind=tarfile.SYMTYPE, link=target)
        for name, path in contents.folders.items():
            tar.add(path, name, filter=lambda entry: None if UNUSED_MODULES.search(entry.name) else entry)
        modules = [file for path in contents.folders.values() for file in path.glob("lib-dynload/_ssl*.so")]
        for library in _libraries((*contents.programs.values(), *modules)):
            # Bash 4.4 looks for its own libraries in ../lib.
            name = f"lib/{library.name}" if library.is_relative_to(BASH44_FOLDER) else _inside(library)
            add(name, 0o755, library.read_bytes())
    return buffer.getvalue()


@functools.cache
def _libraries(programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return sorted(set(map(Path, re.findall(r"(/\S+) \(0x", listing))))
