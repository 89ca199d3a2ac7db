"""Test a real Ray cluster with a real model.

`make test-cluster` runs these tests in a network namespace that has no route out.
"""

import csv
import ipaddress
import json
import os
import subprocess
import sys

import httpx2
import psutil
import pytest

from tests.support import network
from tests.support.processes import eventually, is_gone, serving, spawn

pytestmark = pytest.mark.cluster


def replicas(server):
    return httpx2.get(f"{server.url}/health", trust_env=False).json()["replicas"]


def states(server):
    return sorted(replica["state"] for replica in replicas(server))


def test_a_node_dies_in_the_middle_of_a_job(real_model, home, tmp_path):
    words = [f"thing number {number}" for number in range(1500)]
    (tmp_path / "in.csv").write_text("\n".join(["word", *words]))
    story = {"prompt": "Once", "max_tokens": 1500, "ignore_eos": True, "stream": True}
    with network.two_nodes() as nodes:
        cluster = ["--replicas", 2, "--ray-address", nodes.address, "--max-seqs", 4]
        with (
            serving(home, real_model, *cluster, patience=300, **nodes.environment) as server,
            httpx2.Client(base_url=server.url, timeout=120, trust_env=False) as http,
        ):
            files = [tmp_path / "in.csv", "-o", tmp_path / "out.csv"]
            job = spawn(
                "batch", *files, "--prompt", "Is {word} red?", "--choice", "yes", "--choice", "no"
            )
            eventually(lambda: all(r["busy_seconds"]["batch"] > 1 for r in replicas(server)))
            # The chats share a prefix and so prefer one replica, but the third goes to the other.
            request = http.build_request("POST", "/v1/completions", json=story)
            streams = [http.send(request, stream=True) for _ in range(3)]
            lines = [stream.iter_lines() for stream in streams]
            assert all(next(each).startswith("data: {") for each in lines)
            eventually(
                lambda: sorted(r["running"]["interactive"] for r in replicas(server)) == [1, 2]
            )
            assert job.poll() is None
            # Count before the kill, because the surviving replica's streams may end before the
            # router notices the loss.
            stream_counts = [replica["running"]["interactive"] for replica in replicas(server)]

            nodes.kill_worker()
            eventually(lambda: states(server) == ["ready", "restarting"])
            dead = [replica["state"] for replica in replicas(server)].index("restarting")
            lost = [0, 1] if stream_counts[dead] == 2 else [2]
            for index in lost:
                *_, error, end = filter(None, lines[index])
                assert (
                    json.loads(error.removeprefix("data: "))["error"]["code"] == "model_unavailable"
                )
                assert end == "data: [DONE]"
            for stream in streams:
                stream.close()
            assert job.wait(300) == 0, job.stderr.read()

            nodes.start_worker()
            eventually(lambda: states(server) == ["ready", "ready"], 180)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["word"] for row in rows] == words
    assert {row["output"] for row in rows} <= {"yes", "no"}


@pytest.fixture
def lan():
    """Give the machine a LAN address, which Ray would prefer to loopback."""
    network.require_isolation()
    network.run("ip link add lan type bridge")
    network.run(f"ip addr add {network.HEAD}/24 dev lan")
    network.run("ip link set lan up")
    yield
    network.run("ip link del lan")


def test_our_own_ray_is_private_heals_and_ends_with_us(lan, real_model, home):
    before = network.attempts_to_leave()
    with serving(home, real_model, "--replicas", 2, patience=300) as server:
        family = psutil.Process(server.pid).children(recursive=True)
        listeners = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
        addresses = [ipaddress.ip_address(each.ip.removeprefix("::ffff:")) for each in listeners]
        assert len(addresses) > 3
        assert all(address.is_loopback for address in addresses), listeners

        (gcs,) = (process for process in family if process.name() == "gcs_server")
        port = next(c.laddr.port for c in gcs.net_connections() if c.status == "LISTEN")
        visit = f"import ray; ray._raylet.GcsClient('127.0.0.1:{port}').internal_kv_keys(b'', None)"
        own = {k: v for k, v in gcs.environ().items() if k.startswith("RAY_AUTH") or k == "HOME"}
        for token, status in ((own["RAY_AUTH_TOKEN"], 0), ("wrong", 1)):
            environment = os.environ | own | {"RAY_AUTH_TOKEN": token}
            visitor = subprocess.run([sys.executable, "-c", visit], env=environment, timeout=120)
            assert visitor.returncode == status

        next(p for p in family if p.name().startswith("ray::ServeRepl")).kill()
        body = {"prompt": "1, 2, 3, 4,", "max_tokens": 3, "temperature": 0}
        for prefix in "ABCD":
            body["prompt"] = f"{prefix}: 1, 2, 3, 4,"
            reply = httpx2.post(f"{server.url}/generate", json=body, timeout=120, trust_env=False)
            assert reply.json()["text"] == " 5,"
        eventually(lambda: sum(r["restarts"] for r in replicas(server)) == 1)
        eventually(lambda: states(server) == ["ready", "ready"], 180)
        family = psutil.Process(server.pid).children(recursive=True)
        assert network.attempts_to_leave() == before
    eventually(lambda: all(map(is_gone, family)), 20)
