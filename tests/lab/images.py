"""Images made from this machine's own programs, so that nothing is pulled."""

import functools
import importlib.util
import io
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

BUSYBOX = "runwatch-test/busybox"  # ash
GNU = "runwatch-test/gnu"  # dash as sh, with bash, coreutils, grep, sed and setsid
BASH = "runwatch-test/bash"  # the same, with bash as sh
NOSHELL = "runwatch-test/noshell"  # sleep, echo, seq and cat alone
RELAYS = "runwatch-test/relays"  # dash and a few tools; each of RELAY_FOLDERS can be put on its PATH
PYTHON = "runwatch-test/python"  # GNU, with python3: stands in for the default image of a sandbox
ALL = (BUSYBOX, GNU, BASH, NOSHELL, RELAYS, PYTHON)

# Each is a folder in /opt, with these programs under these names.
RELAY_FOLDERS = {
    "socat": {"socat": "socat"},
    "python3": {"python3": "python3"},
    "nc-openbsd": {"nc": "nc.openbsd"},
    "nc-traditional": {"nc": "nc.traditional"},
    "nc-nmap": {"nc": "ncat"},
    "bash-perl": {"bash": "bash", "perl": "perl"},
    "bash": {"bash": "bash"},
}
SYSTEM_PATH = "/usr/bin:/bin"
UNUSED_MODULES = re.compile(r"/(test|config-[^/]*|lib2to3|distutils|ensurepip|pydoc_data|unittest|tkinter)$")

GNU_PROGRAMS = """
    dash bash grep sed setsid find xargs tar
    [ base64 basename cat chgrp chmod chown cksum cmp comm cp cut date dd df dirname du echo env expr false
    fold head id kill ln ls md5sum mkdir mkfifo mknod mktemp mv nice nl nohup nproc od paste printenv printf
    pwd readlink realpath rm rmdir seq sha1sum sha256sum shuf sleep sort split stat stdbuf stty sync tac tail
    tee test timeout touch tr true truncate tty uname uniq unlink wc whoami yes
"""
ACCOUNTS = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/sh\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
}


def archive(image):
    """The image's root, as `docker import` takes it."""
    folders, others = {}, {}
    if image in (GNU, BASH, PYTHON):
        programs = {name: path for name in GNU_PROGRAMS.split() if (path := shutil.which(name))}
        links = {"sh": "bash" if image == BASH else "dash"}
        if image == PYTHON:
            folders, others = _python_folders(), {"bin/python3": _system("python3")}
    elif image == BUSYBOX:
        programs = {"busybox": shutil.which("busybox")}
        names = subprocess.check_output(["busybox", "--list"], text=True).split()
        links = {name: "busybox" for name in names if name != "busybox"}
    elif image == RELAYS:
        programs = {
            name: shutil.which(name) for name in ("dash", "cat", "dd", "grep", "ls", "sleep", "uname")
        }
        links, folders = {"sh": "dash"}, _python_folders()
        for folder, names in RELAY_FOLDERS.items():
            others |= {f"opt/{folder}/{name}": _system(program) for name, program in names.items()}
    else:
        programs, links = dict.fromkeys(("sleep", "echo", "seq", "cat"), shutil.which("busybox")), {}

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:

        def add(name, mode, content=b"", kind=tarfile.REGTYPE, link=""):
            entry = tarfile.TarInfo(name)
            entry.mode, entry.size, entry.type, entry.linkname = mode, len(content), kind, link
            tar.addfile(entry, io.BytesIO(content))

        for name, mode in {"bin": 0o755, "etc": 0o755, "usr": 0o755, "root": 0o700, "tmp": 0o1777}.items():
            add(name, mode, kind=tarfile.DIRTYPE)
        add("usr/bin", 0o777, kind=tarfile.SYMTYPE, link="../bin")
        for name, text in ACCOUNTS.items():
            add(name, 0o644, text.encode())
        for name, path in programs.items():
            add(f"bin/{name}", 0o755, Path(path).read_bytes())
        for name, program in links.items():
            add(f"bin/{name}", 0o777, kind=tarfile.SYMTYPE, link=program)
        for name, path in others.items():
            add(name, 0o755, Path(path).read_bytes())
        for name, path in folders.items():
            tar.add(path, name, filter=lambda entry: None if UNUSED_MODULES.search(entry.name) else entry)
        modules = [str(file) for path in folders.values() for file in path.glob("lib-dynload/_ssl*.so")]
        for library in _libraries((*programs.values(), *others.values(), *modules)):
            add(library.lstrip("/"), 0o755, Path(library).read_bytes())
    return buffer.getvalue()


def _system(program):
    path = shutil.which(program, path=SYSTEM_PATH)
    assert path, f"{program} not found; install tests/lab/packages.txt"
    return path


def _python_folders():
    """The standard library of the system's Python, and websockets."""
    where = [_system("python3"), "-I", "-c", "import os; print(os.path.dirname(os.__file__))"]
    library = Path(subprocess.check_output(where, text=True).strip())
    websockets = Path(importlib.util.find_spec("websockets").origin).parent
    return {str(library).lstrip("/"): library, str(library / "websockets").lstrip("/"): websockets}


@functools.cache
def _libraries(programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return sorted(set(re.findall(r"(/\S+) \(0x", listing)))
