"""deploy/kubernetes on a real control plane. No kubelet runs the pods."""

import json
import os

import pytest
from consumer import must
from harness import DEVCTL, ROOT, eventually
from island import Island

MANIFESTS = ROOT / "deploy" / "kubernetes"
NODES = {  # their labels, and what their device plugins offer
    "hygon": ({"hygon.com/hcu": "true"}, {"hygon.com/hcu": 8}),
    "ascend": ({"accelerator": "huawei-Ascend910"}, {"huawei.com/Ascend910": 8}),
    "plain": ({}, {}),
}
ROOM = {"cpu": 64, "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": 10}
API_SERVER = """kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=.
    --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
    --token-auth-file=tokens
    --service-cluster-ip-range=192.0.2.0/24 --service-account-issuer=https://localhost
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"""
CLIENT = ("--kubeconfig=config", "--leader-elect=false", "--secure-port=0")
CONTROLLERS = "--controllers=daemonset,endpointslice,serviceaccount"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    (folder / "tokens").write_text("test,admin,admin,system:masters\n")
    must("openssl", "genrsa", "-out", folder / "accounts.key", 2048)
    env = {"KUBECONFIG": folder / "config", "HOME": folder}
    env["PATH"] = f"{ROOT}/build/check/kubernetes/bin:{os.environ['PATH']}"
    with Island(folder, env) as island:
        for step in (
            "set-cluster test --server=https://127.0.0.1:6443",
            "set-cluster test --certificate-authority=apiserver.crt",
            "set-credentials admin --token=test",
            "set-context test --cluster=test --user=admin",
            "use-context test",
        ):
            island.must("kubectl", "config", *step.split())
        island.start(
            "etcd",
            "etcd",
            "--advertise-client-urls=http://127.0.0.1:2379",
            "--listen-client-urls=http://127.0.0.1:2379",
        )
        island.start("api", *API_SERVER.split())
        eventually(lambda: island.run("kubectl", "get", "--raw", "/readyz").returncode == 0)
        island.start("controllers", "kube-controller-manager", CONTROLLERS, *CLIENT)
        island.start("scheduler", "kube-scheduler", *CLIENT)
        yield island


def get(cluster, kind):
    return json.loads(cluster.must("kubectl", "get", kind, "--output=json"))["items"]


def apply(cluster, *source, **options):
    return cluster.run(
        "kubectl", "apply", "--validate=strict", "--warnings-as-errors", *source, **options
    )


def test_each_vendor_s_node_gets_a_pod_that_the_service_names(cluster):
    for name, (labels, cards) in NODES.items():
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}
        node["status"] = {"capacity": ROOM | cards}
        cluster.must("kubectl", "create", "-f", "-", input=json.dumps(node))
        cluster.must("kubectl", "taint", "node", name, "node.kubernetes.io/not-ready-")
    cluster.must(DEVCTL, "keygen", "node.key")
    files = ("--from-file=node.key", "--from-file=clients=node.key.pub")
    cluster.must("kubectl", "create", "secret", "generic", "devd-keys", *files)
    result = apply(cluster, "-f", MANIFESTS)
    assert result.returncode == 0, result.stderr

    eventually(lambda: ["nodeName" in pod["spec"] for pod in get(cluster, "pods")] == [True] * 2)
    for number, pod in enumerate(get(cluster, "pods"), start=1):
        name, spec = pod["metadata"]["name"], pod["spec"]
        assert name.startswith(f"devd-{spec['nodeName']}-")
        assert spec["volumes"][0]["secret"]["secretName"] == "devd-keys"
        status = {
            "podIP": f"198.51.100.{number}",
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        patch = ("--subresource=status", "--patch", json.dumps({"status": status}))
        cluster.must("kubectl", "patch", "pod", name, *patch)

    def ready():
        endpoints = [
            each for part in get(cluster, "endpointslices") for each in part["endpoints"] or []
        ]
        return sorted(each["addresses"][0] for each in endpoints if each["conditions"]["ready"])

    eventually(lambda: ready() == ["198.51.100.1", "198.51.100.2"])


def test_the_server_would_refuse_a_misspelt_field(cluster):
    text = (MANIFESTS / "hygon.yaml").read_text().replace("livenessProbe", "livenesProbe")
    result = apply(cluster, "--dry-run=server", "-f", "-", input=text)
    assert result.returncode == 1 and "livenesProbe" in result.stderr
