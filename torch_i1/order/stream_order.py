"""The stream order's positions, and how unfinished blocks are dealt to another layout."""

import itertools
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch_i1.errors import StateError
from torch_i1.order.block_schedule import BlockPosition, Cursor, first_serial
from torch_i1.order.blocks import LEAST_BLOCK_BYTES, MOST_BLOCK_BYTES, BlockTable
from torch_i1.order.interface import Layout, Order
from torch_i1.order.lanes import Lanes
from torch_i1.order.schedule import Schedule
from torch_i1.order.settings import OrderSettings
from torch_i1.order.state import MOST_COUNT, State, check_counts, check_state, damaged
from torch_i1.order.stretch import SourceState, Stretch

# Far above any real job, and low enough that a damaged state is refused before it fills the memory.
_MOST_READERS = _MOST_UNFINISHED_BLOCKS = 2**22
_MOST_IN_A_BLOCK = 2**40
ShardSizes = tuple[list[int], list[bool]]
"""The sizes of a source's shards, and which of them are compressed."""


class ReaderPosition(NamedTuple):
    layout: Layout
    position: int
    """Its place in the mixture."""
    cursors: tuple[Cursor, ...]
    """One for each source, and then for each that was taken out."""
    first_worker: int = 0
    """The worker of its rank whose batch is next."""
    before: int = 0
    """The samples that the job had consumed at this reader's position 0."""
    owed: tuple[int, ...] = ()
    """What rounding had left owing to each source then."""

    def schedule(self, stretch: Stretch) -> Schedule:
        """The readers of a job go at the same pace, so each of its records stands for one from all of them."""
        owed, layout = self.owed[: len(stretch.present)], self.layout
        return Schedule(stretch.phases, before=self.before, stride=layout.readers, reader=layout.reader, owed=owed)

    @property
    def consumed(self) -> int:
        """By the job."""
        return self.before + self.position * self.layout.readers


class StreamPosition(NamedTuple):
    epoch: int
    block_bytes: tuple[int, ...]
    readers: tuple[ReaderPosition, ...]
    removed: tuple[SourceState, ...] = ()


