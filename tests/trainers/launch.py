"""Starting jobs that listen on loopback alone and leave no process behind. As a script, this is torchrun."""

import importlib
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
JOBS = Path(__file__).parent / "jobs"
TIMEOUT = 280


def loopback_store():
    """Left alone, torch's store listens on every interface. A second one on this port, in this process, shares it."""
    from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # In torch 2.6, the store that runs on libuv takes no socket.
    options = {"is_master": True, "multi_tenant": True, "wait_for_workers": False, "use_libuv": False}
    return TCPStore("127.0.0.1", port, master_listen_fd=listener.detach(), **options)


def joining(store):
    """The variables that make a job's ranks meet at this store."""
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}


def torchrun(ranks, script, *arguments, preload=None):
    """With `preload`, torchrun imports that module and forks its ranks, which saves each of them seconds."""
    forking = ["--run-path", "--start-method=fork"] if preload else []
    return [sys.executable, __file__, preload or "", f"--nproc-per-node={ranks}", *forking, script, *arguments]


def python(script, *arguments):
    return [sys.executable, script, *arguments]


class Job:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return Path(self._log).read_text(encoding="utf-8", errors="replace")

    def kill(self):
        """SIGKILL to the launcher, its ranks and their workers."""
        if self.process.poll() is None:
            for process in [psutil.Process(self.process.pid), *psutil.Process(self.process.pid).children(True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()


@contextmanager
def start(command, *, cwd=None, **variables):
    environment = os.environ | variables
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "examples")])
    environment["OMP_NUM_THREADS"] = "1"
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    environment["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment, cwd=cwd)
        job = Job(process, log.name)
        try:
            yield job
        finally:
            job.kill()


def run(command, **options):
    """The output of a job that must succeed."""
    with start(command, **options) as job:
        with suppress(subprocess.TimeoutExpired):
            job.process.wait(TIMEOUT)
        assert job.process.returncode == 0, job.output
        return job.output


if __name__ == "__main__":
    from torch.distributed.run import main

    preload, *arguments = sys.argv[1:]
    for module in ["torch._dynamo", "torch_i1.loader", preload] if preload else []:
        importlib.import_module(module)
    store = loopback_store()
    main(["--master-addr=127.0.0.1", f"--master-port={store.port}", *arguments])
