"""The limit: our inflater gets the same PNGs' streams from memory, on every core, and nothing else is done."""

import itertools
import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks._inflating import inflate_all, stream_of
from benchmarks.peers.inputs import read_record
from benchmarks.peers.job import BATCH_SIZE, Batch, Inputs

_IMAGES_PER_TASK = 16


def batches(inputs: Inputs, size: int) -> Iterator[Batch]:
    streams = itertools.cycle([stream_of(read_record(*span).image) for span in inputs.spans()])
    scratch: defaultdict[int, bytearray] = defaultdict(bytearray)

    def inflate(share: list[bytes]) -> None:
        inflate_all(share, size, scratch[threading.get_ident()])

    cores = len(os.sched_getaffinity(0))
    threads = ThreadPoolExecutor(cores)
    tasks = (threads.submit(inflate, list(itertools.islice(streams, _IMAGES_PER_TASK))) for _ in itertools.count())
    ahead = deque(itertools.islice(tasks, 2 * cores))
    while True:
        for _ in range(BATCH_SIZE // _IMAGES_PER_TASK):
            ahead.append(next(tasks))
            ahead.popleft().result()
        yield Batch(None, [], [])
