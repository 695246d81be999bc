"""Sandboxes under admission policies. OpenShift's is played by openshift.yaml, on the real cluster."""

import json
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.cli.driver import only_line
from tests.lab import images
from tests.waiting import until

CREATE = ("sandbox", "create", "box", "--host", "shop", "--image", images.BUSYBOX)
FIRST_USER = 1000680000
ENFORCE = "pod-security.kubernetes.io/enforce"
NO_ROOT = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-root}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    namespaceSelector: {matchExpressions: [{key: no-root, operator: Exists}]}
  validations:
    - expression: object.spec.containers.all(one, one.?securityContext.?runAsNonRoot.orValue(false))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-root}
spec: {policyName: no-root, validationActions: [Deny]}
"""


@pytest.fixture(scope="module")
def policies(cluster):
    text = f"{Path(__file__).with_name('openshift.yaml').read_text()}---{NO_ROOT}"
    cluster.create(text)
    yield
    cluster.kubectl("delete", "-f", "-", input=text)


@pytest.fixture
def label(policies, shop):
    """label(NAME=VALUE...) puts the namespace under policies, for one test."""
    shop.kubectl(
        "annotate", "--overwrite", "namespace", shop.name, f"openshift.io/sa.scc.uid-range={FIRST_USER}/10000"
    )
    yield lambda *labels: shop.kubectl("label", "namespace", shop.name, *labels)
    shop.kubectl("label", "namespace", shop.name, "openshift-", "no-root-", f"{ENFORCE}-")


def tried_by_kubectl(shop, **security):
    """Return the pod as the cluster would admit it, or the refusal."""
    confined = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    pod = json.dumps(shop.cluster.pod("trial", {"securityContext": confined | security}))
    argv = shop.cluster.command("-n", shop.name, "create", "--dry-run=server", "--validate=false", "-oyaml")
    done = subprocess.run([*argv, "-f-"], input=pod, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("level", ["restricted", "privileged"])
def test_openshift_gives_a_sandbox_its_user(cli, shop, label, tmp_path, level):
    label("openshift=v2", f"{ENFORCE}={level}")
    until(lambda: "must be in the ranges" in tried_by_kubectl(shop, runAsUser=1000), "the refusal")
    until(lambda: f"runAsUser: {FIRST_USER}" in tried_by_kubectl(shop), "the range")
    cli(*CREATE)
    ids = cli("exec", "shop/box", "-c", "id -u >~/me; id -G >>me; cat me").stdout.decode()
    assert ids == f"{FIRST_USER}\n0 {FIRST_USER}\n" == shop.kubectl("exec", "box", "--", "cat", "me") + "\n"
    assert cli.json("show", "last")["missing_guarantees"] == []
    cli("exec", "--timeout", "0.2", "shop/box", "sleep", "600", status=124)
    cli("sandbox", "extend", "box", "2h")
    (tmp_path / "page").write_text("served")
    cli("cp", tmp_path / "page", "shop/box:site/")
    cli("exec", "shop/box", "httpd", "-p", "127.0.0.1:8000", "-h", "site")
    address = cli("expose", "shop/box", "8000").stdout.decode().strip()
    with urllib.request.urlopen(f"{address}/page") as page:
        assert page.read() == b"served"


def test_a_constraint_that_no_sandbox_meets_is_named(cli, shop, label):
    label("openshift=v3")
    until(lambda: "hostUsers" in tried_by_kubectl(shop), "the refusal")
    line = only_line(cli(*CREATE, status=1).stderr)
    assert "hostUsers: it must be false" in line and "not usable" not in line
    assert not shop.pods()


def test_a_companys_own_rule_against_root_gets_an_ordinary_user(cli, shop, label):
    label("no-root=yes")
    until(lambda: "denied request" in tried_by_kubectl(shop, runAsNonRoot=False), "the refusal")
    cli(*CREATE)
    assert cli("exec", "shop/box", "id", "-u").stdout == b"1000\n"