class StreamOrder(Order[StreamPosition]):
    """Each reader goes through blocks of its own, so a job's position is that of all its readers.

    The same readers carry on exactly. Among other ones, the blocks that have records left are dealt out anew.
    """

    needs_all_ranks = True

    def __init__(
        self, settings: OrderSettings, shards: Sequence[ShardSizes], block_bytes: Sequence[int], lanes: Lanes
    ) -> None:
        """Each source is cut into blocks of its ``block_bytes``, unless a loaded state has another size."""
        self.settings, self._shards, self.block_bytes, self.lanes = settings, shards, tuple(block_bytes), lanes
        self._tables: dict[tuple[int, int], BlockTable] = {}

    def table(self, source: int, block_bytes: int) -> BlockTable:
        if (source, block_bytes) not in self._tables:
            self._tables[source, block_bytes] = BlockTable(*self._shards[source], block_bytes)
        return self._tables[source, block_bytes]

    def start(self, epoch: int, layout: Layout) -> StreamPosition:
        readers = [self._fresh_reader(epoch, place) for place in self.lanes.readers_of_rank(layout)]
        return StreamPosition(epoch, self.block_bytes, tuple(readers))

    def advance(
        self, position: StreamPosition, report: StreamPosition, layout: Layout, *, empty: bool
    ) -> StreamPosition:
        moved, last = {reader.layout: reader for reader in report.readers}, report.readers[-1].layout
        readers = tuple(moved.get(each.layout, each) for each in position.readers)
        if last.workers > 1:
            readers = tuple(each._replace(first_worker=(last.worker + 1) % last.workers) for each in readers)
        return position._replace(readers=readers)

    def next_pass(self, position: StreamPosition, layout: Layout, *, exhausted: bool = False) -> StreamPosition:
        return self._begin_pass(position, position.epoch + 1)

    def join(self, positions: Sequence[StreamPosition]) -> StreamPosition:
        first = positions[0]
        if all(each == first for each in positions) and _is_whole_job(first.readers):
            return first
        readers = tuple(reader for each in positions for reader in each.readers)
        (((rank, _), times),) = Counter((each.layout.rank, each.layout.worker) for each in readers).most_common(1)
        if times > 1:
            raise StateError(f"The list holds rank {rank}'s state twice. Pass one from each rank.")
        if len({(each.block_bytes, reader.layout.world_size) for each in positions for reader in each.readers}) > 1:
            raise StateError("The list's states come from different jobs. Pass one from each rank of one job.")
        return first._replace(epoch=min(each.epoch for each in positions), readers=readers)

    def for_job(self, position: StreamPosition, layout: Layout) -> StreamPosition:
        if not _is_whole_job(position.readers):
            raise _incomplete(position.readers, layout)
        return position

    def for_rank(self, position: StreamPosition, layout: Layout) -> StreamPosition:
        # One rank alone cannot tell whether the pass is over: the others may still be in it.
        if not self.settings.repeat and _is_whole_job(position.readers):
            passes = [
                reader.cursors[source].earliest() // blocks
                for source, blocks in enumerate(self._count_blocks(position))
                if blocks and self.settings.in_use[source]
                for reader in position.readers
            ]
            if min(passes, default=0) > position.epoch:
                position = self._begin_pass(position, min(passes))
        readers = _deal(position.readers, self.lanes.readers_of_rank(layout))
        if not {each.layout for each in readers} <= {each.layout for each in position.readers}:
            _say_dealt_anew(position.readers[0].layout, layout)
        return position._replace(readers=readers)

    def for_reader(self, position: StreamPosition, layout: Layout) -> StreamPosition:
        if self.lanes.per_rank(layout.world_size):
            lanes = self.lanes.readers_of_rank(layout)[self.lanes.share_of_worker(layout)]
            return position._replace(readers=_deal(position.readers, lanes))
        # A DataLoader always asks its first worker first, which must play the one whose batch is next.
        layout = layout._replace(worker=(layout.worker + position.readers[0].first_worker) % layout.workers)
        reader = next((each for each in position.readers if each.layout == layout), None)
        reader = reader or _deal(position.readers, self.lanes.readers_of_rank(layout))[layout.worker]
        return position._replace(readers=(reader._replace(first_worker=0),))

    def encode(self, position: StreamPosition) -> State:
        # What differs by rank is one string, so that no checkpointer can mix two ranks' values unnoticed.
        readers = [
            reader.layout._asdict()
            | {"position": reader.position, "cursors": reader.cursors, "first_worker": reader.first_worker}
            | ({"before": reader.before} if reader.before else {})
            | ({"owed": reader.owed} if any(reader.owed) else {})
            for reader in position.readers
        ]
        stretch = self.settings.stretch
        return self.settings.header(stretch._replace(sources=stretch.sources + position.removed)) | {
            "repeat": self.settings.repeat,
            "epoch": position.epoch,
            "block_bytes": list(position.block_bytes),
            "readers": json.dumps(readers, separators=(",", ":")),
        }

    def decode(self, state: object, *, strict: bool = True) -> StreamPosition:
        state = check_state(state)
        saved, epoch = self.settings.read_header(state, strict=strict), state["epoch"]
        saved_sizes = check_counts(state["block_bytes"], LEAST_BLOCK_BYTES, MOST_BLOCK_BYTES)
        readers = parse_readers(state["readers"], len(saved_sizes))
        # Only without a shuffle can a reader hold a block out of turn: one that it has borrowed.
        for cursor in (cursor for each in readers for cursor in each.cursors if self.settings.shuffle):
            held = cursor.open + cursor.backlog
            if len({block.serial for block in held if block.serial < cursor.next_serial}) < len(held):
                raise damaged("a reader would take a block twice")
        position = StreamPosition(epoch, saved_sizes, readers, saved.sources[len(saved.present) :])
        # A cursor counts the records that a selection leaves out too, so a new selection needs nothing here.
        return position if self.settings.is_same_mixture(saved) else self._carry_over(position, saved)

    def _carry_over(self, position: StreamPosition, saved: Stretch) -> StreamPosition:
        """Each source goes on where it was, in a mixture that begins anew."""
        places = self.settings.origins_in(saved)
        gone = [place for place in range(len(saved.sources)) if place not in places]

        def rearranged(old: Sequence[Any], fresh: Sequence[Any]) -> tuple[Any, ...]:
            kept = (new if place is None else old[place] for new, place in zip(fresh, places, strict=True))
            return *kept, *(old[place] for place in gone)

        readers = []
        for reader in position.readers:
            owed = reader.schedule(saved).owed(reader.position)
            owed += reader.owed[len(owed) :] or [0] * len(position.removed)
            cursors = rearranged(reader.cursors, self._fresh_reader(position.epoch, reader.layout).cursors)
            owing = rearranged(owed, [0] * len(places))
            readers.append(reader._replace(position=0, cursors=cursors, before=reader.consumed, owed=owing))
        removed = tuple(saved.sources[place]._replace(weights=()) for place in gone)
        return StreamPosition(
            position.epoch, rearranged(position.block_bytes, self.block_bytes), tuple(readers), removed
        )

    def _count_blocks(self, position: StreamPosition) -> list[int]:
        return [len(self.table(source, size)) for source, size in enumerate(position.block_bytes[: len(self._shards)])]

    def _fresh_reader(self, epoch: int, layout: Layout) -> ReaderPosition:
        serials = [epoch * len(self.table(source, size)) for source, size in enumerate(self.block_bytes)]
        return ReaderPosition(layout, 0, tuple(Cursor(first_serial(serial, layout)) for serial in serials))

    def _begin_pass(self, position: StreamPosition, epoch: int) -> StreamPosition:
        """Sources that were taken out are forgotten, since they would begin the pass afresh in any case."""
        firsts = [epoch * blocks for blocks in self._count_blocks(position)]
        readers = [
            ReaderPosition(
                layout, 0, tuple(map(Cursor.without_serials_below, cursors, firsts, itertools.repeat(layout)))
            )
            for layout, _, cursors, *_ in position.readers
        ]
        return StreamPosition(epoch, position.block_bytes[: len(firsts)], tuple(readers))


