"""Starting programs under mpirun, on this machine or in network namespaces that stand for several."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, run

needs_mpi = pytest.mark.skipif(
    not shutil.which("mpirun") or not (BUILD / "libcria-mpi.so").exists(), reason="Open MPI is not installed"
)

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-x", f"CRIA_PLUGIN_DIR={BUILD}")
MPIRUN += ("--mca", "pml", "ob1", "-x", "ASAN_OPTIONS=detect_leaks=0")  # Open MPI leaks by design.

# Jobs share one folder by default, and one that ends removes it under another that is starting.
OWN_FOLDER = ("--mca", "orte_top_session_dir", f"{tempfile.gettempdir()}/cria-mpi-{os.getpid()}")


def mpirun(n_ranks):
    return (*MPIRUN, *OWN_FOLDER, "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo", "-n", n_ranks)


def ranks_of(launcher):
    """The process ids of a running mpirun's ranks, in order."""
    children = Path(f"/proc/{launcher.pid}/task").glob("*/children")
    pids = [int(pid) for file in children for pid in file.read_text().split()]

    def rank(pid):
        return int(Path(f"/proc/{pid}/environ").read_bytes().split(b"OMPI_COMM_WORLD_RANK=")[1].split(b"\0")[0])

    return sorted(pids, key=rank)


AGENT = """#!/bin/sh
# Stands in for ssh.
machine={prefix}${{1##*.}}
shift
mkdir -p {folder}/$machine
TMPDIR={folder}/$machine exec ip netns exec $machine sh -c "$*"
"""


class Machines:
    """Network namespaces around a bridge in the first. None is linked to the real machine's network."""

    def __init__(self, n_machines, folder):
        self.prefix = f"cria-test-{os.getpid()}-"
        self.numbers = range(1, n_machines + 1)
        self.agent = folder / "agent"
        self.agent.write_text(AGENT.format(prefix=self.prefix, folder=folder))
        self.agent.chmod(0o755)

    def ip(self, number, *arguments):
        return run("ip", "-n", f"{self.prefix}{number}", *arguments)

    def connect(self):
        self.ip(1, "link", "add", "net", "type", "bridge")
        for number in self.numbers:
            if number > 1:
                peer = ("peer", "name", "net", "netns", f"{self.prefix}{number}")
                self.ip(1, "link", "add", f"to{number}", "type", "veth", *peer)
                self.ip(1, "link", "set", f"to{number}", "master", "net", "up")
            self.ip(number, "address", "add", f"10.77.0.{number}/24", "dev", "net")
            self.ip(number, "link", "set", "net", "up")
            self.ip(number, "link", "set", "lo", "up")

    def on_first(self):
        return ("ip", "netns", "exec", f"{self.prefix}1")

    def mpirun(self):
        """One rank on each, joined by TCP alone."""
        hosts = ",".join(f"10.77.0.{number}" for number in self.numbers)
        launch = ("--mca", "plm_rsh_agent", self.agent, "--mca", "plm_rsh_no_tree_spawn", 1, "--host", hosts)
        return (*self.on_first(), *MPIRUN, *launch, "--mca", "btl", "self,tcp", "-n", len(self.numbers))

    def bytes_received(self, number):
        return int(run("ip", "netns", "exec", f"{self.prefix}{number}", "cat", RECEIVED).stdout)


RECEIVED = "/sys/class/net/net/statistics/rx_bytes"


@contextlib.contextmanager
def machines(n_machines, folder):
    network = Machines(n_machines, folder)
    with contextlib.ExitStack() as stack:
        for number in network.numbers:
            name = f"{network.prefix}{number}"
            if not shutil.which("ip") or run("ip", "netns", "add", name, check=False).returncode:
                pytest.skip("network namespaces need root and iproute2")
            stack.callback(run, "ip", "netns", "delete", name)
        network.connect()
        yield network
