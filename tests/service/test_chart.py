"""The Helm chart, against a real API server with no nodes."""

import json
import subprocess
from pathlib import Path

import pytest
import typer
import yaml

from tests.servers import eventually, free_port, program, running
from upreel.cli import app
from upreel.service.config import Config

# An API server that starts beside a busy Ray may never get ready.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]
CHART = Path(__file__).parents[2] / "deploy" / "chart"


def tool(name, *arguments, **options):
    return subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **options)


def rendered(*values):
    done = tool("helm", "template", "films", CHART, "--set", ",".join(["image=upreel:test", *values]))
    assert done.returncode == 0, done.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(done.stdout)}


@pytest.fixture
def api_server(shared, monkeypatch):
    client, peer, port = (free_port() for _ in range(3))
    store = f"http://127.0.0.1:{client}"
    tool("openssl", "genrsa", "-out", "key.pem", check=True)
    Path("tokens.csv").write_text("word,admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    config = {"clusters": [{"name": "a", "cluster": cluster}], "users": [{"name": "a", "user": {"token": "word"}}]}
    config |= {"contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}], "current-context": "a"}
    Path("config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(Path.cwd() / "config"))
    monkeypatch.setenv("HOME", str(Path.cwd()))
    etcd = [
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
    ]
    server = [f"--etcd-servers={store}", f"--secure-port={port}", "--bind-address=127.0.0.1", "--cert-dir=."]
    server += ["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--token-auth-file=tokens.csv"]
    server += ["--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"]
    server += ["--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"]
    with (
        running([program("etcd"), *etcd, "--unsafe-no-fsync"], client),
        running([program("kube-apiserver"), *server], port),
    ):
        definition = shared / "data/kuberay/ray.io_rayclusters.yaml"
        eventually(lambda: not tool("kubectl", "apply", "--server-side", "-f", definition).returncode, 120)
        eventually(
            lambda: (
                not tool("kubectl", "get", "rayclusters").returncode
                and not tool("kubectl", "get", "namespace/default").returncode
            )
        )
        yield


def test_it_installs_and_upgrades_and_its_pods_are_valid(api_server):
    def check(document):
        return tool("kubectl", "create", "--dry-run=server", "--validate=strict", "-f", "-", input=json.dumps(document))

    for values in ((), ("workers.gpus=0", "existingSecret=own"), ("workers.rdma.resource=rdma/hca", "workers.gpus=8")):
        documents = rendered(*values)
        spec = documents["RayCluster"]["spec"]
        pods = [spec["headGroupSpec"]["template"], spec["workerGroupSpecs"][0]["template"]]
        pods = [pod | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}} for pod in pods]
        assert [done.stderr for done in map(check, [*documents.values(), *pods]) if done.returncode] == []
    spec["misspelt"] = 1
    assert check(documents["RayCluster"]).returncode
    tokens = []
    for most in (2, 3):
        done = tool("helm", "upgrade", "--install", "films", CHART, "--set", f"image=upreel:test,workers.most={most}")
        assert done.returncode == 0, done.stderr
        tokens.append(tool("kubectl", "get", "secret/films", "-o", "jsonpath={.data.token}").stdout)
    assert tokens[0] == tokens[1] != ""


def test_its_arguments_are_the_service_s_own():
    service = rendered("workers.gpus=2", "workers.least=1")["RayCluster"]["spec"]["headGroupSpec"]["template"]["spec"][
        "containers"
    ][1]
    given = typer.main.get_command(app).commands["serve"].make_context("serve", service["args"]).params
    config = Config(
        **{name: value for name, value in given.items() if value is not None and name != "verbose"} | {"root": "."}
    )
    assert (config.min_devices, config.max_devices, config.device) == (2, 16, "cuda")
    assert "workers.least" in tool("helm", "template", CHART, "--set", "image=a,workers.least=9").stderr