def parse_readers(text: str, sources: int) -> tuple[ReaderPosition, ...]:
    def blocks(rows: Any) -> tuple[BlockPosition, ...]:
        return tuple(BlockPosition(*check_counts(row[:1]), *check_counts(row[1:], 0, _MOST_IN_A_BLOCK)) for row in rows)

    def reader(entry: Any) -> ReaderPosition:
        layout = Layout(*check_counts((entry[name] for name in Layout._fields), 0, _MOST_READERS))
        position, first_worker = check_counts([entry["position"], entry["first_worker"]])
        cursors = [
            Cursor(check_counts([serial])[0], blocks(held), blocks(rest)) for serial, held, rest in entry["cursors"]
        ]
        if layout.rank >= layout.world_size or layout.worker >= layout.workers or len(cursors) != sources:
            raise ValueError
        (before,), owed = check_counts([entry.get("before", 0)]), check_counts(entry.get("owed", ()), -MOST_COUNT)
        if len(owed) not in (0, sources):
            raise ValueError
        return ReaderPosition(layout, position, tuple(cursors), first_worker, before, owed)

    try:
        first, *others = map(reader, json.loads(text))
    except (KeyError, TypeError, ValueError, RecursionError):
        raise damaged("its readers cannot be parsed") from None
    return first, *others


def _has_all_workers(readers: Sequence[ReaderPosition]) -> bool:
    counts = Counter(reader.layout.rank for reader in readers)
    return bool(readers) and all(counts[reader.layout.rank] == reader.layout.workers for reader in readers)


