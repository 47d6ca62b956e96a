"""The limit: ISA-L inflates the same PNGs' zlib streams, from memory, on every core, and nothing else is done."""

import itertools
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from isal import isal_zlib

from benchmarks.decode import zlib_stream
from benchmarks.peers.inputs import read_record
from benchmarks.peers.job import BATCH_SIZE, Batch, Inputs

_IMAGES_PER_TASK = 16


def batches(inputs: Inputs, size: int) -> Iterator[Batch]:
    streams = itertools.cycle([zlib_stream(read_record(*span).image) for span in inputs.spans()])
    inflated_bytes = size * (1 + 3 * size)

    def inflate(share: list[bytes]) -> None:
        for stream in share:
            if len(isal_zlib.decompress(stream, bufsize=inflated_bytes + 1)) != inflated_bytes:
                raise ValueError(f"A stream does not hold {size} rows of {size} pixels.")

    cores = len(os.sched_getaffinity(0))
    threads = ThreadPoolExecutor(cores)
    tasks = (threads.submit(inflate, list(itertools.islice(streams, _IMAGES_PER_TASK))) for _ in itertools.count())
    ahead = deque(itertools.islice(tasks, 2 * cores))
    while True:
        for _ in range(BATCH_SIZE // _IMAGES_PER_TASK):
            ahead.append(next(tasks))
            ahead.popleft().result()
        yield Batch(None, [], [])
