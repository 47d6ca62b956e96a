"""Slow and cold storage, each with a check that the loader really met it."""

import ctypes
import os
import time

import psutil  # type: ignore[import-untyped]

from benchmarks.peers.job import Inputs, RunError

READ_DELAY_SECONDS = 0.005
# Records differ in size, so what a run reads is known only roughly.
_LEAST_SHARE = 0.9


class SlowReads:
    """Switches on the delay in slow_reads.c, which this process must have been started with."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        delay, self._reads, self._bytes = (
            ctypes.c_long.in_dll(ctypes.CDLL(None), f"slow_reads_{name}") for name in ("delay_ns", "count", "bytes")
        )
        delay.value = round(READ_DELAY_SECONDS * 1e9)
        with open(inputs.shards[0], "rb") as shard:
            began = time.perf_counter()
            os.pread(shard.fileno(), 1, 0)
            if time.perf_counter() - began < READ_DELAY_SECONDS:
                raise RunError("A read of a shard was not delayed.")

    def confirm(self, images: int) -> dict[str, float]:
        needed = self._inputs.total_bytes() * images / self._inputs.records
        if self._bytes.value < _LEAST_SHARE * needed:
            raise RunError(f"Only {self._bytes.value:,} of about {needed:,.0f} bytes came through delayed reads.")
        return {"delayed_reads_per_image": self._reads.value / images}


class ColdCache:
    """Drops the shards from the page cache. A virtual machine's host may still hold them."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        for path in inputs.shards:
            with open(path, "rb") as shard:
                os.fsync(shard.fileno())  # Only clean pages are dropped.
                os.posix_fadvise(shard.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._read_before = psutil.Process().io_counters().read_bytes

    def confirm(self) -> dict[str, float]:
        read, needed = psutil.Process().io_counters().read_bytes - self._read_before, self._inputs.total_bytes()
        if read < _LEAST_SHARE * needed:
            raise RunError(f"The cache was not cold: only {read:,} of {needed:,} bytes came from the disk.")
        return {"bytes_from_disk": read}
