"""Reading the bytes of spans, in parallel and ahead of time."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from operator import add, attrgetter, sub
from typing import TypeAlias

from torch_i1.base.packed import Buffer, Slices
from torch_i1.base.records import Segment
from torch_i1.base.threads import Task, Threads
from torch_i1.engine.chunks import Frames, Span, Spans
from torch_i1.engine.context import Context
from torch_i1.engine.feed import ThreadedStage
from torch_i1.sources.scanner import Scanner, scanner_for
from torch_i1.sources.source_set import ListedSource
from torch_i1.storage import RangeReader, Shard
from torch_i1.storage.cache import cache_folder
from torch_i1.storage.range_cache import RangeCache
from torch_i1.tfrecord.framing import FRAME_BYTES

_BLOCK_THREADS = 16
_RECORD_THREADS = 32
# A batch's reads are spread over threads until each has about this much waiting to do. From a warm cache one
# thread is quickest; a network mount needs many.
_SECONDS_PER_TASK = 0.005
_REMOTE_BLOCK_THREADS = 32
# Remote records are fetched so far ahead that a few retries in a row do not hold up a step.
_AHEAD_RECORDS, _AHEAD_BYTES, _AHEAD_CHUNKS = 1024, 128 * 2**20, 128
# From a warm cache, reading a large chunk ahead costs its memory and gains next to nothing. So that begins only once
# the wait for such chunks has taken more than this share of the time, for so many in a row.
_LARGE_CHUNK_BYTES, _BEARABLE_WAIT, _LONG_WAITS = 64 * 2**20, 0.1, 2


class OpenBlock:
    """A block, or a whole shard, whose records are fetched and checked in the background, a segment at a time."""

    def __init__(self, span: Span, scanner: Scanner, judge: Callable[[Segment], Segment], threads: Threads) -> None:
        self.span, self._scanner, self._judge, self._threads = span, scanner, judge, threads
        self._segments: Iterator[Segment] = iter(())
        self._next = (
            [threads.submit(lambda: judge(scanner.block(span.start, span.stop)))] if span.kind == "block" else []
        )

    def start(self, first_segment: int, segment_bytes: int) -> None:
        """Begin reading a whole shard. A block is a single segment, and is on its way already."""
        if self.span.kind == "shard":
            self._segments = map(self._judge, self._scanner.segments(first_segment, segment_bytes))
            self._next = [self._threads.submit(self._segments.__next__)]

    def peek(self) -> Segment:
        return self._next[0].result()

    def take(self) -> Segment:
        segment = self._next.pop().result()
        if not segment.last:
            self._next.append(self._threads.submit(self._segments.__next__))
        return segment


_Job: TypeAlias = tuple[Frames, list[Task[float]]] | OpenBlock


class Fetcher(ThreadedStage[Spans | Span, _Job, Frames | OpenBlock]):
    """Reads a chunk's records end to end into one buffer. Given a single block or shard, it opens that."""

    thread_count = _RECORD_THREADS

    def __init__(self, context: Context, parts: Sequence[ListedSource]) -> None:
        self._context, self.parts = context, parts
        # Of the last two batches. The lesser counts, since one that merely waited for a core looks slow too.
        self._seconds_per_read = deque([_SECONDS_PER_TASK], maxlen=2)
        self._depth = self._wanted_depth = self.depth
        self._earlier_misses = context.counters.cache_misses
        self._is_large, self._long_waits, self._last_handover = False, 0, -math.inf

    def open(self) -> None:
        super().open()
        context, options, cache = self._context, self._context.options, None
        if options.cache_bytes:
            shards = [shard for part in self.parts for shard in part.listing.shards]
            cache = RangeCache(cache_folder(options.cache_dir), options.cache_bytes, shards, context.count_lookup)
        self._reader = RangeReader.of(options, context.count_retry, cache)

    def start(self, chunk: Spans | Span) -> _Job:
        if isinstance(chunk, Span):
            return self.open_block(chunk)
        shards, starts, stops = chunk.fields["shard"], chunk.fields["start"], chunk.fields["stop"]
        sizes, limit = list(map(sub, stops, starts)), self._context.options.max_record_bytes + FRAME_BYTES
        if max(sizes) > limit or any(chunk.fields["problem"]):
            sizes = [0 if span.problem or size > limit else size for span, size in zip(chunk, sizes, strict=True)]
            stops = list(map(add, starts, sizes))
        edges = list(accumulate(sizes, initial=0))
        memory, reader, counters = self.buffers.bytes(edges[-1]), self._reader, self._context.counters

        def read(first: int, end: int) -> float:
            began = time.perf_counter()
            reader.read_many(shards[first:end], starts[first:end], stops[first:end], memory[edges[first] : edges[end]])
            counters.bytes += edges[end] - edges[first]
            return time.perf_counter() - began

        rows = len(chunk)
        is_on_disk = all(map(attrgetter("local"), shards)) or all(shard.is_on_disk for shard in shards)
        self._is_large = is_on_disk and edges[-1] >= _LARGE_CHUNK_BYTES
        self._choose_depth()
        if is_on_disk:
            per_task = max(round(_SECONDS_PER_TASK / min(self._seconds_per_read)), -(-rows // _RECORD_THREADS))
        else:
            per_task = rows  # The network reads them all at once, while one thread waits.
            fitting = min(_AHEAD_RECORDS // rows, _AHEAD_BYTES // max(edges[-1], 1), _AHEAD_CHUNKS)
            self._wanted_depth = max(fitting, ThreadedStage.depth)
            self.threads.limit = max(self._wanted_depth, _RECORD_THREADS)
        tasks = [self.threads.submit(read, first, min(rows, first + per_task)) for first in range(0, rows, per_task)]
        return Frames(chunk, Slices.between(memory, edges)), tasks

    def finish(self, job: _Job) -> Frames | OpenBlock:
        if isinstance(job, OpenBlock):
            return job
        (frames, tasks), began = job, time.perf_counter()
        self._seconds_per_read.append(sum(map(Task.result, tasks)) / len(frames.spans))
        self._count_wait(began)
        # By degrees, so that the first batch has the network to itself and a short look at the data stays cheap.
        # While the disk cache has it all, reading further ahead would only push bytes out of the processor's cache.
        if self._context.counters.cache_misses > self._earlier_misses or not self._context.options.cache_bytes:
            self._depth += 1
        self._depth = min(self._depth, self._wanted_depth)
        self._choose_depth()
        return frames

    def _count_wait(self, began: float) -> None:
        now = time.perf_counter()
        if self.depth == 1:
            is_long = now - began > _BEARABLE_WAIT * (now - self._last_handover)
            self._long_waits = self._long_waits + 1 if is_long else 0
        self._last_handover = now

    def _choose_depth(self) -> None:
        self.depth = 1 if self._is_large and self._long_waits < _LONG_WAITS else self._depth

    def open_block(self, span: Span) -> OpenBlock:
        read = partial(self._read_for_block, set(), span.shard)
        self.threads.limit = _BLOCK_THREADS if span.shard.is_on_disk else _REMOTE_BLOCK_THREADS
        scanner = scanner_for(span.shard, read, self._context.options.max_record_bytes)
        return OpenBlock(span, scanner, partial(_judge, self.parts, span), self.threads)

    def read_again(self, shard: Shard, start: int, stop: int) -> Buffer:
        self._context.counters.bytes += stop - start
        return self._reader.read_again(shard, start, stop)

    def _read_for_block(self, earlier: set[tuple[int, int]], shard: Shard, start: int, stop: int) -> Buffer:
        """A scanner asks for a range a second time only when it doubts the bytes that it got."""
        if (start, stop) in earlier:
            return self.read_again(shard, start, stop)
        earlier.add((start, stop))
        data = self._reader.read_to_hold(shard, start, stop)
        self._context.counters.bytes += stop - start
        return data

    def cancel(self) -> None:
        super().cancel()
        self._reader.cancel()

    def release(self, deadline: float) -> None:
        super().release(deadline)
        self._reader.close()


def _judge(parts: Sequence[ListedSource], span: Span, segment: Segment) -> Segment:
    """Marks the records that the source's selection leaves out."""
    if not parts or not (part := parts[span.source]).rules:
        return segment
    return segment._replace(removed=part.selection.judge(span.shard_number, segment.records).tobytes())
