"""What a command or a request costs in CPU time and memory, which a busy machine does not change."""

import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from harness import CRIA

MEMORY_CAP = 10**9


def capped(cpu_seconds, *options):
    """The start of a command line that runs cria with 1 GB of memory, and has it killed after that much CPU time."""
    return ["prlimit", f"--data={MEMORY_CAP}", f"--cpu={cpu_seconds}:", "--core=0", *options, CRIA]


def run_measured(command, stdin=os.devnull):
    """Gives the finished process, with its `cpu_seconds`. Its stdout is dropped."""
    with open(stdin, "rb") as source, tempfile.TemporaryFile() as log:
        process = subprocess.Popen([str(part) for part in command], stdin=source, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        done = subprocess.CompletedProcess(command, process.returncode, b"", log.read())
    done.cpu_seconds = usage.ru_utime + usage.ru_stime
    return done


def cpu_seconds_of(process):
    """So far, over all its threads. This is the clock that clock_getcpuclockid names."""
    return time.clock_gettime(~process.pid << 3 | 2)


def peak_bytes_of(process):
    """Since the last call."""
    folder = Path(f"/proc/{process.pid}")
    peak_kib = int((folder / "status").read_text().split("VmHWM:")[1].split()[0])
    (folder / "clear_refs").write_text("5")
    return peak_kib << 10


def call_measured(server, path, body, most_cpu_seconds):
    """Gives the response, with the server's `cpu_seconds`. The server is killed if it takes far too many."""
    before = cpu_seconds_of(server.process)
    resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (int(before + 2 * most_cpu_seconds + 1), -1))
    response = server.call(path, body)
    response.cpu_seconds = cpu_seconds_of(server.process) - before
    return response