def _is_whole_job(readers: Sequence[ReaderPosition]) -> bool:
    ranks = {reader.layout.rank for reader in readers}
    return _has_all_workers(readers) and len(ranks) == readers[0].layout.world_size


def _incomplete(readers: Sequence[ReaderPosition], layout: Layout) -> StateError:
    ranks = sorted({reader.layout.rank for reader in readers})
    return StateError(
        f"The state is that of rank {', '.join(map(str, ranks))} in a job of world_size="
        f"{readers[0].layout.world_size}, but this is rank {layout.rank} of world_size={layout.world_size}. In the "
        "stream order the ranks' states differ, and each lane counts as a rank: save gather_state(), or pass a list of "
        "all ranks' states."
    )


def _say_dealt_anew(saved: Layout, layout: Layout) -> None:
    advice = f" lanes={saved.readers}, on a number of ranks that divides it, would keep the batches."
    logging.getLogger("torch_i1").log(
        logging.WARNING if layout.rank == 0 else logging.INFO,
        "The state was saved by other readers than this job has, so its records come in another sequence. "
        "None of the pass is lost or repeated.%s",
        advice if saved.workers == 1 else "",
    )


def _deal(readers: Sequence[ReaderPosition], places: Sequence[Layout]) -> tuple[ReaderPosition, ...]:
    """The positions of a rank's workers, or of some lanes. Every rank computes the same deal, and keeps its part."""
    if readers[0].layout.world_size != places[0].world_size:
        if not _is_whole_job(readers):
            raise _incomplete(readers, places[0])
        return _share_out(readers, places, [slice(place.reader, None, place.readers) for place in places])
    by_rank, dealt = defaultdict(list), list[ReaderPosition]()
    for reader in readers:
        by_rank[reader.layout.rank].append(reader)
    for rank, group in itertools.groupby(places, lambda place: place.rank):
        own, workers = sorted(by_rank[rank]), list(group)
        if not _has_all_workers(own):
            raise _incomplete(readers, workers[0])
        shares = [slice(place.worker, None, place.workers) for place in workers]
        dealt += own if len(own) == len(workers) else _share_out(own, workers, shares)
    return tuple(dealt)


def _share_out(
    givers: Sequence[ReaderPosition], places: Sequence[Layout], shares: Sequence[slice]
) -> tuple[ReaderPosition, ...]:
    """New readers, each with its share of the blocks that the givers have not finished."""
    cursors: list[list[Cursor]] = [[] for _ in places]
    for source in range(len(givers[0].cursors)):
        frontier, unfinished = _unfinished_blocks(givers, source)
        for taken, place, share in zip(cursors, places, shares, strict=True):
            taken.append(Cursor(first_serial(frontier, place), backlog=tuple(unfinished[share])))
    consumed = sum(reader.consumed for reader in givers) // len(givers)
    pairs = zip(places, cursors, strict=True)
    return tuple(ReaderPosition(place, 0, tuple(taken), before=consumed) for place, taken in pairs)


def _unfinished_blocks(readers: Sequence[ReaderPosition], source: int) -> tuple[int, list[BlockPosition]]:
    """A serial from which no block has been touched, and the blocks before it that have records left."""
    cursors = [(reader.cursors[source], reader.layout.readers) for reader in readers]
    blocks = [block for cursor, _ in cursors for block in cursor.open + cursor.backlog]
    frontier = max(0, *(cursor.next_serial - stride + 1 for cursor, stride in cursors), *(b.serial + 1 for b in blocks))
    if sum((frontier - cursor.next_serial) // stride for cursor, stride in cursors) > _MOST_UNFINISHED_BLOCKS:
        raise damaged("its readers are millions of blocks apart")
    for cursor, stride in cursors:
        blocks += map(BlockPosition, range(cursor.next_serial, frontier, stride))
    # A borrowed block is listed by two readers. The one that has drawn less of it counts.
    return frontier, sorted({block.serial: block for block in sorted(blocks, reverse=True)}.values())
