"""This process's place in the job and on the machine."""

import math
import os
from contextlib import suppress
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import get_worker_info

from torch_i1.base.log import warn_once
from torch_i1.base.options import OrderOptions
from torch_i1.base.parallel import allowed_cores
from torch_i1.errors import ConfigError
from torch_i1.order.interface import Layout

_MAX_THREADS = 16
_LAUNCHER_VARIABLES = (
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)


def process_group_rank() -> tuple[int, int] | None:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else None


def find_rank(options: OrderOptions, inherited: tuple[int, int] | None = None) -> tuple[int, int] | None:
    """The rank and the world size, if anything states them. ``inherited`` is what a spawned worker's parent knew."""
    if options.world_size is not None:
        return options.rank or 0, options.world_size
    return process_group_rank() or inherited or _rank_from_environment()


def is_first_rank(options: OrderOptions) -> bool:
    """A guess that is safe before the process group exists, when Lightning has set WORLD_SIZE but no RANK."""
    try:
        return (find_rank(options) or (0, 1))[0] == 0
    except ConfigError:
        return os.environ.get("LOCAL_RANK", "0") == "0"


def detect_layout(options: OrderOptions, inherited: tuple[int, int] | None = None) -> Layout:
    place, worker = find_rank(options, inherited) or (0, 1), get_worker_info()
    return Layout(*place) if worker is None else Layout(*place, worker.id, worker.num_workers)


def warn_of_unused_launcher() -> None:
    """For a process with no rank. The tasks of one job and independent jobs look the same, so this cannot guess."""
    for rank, size in _LAUNCHER_VARIABLES:
        if rank in os.environ and (tasks := os.environ.get(size, "")).isdecimal() and int(tasks) > 1:
            warn_once(
                f"{size}={tasks}, but there is no process group, so every task will get every record. To share them "
                f'out, pass rank=int(os.environ["{rank}"]) and world_size={tasks}. For independent tasks, pass '
                "world_size=1."
            )
            return


def _rank_from_environment() -> tuple[int, int] | None:
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not world_size or (not rank and world_size == "1"):
        return None
    with suppress(ValueError):
        if 0 <= int(rank or "") < int(world_size):
            return int(rank or ""), int(world_size)
    raise ConfigError(
        f"The environment has RANK={rank!r} and WORLD_SIZE={world_size!r}, which do not give a place in the job. "
        "Start the process group first, or pass rank and world_size."
    )


def automatic_threads(workers: int | None = None) -> int:
    """This process's share of the cores that it may use, among so many workers or else all of its DataLoader's."""
    worker = get_worker_info()
    machine = os.cpu_count() or 1
    allowed = allowed_cores()
    # Ranks that are bound to cores of their own do not share them again.
    share = min(allowed, min(machine, _container_cores() or machine) // _local_ranks())
    if allowed < machine and allowed * _local_ranks() > machine:
        share = min(share, allowed // _local_ranks())
    return max(1, min(_MAX_THREADS, share // (1 if worker is None else workers or worker.num_workers)))


def _local_ranks() -> int:
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"):
        if (value := os.environ.get(name, "")).isdigit() and int(value) > 0:
            return int(value)
    # Launchers such as Lightning's say only how large the whole job is. Nodes seldom hold over eight ranks.
    _, world_size = process_group_rank() or (0, 1)
    return min(world_size, 8)


def _container_cores() -> int | None:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
