"""The stream order's spans: blocks, in which the records are found as they arrive."""

from collections.abc import Sequence
from functools import cached_property

from torch_i1.base.log import warn_once
from torch_i1.engine.chunks import Span, salt_for
from torch_i1.engine.feed import Feed
from torch_i1.engine.plans.plan import Plan
from torch_i1.errors import ConfigError, SourceError
from torch_i1.order.block_schedule import Cursor, block_of, open_next
from torch_i1.order.blocks import BlockTable, choose_block_bytes
from torch_i1.order.interface import Layout
from torch_i1.order.lanes import Lanes
from torch_i1.order.stream_order import StreamOrder, StreamPosition

# The rest of the budget is for records on their way to the decoder, and for the ends of long records.
_BLOCKS_SHARE = 0.95
_WHY = "the stream order (remote, compressed or Parquet shards), where records are not counted in advance"


class StreamPlan(Plan):
    name, reads_blocks = "stream", True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.options.start:
            raise ConfigError(f"start is not possible in {_WHY}. Resume with I1Loader.load_state_dict().")
        if self.options.buckets:
            raise ConfigError(
                f"buckets are not possible in {_WHY}. "
                'Decompress or pack the shards, and leave order="auto" or pass "global".'
            )
        if any(part.split.slice_text for part in self.sources.parts):
            raise ConfigError(f"A split's slice is not possible in {_WHY}. Hold out shards with a glob or range.")
        self._check_remainder(self.options.world_size or 1)

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.options.lanes, self.chunk_size, self.options.joins_workers)

    @cached_property
    def source_budget(self) -> int:
        return int(self.options.buffer_bytes * _BLOCKS_SHARE) // sum(self.settings.in_use)

    @cached_property
    def order(self) -> StreamOrder:
        sources = []
        for listing, used in zip(self.sources.listings, self.settings.in_use, strict=True):
            sources.append(
                ([each.size for each in listing.shards], [bool(each.compression) for each in listing.shards])
            )
            if self.options.repeat and used and not any(sources[-1][0]):
                raise SourceError(f"{listing.label} has no records, so it cannot be repeated.")
        block_bytes = [
            choose_block_bytes(*sizes, self.source_budget, mixed=sum(self.settings.in_use) > 1) for sizes in sources
        ]
        return StreamOrder(self.settings, sources, block_bytes, self.lanes)

    def notes(self) -> Sequence[str]:
        """Each pool says what the rules have removed once it has seen a pass."""
        for part in self.sources.parts:
            if part.rules:
                part.selection.check()
        return ()

    def check_world_size(self, world_size: int) -> None:
        self._check_remainder(world_size)
        if (lanes := self.options.lanes) and not self.lanes.per_rank(world_size):
            need = "a number of ranks that divides it" if lanes % world_size else "a global batch that it divides"
            warn_once(
                f"lanes={lanes} needs {need}, but world_size={world_size} and batch_size={self.chunk_size}. So each "
                "worker of each rank is one reader: no record is lost or repeated, but the batches are other ones."
            )

    def _check_remainder(self, world_size: int) -> None:
        if self.options.repeat or self.options.remainder == "uneven":
            return
        if world_size > 1:
            raise ConfigError(
                f"In {_WHY}, a finite pass cannot give {world_size} ranks equal numbers of batches. "
                'Pass repeat=True, or remainder="uneven".'
            )
        if self.options.remainder == "drop" and (self.options.lanes or 1) > 1:
            raise ConfigError(
                'The lanes of a finite pass end at different steps, so remainder="drop" would lose many short batches. '
                'Pass repeat=True, or remainder="uneven".'
            )

    def busy_workers(self, layout: Layout) -> int:
        busy = self.lanes.busy_workers(layout)
        if busy < layout.workers and layout.worker == 0:
            why = f"each rank has {busy} of them" if self.options.joins_workers else "only I1Loader can share them out"
            warn_once(f"With lanes, {layout.workers - busy} of the {layout.workers} workers are idle: {why}.")
        return busy

    def makes_parts(self, layout: Layout) -> bool:
        return self.lanes.shared_by_workers and self.lanes.per_rank(layout.world_size) > 0

    def count_steps(self, epoch: int | None, layout: Layout) -> int:
        raise TypeError("In the stream order counts are not known in advance, so there is no len(). See num_records.")

    def spans(self, position: StreamPosition, layout: Layout) -> Feed:
        """One block after another, for a chain without a pool. A pool chooses its blocks as it needs them."""
        if len(self.sources.parts) > 1 or self.options.lanes:
            what = "Lanes need" if self.options.lanes else "A mixture in the stream order needs"
            raise ConfigError(f"{what} a PoolShuffler after the RecordSplitter.")
        (reader,), table = position.readers, self.order.table(0, position.block_bytes[0])
        (cursor,) = reader.cursors
        while self.is_due(cursor.earliest(), position.epoch, table):
            opened = open_next(cursor, reader.layout, blocks=len(table))
            cursor = Cursor(opened.next_serial, backlog=opened.backlog)
            after = position._replace(readers=(reader._replace(cursors=(cursor,)),))
            yield self.block_span(0, table, opened.open[0].serial), after

    def is_due(self, serial: int, epoch: int, table: BlockTable) -> bool:
        """Whether a block belongs to the loop that began in this pass."""
        return self.options.repeat or serial < (epoch + 1) * len(table)

    def block_span(self, source: int, table: BlockTable, serial: int) -> Span:
        listing = self.sources.parts[source].listing
        epoch, (number, start, stop) = block_of(self.settings, source, table, serial)
        shard, salt = listing.shards[number], salt_for(self.options.seed, listing.fingerprint, epoch)
        return Span(
            "shard" if shard.compression else "block", shard, start, stop, source, listing.fingerprint, number, salt
        )

    def check_not_empty(self, source: int, empty_in_a_row: int) -> None:
        """An endless reader would search for ever. By chance alone it gets this far once in e^50 times."""
        if self.options.repeat and empty_in_a_row > 50 * len(self.order.table(source, self.order.block_bytes[source])):
            selected = " that its rules select" if self.sources.parts[source].digests else ""
            raise SourceError(
                f"{self.settings.labels[source]} gives this reader no sound record{selected}. Check it with "
                "`torch-i1 verify`; with fewer records than ranks and workers, use shuffle=True."
            )
