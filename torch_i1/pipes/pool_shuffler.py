"""The pipe that shuffles and mixes in the stream order."""

from collections.abc import Sequence
from typing import Any

from torchdata.nodes import BaseNode

from torch_i1.errors import ConfigError
from torch_i1.order.mixture import Mixture
from torch_i1.order.recipe import State
from torch_i1.pipes._base import Node, Pipe, find
from torch_i1.pipes._pieces import Pieces
from torch_i1.pipes._source_pool import SourcePool
from torch_i1.pipes._spans import Record, Span
from torch_i1.pipes._stream_plan import StreamPlan
from torch_i1.pipes.record_splitter import RecordSplitter
from torch_i1.pipes.span_planner import SpanPlanner
from torch_i1.tfrecord.splitting import corrupt_record


class PoolShuffler(Pipe[Sequence[Record]]):
    """Holds a pool of blocks for each source, and draws each batch from all of them.

    It asks the ``SpanPlanner`` for blocks as it needs them, and takes its settings from there. The global order
    is fully shuffled already, so its chunks pass through.
    """

    _takes, _yields, _takes_packed = "records", "records", True

    def __init__(self, node: BaseNode[Any]) -> None:
        super().__init__(node)
        planner, splitter = find(SpanPlanner, node), find(RecordSplitter, node)
        if planner is None or splitter is None:
            raise ConfigError("PoolShuffler must follow a RecordSplitter, in a chain with a SpanPlanner.")
        self._planner, self._batch_size = planner, splitter.batch_size
        planner.on_demand = planner.order == "stream"
        self._pools: list[SourcePool] = []

    def reset(self, initial_state: State | None = None) -> None:
        if not self._planner.on_demand:
            super().reset(initial_state)
            return
        Node.reset(self, initial_state)
        self._planner.preset_state = initial_state or self._planner.preset_state
        self.source.reset()
        assert isinstance(self._planner.plan, StreamPlan)
        self._plan = self._planner.plan
        self._position = self._plan.reader.position
        self._mixture = Mixture(self._plan.recipe.weights, reader=self._plan.reader.layout.reader)
        self._pools = [SourcePool(self._plan, source) for source in range(len(self._plan.listings))]
        self._requested = False

    def get_state(self) -> State:
        if not self._planner.on_demand:
            return super().get_state()
        cursors = tuple(pool.cursor() for pool in self._pools)
        return self._plan.encode(self._plan.reader._replace(position=self._position, cursors=cursors))

    def replay(self, span: Span) -> Sequence[Record]:
        records: Sequence[Record] = self.replay_source(span)
        return records

    def pull(self) -> Sequence[Record]:
        if not self._planner.on_demand:
            records: Sequence[Record] = self.take()
            return records
        self._planner.note_use()
        if not self._requested:
            # The first batch needs every source's first pool, so those go before anything is fetched ahead.
            self._requested = True
            for pool in self._pools:
                pool.request(self._fetch)
        records = self._draw_batch()
        whole_only = self._planner.remainder == "drop"
        if not records or (whole_only and len(records) < self._batch_size):
            raise StopIteration
        return records

    def _draw_batch(self) -> list[Record]:
        records: list[Record] = []
        while len(records) < self._batch_size:
            pool = self._pools[self._mixture.locate(self._position)[0]]
            if pool.needs_refill:
                # Views would keep the old pool's blocks in memory while the next but one is fetched.
                records = [Record(origin, bytes(payload)) for origin, payload in records]
                if not pool.refill(self._fetch):
                    break
            records += self._draw(pool)
        return records

    def _draw(self, pool: SourcePool) -> list[Record]:
        record, problem = pool.draw()
        if problem:
            origin = record.origin
            self.context.report(origin.shard.path, origin.start, corrupt_record(origin.where, problem))
            return []
        self._position += 1
        return [record]

    def _fetch(self, span: Span) -> Pieces:
        self._planner.demand = span
        pieces = next(self.source)
        if not isinstance(pieces, Pieces) or pieces.span != span:
            raise ConfigError("Nodes between SpanPlanner and PoolShuffler must pass each item on as it is.")
        return pieces

    def release(self) -> None:
        super().release()
        self._pools = []
