"""The stream order's spans: blocks, dealt to this reader in turn or as a pool asks for them."""

from collections.abc import Sequence
from functools import lru_cache, partial

from torch_i1.errors import ConfigError, SourceError
from torch_i1.order.blocks import BlockTable, choose_block_bytes
from torch_i1.order.recipe import Layout, Recipe, State
from torch_i1.order.stream_order import Cursor, Mark, block_of, open_next
from torch_i1.order.stream_state import Progress, ReaderState, StreamLedger
from torch_i1.pipes._spans import Span, salt_for
from torch_i1.storage import Listing

# The rest of the budget is for records on their way to the decoder, and for the ends of long records.
_BLOCKS_SHARE = 0.95


class StreamPlan:
    def __init__(self, recipe: Recipe, listings: Sequence[Listing], *, buffer_bytes: int) -> None:
        self.recipe, self.listings = recipe, listings
        self.source_budget = int(buffer_bytes * _BLOCKS_SHARE) // len(listings)
        block_bytes = [
            choose_block_bytes(*_shape(each), self.source_budget, mixed=len(listings) > 1) for each in listings
        ]
        self.ledger = StreamLedger(recipe, block_bytes, lru_cache(None)(partial(_cut, listings)))
        for listing in listings:
            if recipe.repeat and not any(shard.size for shard in listing.shards):
                raise SourceError(f"{listing.label} has no records, so it cannot be repeated.")

    def begin(self, state: State, layout: Layout) -> None:
        self._progress = self.ledger.decode(state)
        self.reader = self.ledger.for_reader(self._progress, layout)._replace(first_worker=0)
        self.tables = [self.ledger.table(source, size) for source, size in enumerate(self._progress.block_bytes)]

    def state(self) -> State:
        return self.encode(self.reader)

    def encode(self, reader: ReaderState) -> State:
        return self.ledger.encode(Progress(self._progress.epoch, self._progress.block_bytes, (reader,)))

    def is_due(self, source: int, ticket: int) -> bool:
        """Whether a block belongs to this iteration."""
        return self.recipe.repeat or ticket < (self._progress.epoch + 1) * len(self.tables[source])

    def next_spans(self) -> list[Span]:
        """The next block, for a chain without a pool."""
        if len(self.listings) > 1:
            raise ConfigError("A mixture in the stream order needs a PoolShuffler after the RecordSplitter.")
        (cursor,) = self.reader.cursors
        if not self.is_due(0, cursor.earliest()):
            raise StopIteration
        cursor = open_next(cursor, self.reader.layout, blocks=len(self.tables[0]))
        self.reader = self.reader._replace(cursors=(Cursor(cursor.next_ticket, backlog=cursor.backlog),))
        return [self.span(0, cursor.open[0])]

    def span(self, source: int, mark: Mark) -> Span:
        listing, table = self.listings[source], self.tables[source]
        epoch, (number, start, stop) = block_of(self.recipe, source, table, mark.ticket)
        shard, salt = listing.shards[number], salt_for(self.recipe.seed, listing.fingerprint, epoch)
        return Span(
            "shard" if shard.compression else "block",
            shard,
            start,
            stop,
            source,
            listing.fingerprint,
            number,
            salt,
        )

    def check_barren(self, source: int, blocks_without_a_record: int) -> None:
        """An endless reader would search for ever. By chance alone it gets this far once in e^50 times."""
        if self.recipe.repeat and blocks_without_a_record > 50 * len(self.tables[source]):
            raise SourceError(
                f"{self.listings[source].label} gives this reader no sound record. Check it with `torch-i1 verify`; "
                "with fewer records than ranks and workers, use shuffle=True."
            )


def _cut(listings: Sequence[Listing], source: int, block_bytes: int) -> BlockTable:
    return BlockTable(*_shape(listings[source]), block_bytes)


def _shape(listing: Listing) -> tuple[list[int], list[bool]]:
    return [shard.size for shard in listing.shards], [bool(shard.compression) for shard in listing.shards]
