"""A real Kubernetes of one node, which touches nothing else on the machine."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from runwatch.core.model.hosts import Endpoint
from tests.lab import cluster_setup, credentials, images
from tests.lab.cluster_keeper import own_cgroups
from tests.lab.lab import PATH as SYSTEM_PATH
from tests.lab.lab import LabUnavailable
from tests.programs import describe_missing
from tests.waiting import until

PATH = f"{sys.prefix}/kubernetes/bin:{SYSTEM_PATH}"  # where `make kubernetes` puts them
FETCHED_PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kubelet", "kubectl")
SYSTEM_PROGRAMS = ("containerd", "ctr", "runc", "busybox", "openssl", "unshare", "ip")
USERS = ("admin", "guest")  # a guest has no rights until a test grants some


class Cluster:
    """Use it as a context manager. Its pods are in the namespace `default` unless a test says otherwise."""

    def __init__(self):
        self._ordering = threading.Lock()
        self._imported = set()
        self.tokens = {user: secrets.token_hex(16) for user in USERS}

    def __enter__(self):
        if sys.platform != "linux" or os.geteuid() or not own_cgroups():
            raise LabUnavailable("a private cluster takes root, on Linux with cgroup v1")
        if reason := describe_missing(*FETCHED_PROGRAMS, path=PATH, remedy="run `make kubernetes`"):
            raise LabUnavailable(reason)
        if reason := describe_missing(*SYSTEM_PROGRAMS, path=PATH):
            raise LabUnavailable(reason)
        self.folder = Path(tempfile.mkdtemp(prefix="runwatch-cluster-", dir="/tmp"))
        with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
            self.server = f"https://127.0.0.1:{listener.getsockname()[1]}"
            script = Path(__file__).with_name("cluster_keeper.py")
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", script, "outer", self.folder, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env={"PATH": PATH},
                cwd="/",
                start_new_session=True,
            )
        try:
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._keeper.communicate()

    def kubeconfig_for(self, user):
        """`user` is the kubeconfig's entry for one."""
        file = self.folder / f"kubeconfig-{secrets.token_hex(4)}"
        file.write_text(json.dumps(cluster_setup.kubeconfig(self.server, self.tls_dir, user)))
        return file

    def endpoint(self, namespace="default", kubeconfig=None):
        return Endpoint(url=f"k8s://lab/{namespace}", kubeconfig=str(kubeconfig or self.kubeconfig))

    def command(self, *args):
        kubectl = shutil.which("kubectl", path=PATH)
        return [kubectl, f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", *args]

    def kubectl(self, *args, input="", check=True):
        done = subprocess.run(
            self.command(*args), input=input, capture_output=True, text=True, errors="replace", timeout=150
        )
        if check and done.returncode:
            raise RuntimeError(f"kubectl {' '.join(args)} failed: {done.stderr}")
        return done.stdout.strip()

    def create(self, *documents):
        """Each is JSON or YAML, or what JSON would hold."""
        texts = (one if isinstance(one, str) else json.dumps(one) for one in documents)
        self.kubectl("create", "--validate=false", "-f", "-", input="\n".join(texts))

    def namespace(self, name=None, **labels):
        name = name or f"test-{secrets.token_hex(4)}"
        if name != "default":
            self.create(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
            )
        # What a controller manager would add, and what a pod's token needs.
        self.kubectl("create", "serviceaccount", "default", "-n", name)
        self.kubectl("create", "configmap", "kube-root-ca.crt", "--from-literal=ca.crt=", "-n", name)
        return name

    def load(self, image):
        if image in images.ALL and image not in self._imported:
            ctr = [shutil.which("ctr", path=PATH), "-a", self.folder / "containerd.sock", "-n", "k8s.io"]
            archive = cluster_setup.image_archive(image)
            subprocess.run([*ctr, "images", "import", "-"], input=archive, check=True, capture_output=True)
            self._imported.add(image)
        return image

    def pod(self, name, *containers, metadata=(), **spec):
        """Its manifest. Each container needs only what differs from one that sleeps in BUSYBOX."""
        plain = {"name": "main", "image": images.BUSYBOX, "imagePullPolicy": "IfNotPresent"}
        containers = [plain | container for container in containers or [{}]]
        for container in containers:
            self.load(container["image"])
        spec = {"containers": containers, "terminationGracePeriodSeconds": 1} | spec
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **dict(metadata)}, "spec": spec}

    def start(self, *pods):
        self.create(*pods)
        names = [f"pod/{pod['metadata']['name']}" for pod in pods]
        namespace = pods[0]["metadata"].get("namespace", "default")
        self.kubectl("wait", "--for=condition=Ready", "--timeout=120s", "-n", namespace, *names)

    def container(self, image=images.BUSYBOX, *containers, name=None, command=None, first=(), **spec):
        """As an engine's: starts a pod, and returns its name. Further containers come after the first."""
        name = name or f"test-{secrets.token_hex(4)}"
        first = {"image": image} | dict(first) | ({"command": command} if command else {})
        self.start(self.pod(name, first, *containers, **spec))
        return name

    def execute(self, pod, *argv):
        """It waits for a node that has just been restarted."""
        until(lambda: self.kubectl("exec", pod, "--", "echo", "up", check=False), "the pod's node", 60)
        return self.kubectl("exec", pod, "--", *argv)

    def remove(self, *names):
        """Those that are already gone are fine."""
        if names:
            self.kubectl("delete", "pod", "--ignore-not-found", "--wait=false", *names)

    def cut(self):
        """Drops every connection to the API server. It also ends a stall."""
        self._order("cut")

    def stall(self):
        """Makes every connection go silent, and new ones too."""
        self._order("stall")

    def resume(self):
        self._order("resume")

    def restart(self, program):
        """Kills `kube-apiserver`, `kubelet` or `containerd`, and starts it again. Pods go on."""
        with self.without(program):
            pass

    @contextmanager
    def without(self, program):
        self._order("kill", program)
        try:
            yield
        finally:
            self._start(program)
            self._await_api()

    def _boot(self):
        self.tls_dir = credentials.certificates(self.folder / "tls")
        self.kubeconfig = self.kubeconfig_for({"token": self.tokens["admin"]})
        self._options = cluster_setup.configure(self.folder, self.tls_dir, self.tokens)
        self._start("etcd", "containerd", "kube-apiserver")
        until((self.folder / "containerd.sock").exists, "containerd", 60)
        self.load(images.BUSYBOX)
        self._await_api()
        self._start("kube-scheduler", "kubelet")
        until(lambda: self.kubectl("get", "namespace", "default", check=False), "the first namespace", 60)
        self.namespace("default")
        until(lambda: " Ready " in self.kubectl("get", "nodes"), "the node", 120)

    def _await_api(self):
        until(lambda: self.kubectl("get", "--raw", "/readyz", check=False) == "ok", "the API server", 120)

    def _start(self, *programs):
        for program in programs:
            self._order("start", program, *self._options[program])

    def _order(self, *words):
        with self._ordering:
            try:
                os.write(self._keeper.stdin.fileno(), json.dumps(words).encode() + b"\n")
                return json.loads(self._keeper.stdout.readline())
            except (OSError, ValueError):
                raise LabUnavailable("the cluster's namespaces can't be had") from None
