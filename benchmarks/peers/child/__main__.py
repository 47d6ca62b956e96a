"""Forks a fresh process for each job on its standard input, so that the libraries are imported only once."""

import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import psutil  # type: ignore[import-untyped]

from benchmarks.peers.child.methods import Start, measure
from benchmarks.peers.job import MEASURED_SUFFIX, Job, RunError

_PATIENCE_SECONDS = 300


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What the libraries print goes to the log.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that a running job is ended too.
    for line in sys.stdin:
        path = Path(line.rstrip("\n"))
        job: Job = pickle.loads(path.read_bytes())
        module, function = job.entry.split(":")
        start = getattr(import_module(f"benchmarks.peers.contenders.{module}"), function)
        if (pid := os.fork()) == 0:
            _run(job, start, path)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        finally:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        print(status, file=replies)


def _run(job: Job, start: Start, path: Path) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.sched_setaffinity(0, job.cores)
        signal.alarm(round(_PATIENCE_SECONDS + job.warm_up + 2 * job.seconds))
        path.write_bytes(pickle.dumps(measure(job, start, path.with_suffix(MEASURED_SUFFIX).touch)))
        _end_workers()
        status = 0
    except RunError as error:
        print(error, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)  # An orderly exit would wait for the batches in progress.


def _end_workers() -> None:
    """Wait until they are gone, since freeing their memory would slow the next run."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # The DataLoader's handler raises when a worker dies.
    workers = psutil.Process().children(recursive=True)
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    psutil.wait_procs(workers)


if __name__ == "__main__":
    serve()
