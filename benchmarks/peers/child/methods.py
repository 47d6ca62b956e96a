"""The ways to time a contender."""

import os
import time
from collections.abc import Callable, Iterator

import numpy as np
import psutil  # type: ignore[import-untyped]

from benchmarks.peers.child.gil import GilSampler
from benchmarks.peers.child.gil_clock import GilClock
from benchmarks.peers.child.memory import memory_of_tree
from benchmarks.peers.child.storage import ColdCache, SlowReads
from benchmarks.peers.job import BATCH_SIZE, BUILD, Batch, Job, Measurement, RunError, Sample

Start = Callable[..., Iterator[Batch]]

_LEAST_BATCHES = 4
_ROWS_CHECKED = (0, 21, 42, BATCH_SIZE - 1)

# Kept until the process ends: a loader that is dropped finishes its batches in progress first.
_loaders: list[Iterator[Batch]] = []


class _Consumer:
    """Takes batches as fast as they come, and holds each until the next has arrived, as a training loop does."""

    def __init__(self, job: Job, start: Start) -> None:
        self.began = time.perf_counter()
        self._batches = start(job.inputs, job.size, **job.settings)
        _loaders.append(self._batches)
        self.batch, self.taken = next(self._batches), 1
        self.first_batch_seconds = time.perf_counter() - self.began
        # Workers finish their batches together, so only whole turns of them are timed.
        self._turn = job.settings.get("num_workers") or 1
        self._tree = [psutil.Process(), *psutil.Process().children(recursive=True)]

    def take_until(self, done: Callable[[], bool], at_least: int = 0) -> None:
        goal = self.taken + at_least
        while self.taken < goal or self.taken % self._turn or not done():
            self.batch = next(self._batches)
            self.taken += 1

    def warm_up(self, seconds: float) -> None:
        """Until no finished batch is left waiting in a queue, and a loader that reuses buffers has made them."""
        self.take_until(_after(seconds - self.first_batch_seconds), at_least=2 if self._turn == 1 else 1)

    def time_until(self, done: Callable[[], bool]) -> Measurement:
        taken, began, cpu = self.taken, time.perf_counter(), self._cpu_seconds()
        self.take_until(done, _LEAST_BATCHES)
        seconds = time.perf_counter() - began
        images = (self.taken - taken) * BATCH_SIZE
        return Measurement(images, seconds, self._cpu_seconds() - cpu, self.first_batch_seconds)

    def _cpu_seconds(self) -> float:
        return float(sum(times.user + times.system for times in map(psutil.Process.cpu_times, self._tree)))


def measure(job: Job, start: Start, on_measured: Callable[[], None]) -> Measurement:
    method = _one_pass if job.method in ("warm pass", "cold pass") else _steady
    measurement, batch = method(job, start)
    measurement.peak_bytes = memory_of_tree(os.getppid())
    on_measured()
    if batch.images is not None:
        measurement.names = batch.names
        measurement.samples = _sample(batch, job.size)
    return measurement


def _steady(job: Job, start: Start) -> tuple[Measurement, Batch]:
    slow_reads = SlowReads(job.inputs) if job.method == "slow reads" else None
    gil_clock = GilClock() if job.method == "gil clock" else None
    consumer = _Consumer(job, start)
    consumer.warm_up(job.warm_up)
    if job.method == "gil":
        name = "-".join(["gil-profile", *(f"{key}-{value}" for key, value in job.settings.items())])
        sampler = GilSampler(job.seconds, BUILD / f"{name}.txt")
        measurement = consumer.time_until(sampler.finished)
        measurement.details = sampler.share_per_image(measurement.images / measurement.seconds)
    elif gil_clock:
        before = gil_clock.seconds()
        measurement = consumer.time_until(_after(job.seconds))
        measurement.details = {"gil_microseconds": (gil_clock.seconds() - before) / measurement.images * 1e6}
    else:
        measurement = consumer.time_until(_after(job.seconds))
    if slow_reads:
        measurement.details = slow_reads.confirm(consumer.taken * BATCH_SIZE)
    return measurement, consumer.batch


def _one_pass(job: Job, start: Start) -> tuple[Measurement, Batch]:
    """From building the loader to the pass's last batch."""
    cold_cache = ColdCache(job.inputs) if job.method == "cold pass" else None
    cpu = time.process_time()
    consumer = _Consumer(job, start)
    consumer.take_until(lambda: consumer.taken * BATCH_SIZE >= job.inputs.records)
    seconds, cpu = time.perf_counter() - consumer.began, time.process_time() - cpu
    measurement = Measurement(consumer.taken * BATCH_SIZE, seconds, cpu, consumer.first_batch_seconds)
    if cold_cache:
        measurement.details = cold_cache.confirm()
    return measurement, consumer.batch


def _after(seconds: float) -> Callable[[], bool]:
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() >= end


def _sample(batch: Batch, size: int) -> list[Sample]:
    images = np.asarray(batch.images)
    found = (str(images.dtype), images.shape, len(batch.captions), len(batch.names))
    wanted = ("float32", (BATCH_SIZE, 3, size, size), BATCH_SIZE, BATCH_SIZE)
    if found != wanted:
        raise RunError(f"The batch's type, shape, captions and names are {found}, not {wanted}.")
    return [
        Sample(batch.names[row], batch.captions[row], images[row].transpose(1, 2, 0).tobytes()) for row in _ROWS_CHECKED
    ]
