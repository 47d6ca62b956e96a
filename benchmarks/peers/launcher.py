"""Runs jobs in their environments, one at a time, and watches their memory."""

import pickle
import select
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from benchmarks._trees import RELEASED as RELEASED_TREE
from benchmarks._trees import surroundings
from benchmarks.peers.child.memory import memory_of_tree
from benchmarks.peers.environments import RELEASED, python_of
from benchmarks.peers.job import BUILD, MEASURED_SUFFIX, ROOT, Job, Measurement, RunError

LOG = BUILD / "peers.log"
_SHIMS = {"slow reads": "slow_reads.c", "gil clock": "gil_clock.c"}
# Reading PSS walks the page tables, so the pauses grow to keep it near 1% of two cores.
_LEAST_PAUSE_SECONDS = 0.2
_PAUSE_PER_CPU_SECOND = 50


class Launcher:
    def __init__(self, tree: Path = ROOT) -> None:
        """``tree`` holds the torch_i1 that the jobs import."""
        self._servers: dict[tuple[str, str | None], subprocess.Popen[str]] = {}
        self._scratch = tempfile.TemporaryDirectory()
        self._tree = tree
        BUILD.mkdir(parents=True, exist_ok=True)
        LOG.write_text("")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for key in list(self._servers):
            self._stop(key)
        self._scratch.cleanup()

    def run(self, environment: str, job: Job) -> Measurement:
        key = environment, _SHIMS.get(job.method)
        if key not in self._servers:
            self._servers[key] = self._start(*key)
        server, path = self._servers[key], Path(self._scratch.name, "job")
        assert server.stdin and server.stdout
        path.write_bytes(pickle.dumps(job))
        (measured := path.with_suffix(MEASURED_SUFFIX)).unlink(missing_ok=True)
        logged = LOG.stat().st_size
        with suppress(BrokenPipeError):
            print(path, file=server.stdin, flush=True)
        peak, pause = 0, _LEAST_PAUSE_SECONDS
        while not select.select([server.stdout], [], [], pause)[0]:
            began = time.thread_time()
            if (memory := memory_of_tree(server.pid)) > peak and not measured.exists():
                peak = memory
            pause = max(_LEAST_PAUSE_SECONDS, _PAUSE_PER_CPU_SECOND * (time.thread_time() - began))
        if (status := server.stdout.readline().strip()) != "0":
            self._stop(key)
            raise RunError(f"{_explain(status, logged)} See {LOG.relative_to(ROOT)}.")
        measurement: Measurement = pickle.loads(path.read_bytes())
        measurement.peak_bytes = max(peak, measurement.peak_bytes)
        return measurement

    def _start(self, environment: str, shim: str | None) -> subprocess.Popen[str]:
        tree = RELEASED_TREE if environment == RELEASED else self._tree
        folder, variables = surroundings(tree, Path(self._scratch.name))
        variables["TMPDIR"] = self._scratch.name
        if shim:
            variables["LD_PRELOAD"] = self._build_shim(Path(__file__).with_name("child") / shim)
        with LOG.open("a") as log:
            return subprocess.Popen(
                [python_of(environment), "-m", "benchmarks.peers.child"],
                cwd=folder,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def _stop(self, key: tuple[str, str | None]) -> None:
        server = self._servers.pop(key)
        server.send_signal(signal.SIGTERM)
        server.communicate()

    def _build_shim(self, source: Path) -> str:
        library = str(Path(self._scratch.name, f"{source.stem}.so"))
        command = ["cc", "-O2", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-o", library, str(source), "-ldl"]
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise RunError(f"{source.name} could not be compiled: {error}") from None
        return library


def _explain(status: str, logged: int) -> str:
    if status.startswith("-"):
        number = -int(status)
        return "It took too long." if number == signal.SIGALRM else f"It was ended by {signal.Signals(number).name}."
    return LOG.read_bytes()[logged:].decode(errors="replace").strip().rpartition("\n")[2]
