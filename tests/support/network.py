"""Build a Ray cluster of two machines, which are network namespaces with no route out."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from makeway.backends.ray.connect import private_environment
from tests.support.processes import eventually

HEAD = "10.77.0.1"
RAY = str(Path(sys.executable).with_name("ray"))
OWN_PROCESSES = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def run(command):
    return subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout


def require_isolation():
    names = {line.split()[0] for line in run("ip -br link show up").splitlines()}
    if names - {"lo"} or run("ip route show default"):
        raise RuntimeError("This runs only in a network namespace. Use the make target.")
    run("ip link set lo up")


def attempts_to_leave():
    """Return the number of packets and connections for which Linux has found no route."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


class TwoNodes:
    """This cluster has its head node in the test's network namespace, and one more node.

    Each node has one CPU and a separate PID namespace.
    """

    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.environment = private_environment(folder)
        del self.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        self.address = f"{HEAD}:6379"
        self._cores = sorted(os.sched_getaffinity(0))
        run("ip link add lan type bridge")
        stack.callback(run, "ip link del lan")
        run(f"ip addr add {HEAD}/24 dev lan")
        run("ip link set lan up")
        self._nodes = 0
        head = ["--head", "--include-dashboard=false", f"--temp-dir={folder}"]
        self._start([], HEAD, self._cores[0], head)
        self.start_worker()
        # Delete the link explicitly, because Linux removes a namespace only some time after its
        # last process ends.
        stack.callback(lambda: subprocess.run(["ip", "link", "del", self._cable], check=False))

    def start_worker(self):
        holder = self._spawn(["unshare", "--net", "sleep", "3600"])
        own = os.readlink("/proc/self/ns/net")
        eventually(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != own)
        self._cable, inside = f"cable{self._nodes}", f"nsenter -t {holder.pid} -n"
        address = f"10.77.0.{1 + self._nodes}"
        run(f"ip link add {self._cable} type veth peer name plug netns {holder.pid}")
        run(f"ip link set {self._cable} master lan up")
        for command in (f"addr add {address}/24 dev plug", "link set plug up", "link set lo up"):
            run(f"{inside} ip {command}")
        joining = [f"--address={self.address}"]
        self._worker = self._start(inside.split(), address, self._cores[-1], joining)

    def kill_worker(self):
        """Kill the second node as a power cut would, so that no connection is closed properly."""
        run(f"ip link del {self._cable}")
        self._worker.kill()

    def _start(self, inside, address, core, options):
        self._nodes += 1
        log = self._folder / f"node{self._nodes}.log"
        command = [*inside, "taskset", "-c", str(core), *OWN_PROCESSES, RAY, "start", "--block"]
        command += [f"--node-ip-address={address}", "--num-cpus=1", *options]
        with log.open("w") as output:
            node = self._spawn([*command, f"--object-store-memory={2**28}"], output)

        def is_up():
            assert node.poll() is None, log.read_text()
            return "Ray runtime started" in log.read_text()

        eventually(is_up, 120)
        return node

    def _spawn(self, command, output=None):
        environment = os.environ | self.environment | {"PYTHONUNBUFFERED": "1"}
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


@contextmanager
def two_nodes():
    require_isolation()
    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="mw", ignore_cleanup_errors=True)
        yield TwoNodes(Path(stack.enter_context(folder)), stack)
