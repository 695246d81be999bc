import json
import re
from pathlib import Path

DOCS = Path(__file__).parents[4] / "docs"


def documented(kind):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / "kubernetes.md").read_text(), re.DOTALL)
    (block,) = [block for block in blocks if f"kind: {kind}\n" in block]
    return block


class Namespace:
    """One of a test's own."""

    def __init__(self, cluster):
        self.cluster, self.name = cluster, cluster.namespace()
        self.url = f"k8s://lab/{self.name}"

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.name, *args, **options)

    def start(self, name, *containers, annotations=(), **spec):
        metadata = {"namespace": self.name, "annotations": dict(annotations)}
        self.cluster.start(self.cluster.pod(name, *containers, metadata=metadata, **spec))

    def pods(self):
        listed = json.loads(self.kubectl("get", "pods", "-o", "json"))["items"]
        return {pod["metadata"]["name"]: pod for pod in listed}

    def evict(self, name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{self.name}/pods/{name}/eviction"
        self.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))

    def grant(self, role, user="guest"):
        """`role` is a Role named runwatch, as YAML."""
        self.kubectl("apply", "--validate=false", "-f", "-", input=role)
        self.kubectl("create", "rolebinding", "runwatch", "--role=runwatch", f"--user={user}")
