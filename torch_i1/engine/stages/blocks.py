"""Two ways to make chunks of records out of blocks: drawn from a pool of them, or in the order of the files."""

import itertools
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from torch_i1.engine.chunks import Span
from torch_i1.engine.context import Context
from torch_i1.engine.feed import Feed, Item
from torch_i1.engine.plans.stream_plan import StreamPlan
from torch_i1.engine.stages.drawn import DrawnRecords
from torch_i1.engine.stages.fetch import OpenBlock
from torch_i1.engine.stages.removals import Removals
from torch_i1.engine.stages.source_pool import SourcePool
from torch_i1.order.stream_order import ReaderPosition, StreamPosition

_SEGMENT_BYTES = 8 * 2**20


class _Reader:
    """Shuffles and mixes: each record comes from the pool of the source whose turn it is."""

    def __init__(self, plan: StreamPlan, origin: ReaderPosition, pools: dict[int, SourcePool]) -> None:
        self._origin, self._consumed, self._cursors = origin, origin.position, list(origin.cursors)
        schedule = origin.schedule(plan.settings.stretch)
        self._turns = schedule.sources_from(origin.position)
        self._turn = next(self._turns)
        # Those that may have records left. Only in a finite pass does one run out.
        self._pools = pools
        # The first batch needs these sources' first pools, so those go before anything is fetched ahead.
        for source in itertools.compress(itertools.count(), schedule.weights_at(self._consumed)):
            pools[source].request()
            self._cursors[source] = pools[source].cursor()

    def draw(self, count: int, drawn: DrawnRecords) -> ReaderPosition:
        """Adds so many records, or those that are left. Returns the position that follows them."""
        pools, consumed, used = self._pools, self._consumed, {}
        wanted = consumed + count
        while pools and consumed < wanted:
            source = self._turn if self._turn in pools else list(pools)[consumed % len(pools)]
            used[source] = pool = pools[source]
            # A source that is left alone has all further turns.
            turns = wanted - consumed if len(pools) == 1 else 1
            consumed += (added := pool.draw(turns, drawn))
            if added < turns:
                del pools[source]
            else:
                self._turn = next(self._turns)
        for source, pool in used.items():
            self._cursors[source] = pool.cursor()
        self._consumed = consumed
        return self._origin._replace(position=consumed, cursors=tuple(self._cursors))


def draw_from_pools(
    plan: StreamPlan, origin: StreamPosition, open_block: Callable[[Span], OpenBlock], context: Context
) -> Generator[Item, None, Any]:
    """Each chunk has a share from every reader of the position: from one, unless they are lanes."""
    layout = plan.layout()
    if layout.worker >= plan.busy_workers(layout):
        return origin
    share = plan.chunk_size * layout.world_size // origin.readers[0].layout.world_size
    removals = {n: Removals(plan.settings.labels[n]) for n, used in enumerate(plan.settings.in_use) if used}
    readers = []
    for reader in origin.readers:
        own = origin._replace(readers=(reader,))
        pools = {source: SourcePool(plan, source, own, open_block, each) for source, each in removals.items()}
        readers.append(_Reader(plan, reader, pools))
    drawn = DrawnRecords(context)
    while True:
        position = origin._replace(readers=tuple(reader.draw(share, drawn) for reader in readers))
        if len(drawn) < (plan.chunk_size if plan.options.remainder == "drop" else 1):
            return position
        yield drawn.take(), position


class FilePosition(NamedTuple):
    before: Any
    """The position of the feed of blocks, before the one that is being read."""
    segment: int = 0
    drawn: int = 0


def read_in_file_order(
    blocks: Feed, origin: FilePosition, plan: Any, chunk_size: int, context: Context
) -> Generator[Item, None, Any]:
    """``chunk_size`` is for a chain with no plan, whose blocks are whole shards."""
    (before, number, drawn), chunk_size = origin, plan.chunk_size if plan else chunk_size
    records, empty_in_a_row = DrawnRecords(context), 0
    for block, after in blocks:
        empty_in_a_row += 1
        if plan:
            plan.check_not_empty(0, empty_in_a_row)
        block.start(number, _SEGMENT_BYTES)
        last = False
        while not last:
            segment = block.take()
            for row in range(drawn, len(segment.records)):
                if segment.removed and segment.removed[row]:
                    continue
                if records.add(block.span, segment.records[row]):
                    empty_in_a_row = 0
                if len(records) == chunk_size:
                    yield records.take(), FilePosition(before, number, row + 1)
            records.let_go_of_blocks()
            last, number, drawn = segment.last, number + 1, 0
        before, number = after, 0
    if records:
        yield records.take(), FilePosition(before)
    return FilePosition(before)
