"""The settings and command lines of a one-node Kubernetes, and the archives of its images."""

import hashlib
import io
import json
import platform
import tarfile

from tests.lab import images
from tests.lab.cluster_keeper import API_PORT, NODE_ADDRESS

CNI_PLUGINS = "/usr/lib/cni"


def kubeconfig(server, tls_dir, user):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [
            {"name": "lab", "cluster": {"server": server, "certificate-authority": f"{tls_dir}/ca.pem"}}
        ],
        "users": [{"name": "lab", "user": user}],
    }


def configure(folder, tls_dir, tokens):
    """Returns each program's options. `tokens` are by user, and `admin` may do anything."""

    def write(name, content):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return folder / name

    users = "".join(
        f"{token},{user},{user},{'system:masters' if user == 'admin' else 'users'}\n"
        for user, token in tokens.items()
    )
    own = write("own.json", kubeconfig(f"https://127.0.0.1:{API_PORT}", tls_dir, {"token": tokens["admin"]}))
    addresses = {"type": "host-local", "subnet": "10.201.0.0/24", "dataDir": "/run/addresses"}
    network = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
    write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [network]})
    runtime = f"""version = 2
        root = "{folder}/containerd"
        grpc.address = "{folder}/containerd.sock"
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        cni.bin_dir = "{CNI_PLUGINS}"
        cni.conf_dir = "{folder}/cni"
        disable_hugetlb_controller = true
        restrict_oom_score_adj = true
        sandbox_image = "{images.BUSYBOX}"
    """
    node = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "volumePluginDir": "/run/volume-plugins",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        # The machine's own disk, swap and limits are none of this node's business.
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"nodefs.available": "0%"},
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "oomScoreAdj": 0,
        "resolvConf": "",
    }
    key, store = tls_dir / "server-key.pem", "http://127.0.0.1:2379"
    options = {
        "etcd": {"data-dir": "/run/etcd", "listen-client-urls": store, "advertise-client-urls": store},
        "containerd": {"config": write("containerd.toml", runtime)},
        "kube-apiserver": {
            "advertise-address": NODE_ADDRESS,
            "authorization-mode": "RBAC",
            "client-ca-file": tls_dir / "ca.pem",
            # There is no controller manager to lift the taint of a new node.
            "disable-admission-plugins": "TaintNodesByCondition",
            "etcd-servers": store,
            # With "runtime-config", for the tests that stand in for OpenShift's admission.
            "feature-gates": "MutatingAdmissionPolicy=true",
            "kubelet-preferred-address-types": "InternalIP",
            "runtime-config": "admissionregistration.k8s.io/v1beta1=true",
            "service-account-issuer": "lab",
            "service-account-key-file": tls_dir / "server.pem",
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.202.0.0/24",
            "tls-cert-file": tls_dir / "server.pem",
            "tls-private-key-file": key,
            "token-auth-file": write("tokens.csv", users),
        },
        "kube-scheduler": {"kubeconfig": own, "leader-elect": "false"},
        "kubelet": {
            "config": write("kubelet.json", node),
            "hostname-override": "node",
            "kubeconfig": own,
            "node-ip": NODE_ADDRESS,
            "root-dir": folder / "kubelet",
        },
    }
    return {
        program: [f"--{name}={value}" for name, value in values.items()]
        for program, values in options.items()
    }


def image_archive(image):
    """As `docker save` writes one. Its command is a sleep, which is all that a pod's own container needs."""
    layer = images.archive(image)
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Cmd": ["sleep", "100000"], "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"RepoTags": [f"{image}:latest"], "Config": "config", "Layers": ["layer"]}]
    files = {"layer": layer, "config": json.dumps(config).encode()}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in (files | {"manifest.json": json.dumps(manifest).encode()}).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
