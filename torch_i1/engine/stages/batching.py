"""Sharing a chunk's decoding among threads, and collating the result."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from torch_i1.base.threads import Task, Threads
from torch_i1.engine.buffers import HUGE_BYTES
from torch_i1.engine.chunks import BadRecord, ByRow, Examples, Spans, as_list, check_examples
from torch_i1.engine.collation import Batch, Sample, check_sample, collate, sample_at, stack, to_tensor
from torch_i1.engine.feed import ThreadedStage
from torch_i1.engine.layout import automatic_threads
from torch_i1.engine.options import ImageOptions
from torch_i1.engine.stages.decoder import Decoder, Decoding
from torch_i1.tfrecord.kept import Arrays

# A task costs about 0.2 ms with the GIL, so it should be worth some tens of milliseconds: 64 images of 256 px.
_PIXELS_PER_TASK = 2**22
# The batches that are being decoded take no more than this together, unless one alone does. Where that is fewer
# batches than threads, the threads share them.
_WORKING_BYTES = 150 * 2**20


@dataclass
class _Job:
    spans: Spans
    decoding: Decoding
    batch: Batch
    seeds: list[int]
    transformed: dict[int, Sample] = field(default_factory=dict)
    tasks: list[Task[None]] = field(default_factory=list)

    def row(self, row: int) -> Sample | BadRecord:
        if error := self.decoding.errors.get(row):
            return BadRecord.of(self.spans[row], error, "Remove or replace the record")
        return self.transformed[row] if self.seeds else sample_at(self.batch, row)


class Batcher(ThreadedStage[Examples, _Job, Batch | ByRow[Batch, Sample]]):
    """Makes a batch of each chunk. The batch does not depend on the number of threads, or on which finishes first."""

    def __init__(self, decoder: Decoder, image_keys: tuple[str, ...], options: ImageOptions) -> None:
        self._decoder, self._image_keys, self._options = decoder, image_keys, options

    def open(self) -> None:
        self.thread_count, self.depth, self._started = self._options.threads or automatic_threads(), 2, 0
        super().open()

    def start(self, chunk: Examples) -> _Job:
        transform, keys, rows = self._options.transform, self._image_keys, len(check_examples(chunk).spans)
        decoding = self._decoder(chunk, torch.uint8 if transform else self._options.dtype, self.buffers)
        columns = {name: None if name in keys else self._stack(each) for name, each in chunk.columns.items()}
        seeds = chunk.spans.roll("transform").tolist() if transform else []
        job = _Job(chunk.spans, decoding, columns | decoding.columns, seeds)
        # One of the chunks that fit only waits for its turn, so the others must keep the threads busy.
        fitting, threads = _WORKING_BYTES // max(decoding.nbytes, 1) - 1, self.threads
        per_task = -(-rows // self._count_tasks(0 if transform else decoding.pixels, max(fitting, 1)))
        for first in range(0, rows, per_task):
            job.tasks.append(threads.submit(self._work, job, range(first, min(rows, first + per_task)), threads))
        self._started += 1
        self.depth = self._depth_after(job)
        return job

    def finish(self, job: _Job) -> Batch | ByRow[Batch, Sample]:
        job.tasks[-1].wait()  # The last to start: waiting for it first saves wake-ups.
        while job.tasks:  # They are popped, since a failed task's traceback refers back to the job.
            job.tasks.pop(0).result()
        if not job.decoding.errors and not job.seeds:
            return job.batch
        return ByRow(list(map(job.row, range(len(job.spans)))), self._collate, partial(sample_at, row=0))

    def _stack(self, column: Any) -> Any:
        if isinstance(column, list):
            return stack(column)
        if isinstance(column, Arrays):
            return to_tensor(column.stacked(lambda size: self.buffers.empty((size,), torch.uint8)))
        return stack(as_list(column))

    def _count_tasks(self, pixels: int, most_chunks: int) -> int:
        """``pixels`` is 0 where the cost is not known. ``most_chunks`` must be enough to keep all threads busy."""
        # The first chunks are spread over all threads, so that no batch waits for many later ones to be read.
        least = -(-self.thread_count // min(1 + self._started // 2, most_chunks))
        return min(max(pixels // _PIXELS_PER_TASK, least), self.thread_count) if pixels else self.thread_count

    def _depth_after(self, job: _Job) -> int:
        """Enough chunks that all threads have work left when the oldest is done."""
        if self._started == 1:  # The first batch does not wait for the second's bytes to arrive.
            return 1
        # A huge chunk takes so long that the pause after it does not count.
        return -(-self.thread_count // len(job.tasks)) + (job.decoding.nbytes < HUGE_BYTES)

    def _work(self, job: _Job, rows: range, threads: Threads) -> None:
        job.decoding.decode(rows)
        for row in rows:
            if (transform := self._options.transform) is None or threads.cancelled:
                return
            if row not in job.decoding.errors:
                result = transform(sample_at(job.batch, row), torch.Generator().manual_seed(job.seeds[row]))
                job.transformed[row] = check_sample(result, "transform")

    def _collate(self, samples: list[Sample]) -> Batch:
        return self.buffers.convert_columns(collate(samples), self._image_keys, self._options.dtype)
