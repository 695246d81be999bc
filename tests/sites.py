"""A target on a real host, with a supervisor of its own, as the tests of runs use it."""

import os
import signal
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.connection import supervisor_alive
from runwatch.core.model.hosts import AddHost, Capability, EditHost, Endpoint, ListHosts
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import (
    CancelRun,
    FollowRun,
    GetRun,
    Launch,
    ListRuns,
    Run,
    RunSpec,
    StartRun,
    WaitRun,
)
from runwatch.core.model.supervisor import GetStatus
from tests.lab import images
from tests.waiting import until

# Values for `over_ssh`: by asyncssh, which True also means, and by the user's own `ssh`.
ROUTES = ASYNCSSH, OPENSSH = "ssh", "openssh"
TAKES_OPENSSH = "NumberOfPasswordPrompts 2"  # a line of an SSH config that changes nothing else
# Between them they cover each kind of host and each kind of sh.
KINDS = {
    "local": (None, None),
    "local-not-isolated": (None, None),
    "docker-ash": ("engine", images.BUSYBOX),
    "docker-bash": ("engine", images.BASH),
    "ssh-dash": ("remote", images.GNU),
}
# These run the fault suite, and every other test only where RUNWATCH_TEST_SITES names them.
FURTHER_KINDS = {
    "docker-noshell": ("engine", images.NOSHELL),
    "docker-hardened": ("engine", images.BUSYBOX),
    "ssh-noshell": ("remote", images.NOSHELL),
    "ssh-hardened": ("remote", images.GNU),
    "openssh-dash": ("remote", images.GNU),
    "ssh-server": ("remote", None),
    "openssh-server": ("remote", None),
    "podman-ash": ("podman", images.BUSYBOX),
    "podman-noshell": ("podman", images.NOSHELL),
    "podman-hardened": ("podman", images.BUSYBOX),
    "ssh-rootless-podman-dash": ("rootless_podman", images.GNU),
    "kubernetes-ash": ("cluster", images.BUSYBOX),
    "kubernetes-dash": ("cluster", images.GNU),
    "kubernetes-hardened": ("cluster", images.BUSYBOX),
}
# These have no runner: it is turned off, or can't be had.
DIRECT_KINDS = {
    "local-direct": (None, None),
    "local-not-isolated-direct": (None, None),
    "docker-ash-direct": ("engine", images.BUSYBOX),
    "docker-bash44-direct": ("engine", images.BASH44),
    "ssh-dash-direct": ("remote", images.GNU),
    "openssh-dash-direct": ("remote", images.GNU),
    "podman-ash-direct": ("podman", images.BUSYBOX),
    "kubernetes-hardened-direct": ("cluster", images.BUSYBOX),
}
SHELL_LESS_DIRECT_KINDS = {
    "ssh-noshell-hardened": ("remote", images.NOSHELL),
    "kubernetes-noshell": ("cluster", images.NOSHELL),
}
HARDENED = ("--read-only", "--user", "nobody", "--cap-drop", "ALL", "--security-opt", "no-new-privileges")
HARDENED_POD = {
    "securityContext": {
        "readOnlyRootFilesystem": True,
        "runAsUser": 65534,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    },
    "workingDir": "/dev/shm",
}
ALL_KINDS = KINDS | FURTHER_KINDS | DIRECT_KINDS | SHELL_LESS_DIRECT_KINDS
if chosen := os.environ.get("RUNWATCH_TEST_SITES"):
    KINDS = {kind: ALL_KINDS[kind] for kind in chosen.split(",")}
    FURTHER_KINDS = {}


def ssh_endpoint(config, route=ASYNCSSH, url="ssh://lab"):
    if route == OPENSSH:
        plain, config = config, config.with_name(f"{config.name}.openssh")
        config.write_text(f"{TAKES_OPENSSH}\n{plain.read_text()}")
    return Endpoint(url=url, ssh_config=str(config))


def route_of(kind):
    return next((route for route in ROUTES if kind.partition("-")[0] == route), False)


class Result(NamedTuple):
    run: Run
    events: list

    def of(self, stream):
        return b"".join(event.data for event in self.events if event.stream is stream)

    stdout = property(lambda self: self.of(Stream.STDOUT))
    stderr = property(lambda self: self.of(Stream.STDERR))
    remarks = property(lambda self: self.of(Stream.SYSTEM).decode())
    ending = property(lambda self: (self.run.status, self.run.exit_code))


