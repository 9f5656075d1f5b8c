"""The files in deploy/, and the Ray Serve example."""

import os
import pathlib
import re
import subprocess
import sys
import tempfile

import pytest
import yaml

from support.command import PACKAGES, command
from support.server import put, require_server, scaling

ROOT = pathlib.Path(__file__).parents[2]

TWO_REPLICAS = """
import concurrent.futures, json, sys, urllib.error, urllib.request
import app, ray
from ray import serve

ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20)
serve.run(app.build({"path": sys.argv[1], "gpus": "0"}))

def ask(x):
    try:
        with urllib.request.urlopen("http://127.0.0.1:8000", json.dumps({"x": x}).encode()) as reply:
            assert json.load(reply) == {"y": [[3 * value for value in x[0]]]}
            return reply.headers["X-Replica"]
    except urllib.error.HTTPError as error:
        return error.code

with concurrent.futures.ThreadPoolExecutor(8) as pool:
    replicas = set(pool.map(ask, ([[i, 1, 2, 3]] for i in range(200))))
assert len(replicas) == 2 and all(isinstance(replica, str) for replica in replicas), replicas
assert ask([[1, 2]]) == 400
ray.shutdown()
"""


def documents(name):
    return list(yaml.safe_load_all((ROOT / "deploy" / name).read_text()))


def test_manifests_fit_kubernetes_schemas_and_the_servers_options():
    from kubernetes_validate import utils

    deployment, *others = documents("kubernetes.yaml")
    (runtime,) = documents("kserve-runtime.yaml")
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "a"},
        "spec": {"containers": runtime["spec"]["containers"]},
    }
    for document in (deployment, *others, pod):
        utils.validate(document, utils.latest_version(), strict=True)
    (adapter,) = documents("prometheus-adapter.yaml")
    assert others[-1]["spec"]["metrics"][0]["pods"]["metric"]["name"] == adapter["rules"]["custom"][0]["name"]["as"]

    require_server()
    known = command("serve", "--help").stdout.split()
    texts = [path.read_text() for path in (ROOT / "deploy").iterdir()]
    used = [
        option
        for text in texts
        for line in text.splitlines()
        if "args:" in line or "ENTRYPOINT" in line
        for option in re.findall(r"--[\w-]+", line)
    ]
    assert used
    assert set(used) <= set(known)


@pytest.mark.timeout(300)
def test_ray_serve_runs_two_replicas(tmp_path):
    pytest.importorskip("ray")
    # Ray listens on every address, so it gets a network of its own, with only loopback. Its processes end with it.
    apart = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run([*apart, "ip", "link"], capture_output=True).returncode != 0:
        pytest.skip("no network namespace can be made here")
    # With this file it does not look for a cloud's metadata service; and even its refusal to report stays here.
    put(tmp_path / "ray_bootstrap_config.yaml", "provider: {type: local}")
    with tempfile.TemporaryDirectory() as short_path:
        environment = {
            "HOME": str(tmp_path),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": short_path,
            # Or each of its dozen processes would compile it afresh.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(tmp_path / "compiled"),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "examples" / "ray_serve"), str(PACKAGES)]),
        }
        script = [sys.executable, "-c", TWO_REPLICAS, put(tmp_path / "net.onnx", scaling(3))]
        done = subprocess.run(
            [*apart, "sh", "-c", 'ip link set lo up && "$@"', "sh", *script],
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr[-5000:]
