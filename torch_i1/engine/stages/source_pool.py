"""One source's open blocks in the stream order, and those being fetched behind them."""

import itertools
from collections.abc import Callable, Iterator

from torch_i1.base.records import Segment
from torch_i1.engine.chunks import Span
from torch_i1.engine.plans.stream_plan import StreamPlan
from torch_i1.engine.stages.drawn import DrawnRecords
from torch_i1.engine.stages.fetch import OpenBlock
from torch_i1.engine.stages.removals import Removals
from torch_i1.order.block_schedule import BlockPosition, Cursor, borrow_if_starved, interleave, open_next, pool_widths
from torch_i1.order.blocks import POOL_BLOCKS
from torch_i1.order.stream_order import StreamPosition
from torch_i1.tfrecord.splitting import overhang_bytes

_MAX_BLOCKS_AHEAD = POOL_BLOCKS + 5
_SHUFFLE_BYTES_PER_RECORD = 4


class SourcePool:
    """Draws one source's records from several blocks at a time, within that source's share of ``buffer_bytes``.

    The records and their order follow from the cursor alone. Only how far it fetches ahead depends on their sizes.
    """

    def __init__(
        self,
        plan: StreamPlan,
        source: int,
        position: StreamPosition,
        open_block: Callable[[Span], OpenBlock],
        removals: Removals,
    ) -> None:
        (reader,) = position.readers
        self._plan, self._source, self._open_block, self._removals = plan, source, open_block, removals
        self._epoch, self._layout, self._cursor = position.epoch, reader.layout, reader.cursors[source]
        self._table = plan.order.table(source, position.block_bytes[source])
        cost = self._table.longest + overhang_bytes(self._table.longest)
        compressed = any(shard.compression for shard in plan.sources.parts[source].listing.shards)
        self._widths = pool_widths(plan.source_budget, cost, compressed=compressed) if plan.options.shuffle else (1, 1)
        self._fetched: dict[int, OpenBlock] = {}
        self._segments: list[Segment] = []
        self._draws: Iterator[tuple[int, int]] = iter(())
        self._empty_in_a_row = self._bytes_expected = self._bytes_held = self._blocks_read = 0

    def cursor(self) -> Cursor:
        if not self._segments:
            return self._cursor
        unfinished = [
            BlockPosition(block.serial, block.segment, drawn)
            for block, segment, drawn in zip(self._cursor.open, self._segments, self._drawn, strict=True)
            if drawn < len(segment.records) or not segment.last
        ]
        return self._cursor._replace(open=tuple(unfinished))

    def draw(self, count: int, drawn: DrawnRecords) -> int:
        """Adds so many sound records, and returns how many. They are fewer only at the end of a finite pass."""
        added = 0
        while True:
            for block, record in self._draws:
                # What the selection removes counts as drawn, so that a cursor holds under any other selection.
                self._drawn[block] += 1
                removed = self._segments[block].removed
                if removed and removed[record]:
                    continue
                if drawn.add(self._spans[block], self._segments[block].records[record]):
                    added, self._empty_in_a_row = added + 1, 0
                    if added == count:
                        return added
            drawn.let_go_of_blocks()
            if not self._refill():
                return added

    def request(self) -> bool:
        """Choose the next pool's blocks and start fetching them. False at the end of a finite pass."""
        if spent := bool(self._segments):
            unfinished = []
            for block, segment in zip(self._cursor.open, self._segments, strict=True):
                if segment.last:
                    del self._fetched[block.serial]
                else:
                    unfinished.append(BlockPosition(block.serial, block.segment + 1))
            self._cursor, self._segments = self._cursor._replace(open=tuple(unfinished)), []
        if not self._plan.is_due(self._cursor.earliest(), self._epoch, self._table):
            return False
        blocks, options = len(self._table), self._plan.options
        if options.repeat and not options.shuffle and not self._cursor.open:
            self._cursor = borrow_if_starved(
                self._cursor, self._layout, blocks=blocks, empty_in_a_row=self._empty_in_a_row
            )
        # A pool that is resumed, or requested already, goes on with just the blocks that it has.
        if spent or not self._cursor.open:
            self._cursor = open_next(
                self._cursor, self._layout, blocks=blocks, width=self._widths[0], most=self._widths[1]
            )
        for block in self._cursor.open:
            if block.serial not in self._fetched:
                self._fetch(block, self._plan.block_span(self._source, self._table, block.serial))
        return True

    def _refill(self) -> bool:
        self._plan.check_not_empty(self._source, self._empty_in_a_row)
        is_due, blocks_in_pass = self.request(), len(self._table)
        if self._layout.readers == 1 and self._empty_in_a_row >= blocks_in_pass * (1 + is_due):
            self._removals.refuse_if_all(self._plan.sources.parts[self._source].selection.examples)
        if not is_due or self._blocks_read * self._layout.readers >= blocks_in_pass:
            self._removals.say()
        if not is_due:
            return False
        blocks = self._cursor.open
        fetched = [self._fetched[block.serial] for block in blocks]
        if not self._bytes_expected:
            self._weigh(fetched[0].span, fetched[0].peek())
        self._fetch_ahead()
        self._spans, self._segments = [each.span for each in fetched], [each.take() for each in fetched]
        self._drawn = [block.drawn for block in blocks]
        for block, span, segment in zip(blocks, self._spans, self._segments, strict=True):
            self._weigh(span, segment)
            self._removals.add(segment)
            self._blocks_read += segment.last
            # Each counts as empty until a sound record is drawn. Blocks of an earlier layout say nothing of this one.
            self._empty_in_a_row += segment.last and not block.drawn and not self._cursor.backlog
        counts = [len(segment.records) for segment in self._segments]
        self._draws = interleave(self._plan.settings, self._source, blocks, counts)
        return True

    def _fetch_ahead(self) -> None:
        budget = self._plan.source_budget / max(1, self._bytes_held / self._bytes_expected)
        held = sum(self._cost(each.span) for each in self._fetched.values())
        for block in itertools.islice(self._cursor.upcoming(self._layout), _MAX_BLOCKS_AHEAD):
            if not self._plan.is_due(block.serial, self._epoch, self._table):
                return
            if block.serial not in self._fetched:
                span = self._plan.block_span(self._source, self._table, block.serial)
                if (held := held + self._cost(span)) > budget:
                    return
                self._fetch(block, span)

    def _fetch(self, block: BlockPosition, span: Span) -> None:
        self._fetched[block.serial] = self._open_block(span)
        self._fetched[block.serial].start(block.segment, self._table.segment_bytes)

    def _weigh(self, span: Span, segment: Segment) -> None:
        """Learn how much memory a block takes: more where its records are tiny, or longer than the block."""
        self._bytes_expected += self._table.segment_bytes if span.kind == "shard" else self._cost(span)
        self._bytes_held += segment.nbytes + _SHUFFLE_BYTES_PER_RECORD * len(segment.records)

    def _cost(self, span: Span) -> int:
        if span.kind == "shard":
            # The segment in use, the next, the compressed bytes in hand, and room to inflate them.
            return 4 * self._table.segment_bytes
        return span.stop - span.start + overhang_bytes(span.stop - span.start)