class Site:
    """Without a lab, its commands may run on this very machine: they must keep to their working directory."""

    def __init__(self, home, lab=None, container=None, over_ssh=False, shell="sh"):
        self.home, self.lab, self.container = Path(home), lab, container
        self.shell = shell
        self.client = SupervisorClient(home)
        self.target = "local/scratch"
        if lab:
            host = "far" if over_ssh else "near"
            if host not in [known.name for known in self.call(ListHosts())]:
                remote = over_ssh and ssh_endpoint(lab.ssh_config, over_ssh, lab.ssh_url)
                self.call(AddHost(host, remote or lab.endpoint()))
            self.target = f"{host}/{container}"

    @property
    def isolated(self):
        return Capability.ISOLATION in self.call(ListHosts())[0].capabilities

    def call(self, request):
        return self.client.call(request)

    def start(self, command, *, secrets=None, key=None, attach=False, **options):
        """Text is run by sh, and a list as it is."""
        argv = (self.shell, "-c", command) if isinstance(command, str) else tuple(command)
        spec = RunSpec(target=self.target, command=argv, secret_names=tuple(secrets or ()), **options)
        return self.call(StartRun(spec, Launch(secrets=secrets or {}, key=key, attach=attach)))

    def follow(self, run, **options):
        with SupervisorClient(self.home, token=self.client.token) as client:
            yield from client.stream(FollowRun(run.id, **options))

    def result(self, run, **options):
        replies = list(self.follow(run, **options))
        return Result(replies[-1].run, [event for reply in replies for event in reply.events])

    def run(self, command, *, stdin=None, **options):
        run = self.start(command, stdin=stdin is not None, **options)
        if stdin is not None:
            self.client.write_input(
                run.id, (stdin[at : at + (1 << 20)] for at in range(0, len(stdin), 1 << 20))
            )
        return self.result(run)

    def show(self, run):
        return self.call(GetRun(run.id))

    def cancel(self, run, **options):
        return self.call(CancelRun(run.id, **options))

    def await_output(self, run, text=b"ready"):
        seen = b""
        for reply in self.follow(run):
            seen = seen[-200:] + b"".join(event.data for event in reply.events)
            if text in seen:
                return
        raise AssertionError(f"the run ended without printing {text}: {seen[-200:]} {reply.run}")

    def start_ready(self, command, **options):
        run = self.start(command, **options)
        self.await_output(run)
        return run

    def look(self, script):
        """Runs shell text beside the runs, by another way than runwatch where there is one."""
        if self.lab:
            return self.lab.execute(self.container, self.shell, "-c", f"{script}\n:")
        with SupervisorClient(self.home) as client:
            run = client.call(StartRun(RunSpec(target=self.target, command=("sh", "-c", script))))
        return self.result(run).stdout.decode().strip()

    def sleepers(self, seconds):
        """Tests tell their own processes by how long they sleep."""
        pattern = f"^(/bin/|/usr/bin/)?sleep {seconds} $"
        ours = ":" if self.lab else "[ $p/cwd -ef . ]"
        commands = f'for p in /proc/[0-9]*; do {ours} && tr "\\0" " " <$p/cmdline; echo; done 2>/dev/null'
        return int(self.look(f'{commands} | grep -cE "{pattern}"'))

    def leftovers(self):
        """Files of ours, and every process but the first and the one that looks, zombies included."""
        return self.look(
            "for d in '' /dev /dev/shm /tmp /var/tmp /data; do for f in $d/.runwatch*; do\n"
            "[ -e $f ] && echo $f; done; done\n"
            "for f in /proc/[0-9]*/stat; do read -r pid name state _ <$f || continue\n"
            "[ $pid = 1 ] || [ $pid = $$ ] || echo $pid $name $state; done 2>/dev/null"
        )

    def await_no_leftovers(self):
        with suppress(AssertionError):
            until(lambda: not self.leftovers())
            return
        raise AssertionError(f"left in the target:\n{self.leftovers()}")

    def supervisor_pid(self):
        return self.call(GetStatus()).pid

    def kill_supervisor(self):
        with SupervisorClient(self.home) as client:
            pid = client.call(GetStatus()).pid
        os.kill(pid, signal.SIGKILL)
        lock = self.client.paths.supervisor_lock
        until(lambda: not supervisor_alive(self.client.paths) or lock.read_text().strip() != str(pid))

    def supervisor_memory(self):
        """The most it has held, in bytes."""
        status = Path(f"/proc/{self.supervisor_pid()}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def turn_runner_off(self):
        self.call(EditHost(self.target.partition("/")[0], runner=False))

    def configure(self, text):
        (self.home / "config.toml").write_text(text)

    def close(self):
        self.client.close()
        self.client.stop_supervisor()


class ServerSite(Site):
    """The target is a lab's SSH server itself, and its commands start in a folder of their own."""

    def __init__(self, home, lab, route):
        super().__init__(home)
        self.lab, self.target = lab, "far/@host"
        # sshd would start them in this machine's own /root.
        self._config = lab.sshd('ForceCommand cd "$HOME" && eval "$SSH_ORIGINAL_COMMAND"').ssh_config
        self._of_others = self._traces()
        self.call(AddHost("far", ssh_endpoint(self._config, route)))

    def look(self, script):
        argv = ["ssh", "-F", self._config, "lab", "sh"]
        return subprocess.check_output(argv, input=f"{script}\n:", text=True).strip()

    def leftovers(self):
        return "\n".join(self._traces() - self._of_others)

    def _traces(self):
        """Files of runwatch's, and runners that are in no container."""
        script = (
            "ls -d /var/tmp/.runwatch* /tmp/.runwatch* ./.runwatch* 2>/dev/null\n"
            "pgrep --ns $$ --nslist pid --exact --list-name runwatch"
        )
        return set(self.look(script).splitlines())


@contextmanager
def opened(home, lab=None, image=images.BUSYBOX, *options, over_ssh=False, **keywords):
    container = lab and lab.container(image, *options, **keywords)
    site = Site(home, lab, container, over_ssh, images.HIDDEN_SHELL if image == images.NOSHELL else "sh")
    try:
        yield site
    finally:
        if lab:
            lab.remove(container)
        else:
            for run in site.call(ListRuns()):
                if not run.status.finished:
                    site.call(WaitRun(site.cancel(run).id))
        site.close()


@contextmanager
def opened_kind(kind, request, home):
    lab, image = ALL_KINDS[kind]
    with pytest.MonkeyPatch.context() as patch:
        if kind.startswith("local-not-isolated"):
            patch.setenv("PATH", f"{broken_bubblewrap(home)}:{os.environ['PATH']}")
        lab = lab and request.getfixturevalue(lab)
        if kind.endswith("-server"):
            with closing(ServerSite(home, lab, route_of(kind))) as site:
                yield site
            return
        options, keywords = (*HARDENED, "--workdir", "/dev/shm") if "hardened" in kind else (), {}
        if kind.startswith("kubernetes-hardened"):
            options, keywords = (), hardened_pod(with_mount=kind not in DIRECT_KINDS)
        with opened(home, lab, image, *options, over_ssh=route_of(kind), **keywords) as site:
            if kind in DIRECT_KINDS and not kind.startswith("kubernetes"):
                site.turn_runner_off()
            yield site


def hardened_pod(*, with_mount):
    """Returns the keywords for a pod that is read-only, not root and without capabilities."""
    if not with_mount:
        return {"first": HARDENED_POD}
    mounts = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    return {"first": HARDENED_POD | mounts, "volumes": [{"name": "data", "emptyDir": {}}]}


def broken_bubblewrap(folder):
    """A folder for PATH, as on a machine that allows no namespaces."""
    program = folder / "broken" / "bwrap"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n")
    program.chmod(0o755)
    return program.parent


@contextmanager
def in_background(work):
    """Yields a list that holds the result once the block is left."""
    outcome = []

    def run():
        try:
            outcome.append(work())
        except BaseException as error:
            outcome.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    yield outcome
    thread.join()
    if isinstance(outcome[0], BaseException):
        raise outcome[0]


@contextmanager
def small_disk(folder, size):
    mount = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], capture_output=True
    )
    if mount.returncode:
        pytest.skip("mounting a small disk takes root, on Linux")
    try:
        yield Path(folder)
    finally:
        subprocess.run(["umount", "-l", folder], check=True)
