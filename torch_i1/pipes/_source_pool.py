"""One source's open blocks, and those being fetched behind them."""

import itertools
from collections.abc import Callable

from torch_i1.order.blocks import POOL_BLOCKS
from torch_i1.order.stream_order import Cursor, Mark, interleave, open_next, pool_widths
from torch_i1.pipes._pieces import Pieces, record_at
from torch_i1.pipes._spans import Record, Span
from torch_i1.pipes._stream_plan import StreamPlan
from torch_i1.tfrecord.splitting import Piece, overhang_bytes

_MAX_BLOCKS_AHEAD = POOL_BLOCKS + 5


class SourcePool:
    """Its methods take ``fetch``, which starts a span on its way down the chain, without waiting for its bytes."""

    def __init__(self, plan: StreamPlan, source: int) -> None:
        self._plan, self._source, self._layout = plan, source, plan.reader.layout
        self._table = plan.tables[source]
        self._cursor = plan.reader.cursors[source]
        cost = self._table.longest + overhang_bytes(self._table.longest)
        compressed = any(shard.compression for shard in plan.listings[source].shards)
        self._widths = pool_widths(plan.source_budget, cost, compressed=compressed) if plan.recipe.shuffle else (1, 1)
        self._fetched: dict[int, Pieces] = {}
        self._pieces: list[Piece] = []
        self._drawn: list[int] = []
        self._turns: list[tuple[int, int]] = []
        self._barren_blocks = 0

    @property
    def needs_refill(self) -> bool:
        return not self._turns

    def cursor(self) -> Cursor:
        if not self._pieces:
            return self._cursor
        marks = [
            Mark(mark.ticket, mark.piece, drawn)
            for mark, piece, drawn in zip(self._cursor.open, self._pieces, self._drawn, strict=True)
            if drawn < len(piece.records) or not piece.last
        ]
        return self._cursor._replace(open=tuple(marks))

    def draw(self) -> tuple[Record, str | None]:
        """The next record, and what is wrong with it."""
        block, number = self._turns.pop()
        self._drawn[block] += 1
        found = self._pieces[block].records[number]
        if not found.problem:
            self._barren_blocks = 0
        return record_at(self._spans[block], found), found.problem

    def request(self, fetch: Callable[[Span], Pieces]) -> bool:
        """Choose the next pool's blocks and start fetching them. False at the end of a finite pass."""
        if spent := bool(self._pieces):
            marks = zip(self._cursor.open, self._pieces, strict=True)
            unfinished = tuple(Mark(mark.ticket, mark.piece + 1) for mark, piece in marks if not piece.last)
            for mark in self._cursor.open:
                if all(mark.ticket != other.ticket for other in unfinished):
                    del self._fetched[mark.ticket]
            self._cursor, self._pieces = self._cursor._replace(open=unfinished), []
        if not self._plan.is_due(self._source, self._cursor.earliest()):
            return False
        # A pool that is resumed, or requested already, goes on with just the blocks that it has.
        if spent or not self._cursor.open:
            width, most = self._widths
            self._cursor = open_next(self._cursor, self._layout, blocks=len(self._table), width=width, most=most)
        for mark in self._cursor.open:
            if mark.ticket not in self._fetched:
                self._start(mark, self._plan.span(self._source, mark), fetch)
        return True

    def refill(self, fetch: Callable[[Span], Pieces]) -> bool:
        """Wait until there is something to draw. False at the end of a finite pass."""
        while not self._turns:
            self._plan.check_barren(self._source, self._barren_blocks)
            if not self.request(fetch):
                return False
            marks = self._cursor.open
            self._fetch_ahead(fetch)
            self._spans = [self._fetched[mark.ticket].span for mark in marks]
            self._pieces = [self._fetched[mark.ticket].take() for mark in marks]
            self._drawn = [mark.drawn for mark in marks]
            self._barren_blocks += sum(piece.last for piece in self._pieces)
            counts = [len(piece.records) for piece in self._pieces]
            self._turns = interleave(self._plan.recipe, self._source, marks, counts)[::-1]
        return True

    def _fetch_ahead(self, fetch: Callable[[Span], Pieces]) -> None:
        held = sum(self._cost(pieces.span) for pieces in self._fetched.values())
        for mark in itertools.islice(self._cursor.upcoming(self._layout), _MAX_BLOCKS_AHEAD):
            if not self._plan.is_due(self._source, mark.ticket):
                return
            if mark.ticket not in self._fetched:
                span = self._plan.span(self._source, mark)
                if (held := held + self._cost(span)) > self._plan.source_budget:
                    return
                self._start(mark, span, fetch)

    def _start(self, mark: Mark, span: Span, fetch: Callable[[Span], Pieces]) -> None:
        self._fetched[mark.ticket] = fetch(span)
        self._fetched[mark.ticket].start(mark.piece, self._table.piece_bytes)

    def _cost(self, span: Span) -> int:
        if span.kind == "shard":
            # The piece in use, the next, the compressed bytes in hand, and room to inflate them.
            return 4 * self._table.piece_bytes
        return span.stop - span.start + overhang_bytes(span.stop - span.start)
