"""The cores to run on, and a record of the hardware and the versions."""

import os
import platform
import re
import statistics
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped]

from benchmarks.peers.environments import versions_in
from benchmarks.peers.job import ROOT, RunError
from torch_i1.image import decoder_name


def two_cores() -> list[int]:
    """The first two that this process may use and that are not hyperthreads of one core, if there are such."""
    allowed = sorted(os.sched_getaffinity(0))
    apart = [core for core in allowed if _siblings(core) != _siblings(allowed[0])]
    return [allowed[0], apart[0]] if apart else allowed[:2]


def describe_machine(cores: list[int], environments: Iterable[str]) -> dict[str, Any]:
    versions = {}
    for environment in environments:
        with suppress(RunError):  # Its contenders will report that.
            versions[environment] = versions_in(environment)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    busy = psutil.cpu_percent(interval=1, percpu=True)
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": _commit(),
        "processor": model[1] if model else platform.machine(),
        "cores": cores,
        "cores_in_machine": os.cpu_count(),
        "busy_before": statistics.mean(busy[core] for core in cores) / 100,
        "memory_bytes": psutil.virtual_memory().total,
        "system": platform.platform(),
        "python": platform.python_version(),
        "decoder": decoder_name(),
        "versions": versions,
    }


def _siblings(core: int) -> str:
    path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return path.read_text() if path.exists() else str(core)


def _commit() -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()
    return None
