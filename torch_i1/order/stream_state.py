"""The stream order's saved state, and how its unfinished blocks are dealt to another layout."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch_i1.errors import StateError
from torch_i1.order.blocks import BlockTable
from torch_i1.order.recipe import Layout, Recipe, State
from torch_i1.order.stream_order import Cursor, Mark, first_ticket


class ReaderState(NamedTuple):
    layout: Layout
    position: int
    """Its place in the mixture."""
    cursors: tuple[Cursor, ...]
    """One for each source."""
    first_worker: int = 0
    """The worker of its rank whose batch is next."""


@dataclass(frozen=True)
class Progress:
    epoch: int
    block_bytes: tuple[int, ...]
    readers: tuple[ReaderState, ...]


class StreamLedger:
    """Makes, checks, splits and joins the states of a job's readers."""

    def __init__(self, recipe: Recipe, block_bytes: Sequence[int], table: Callable[[int, int], BlockTable]) -> None:
        self.recipe = recipe
        self._block_bytes = tuple(block_bytes)
        self.table = table

    def encode(self, progress: Progress) -> State:
        # What differs by rank is one string, so that no checkpointer can mix two ranks' values unnoticed.
        readers = [
            {**reader.layout._asdict(), **dict(zip(ReaderState._fields[1:], reader[1:], strict=True))}
            for reader in progress.readers
        ]
        return self.recipe.header() | {
            "repeat": self.recipe.repeat,
            "epoch": progress.epoch,
            "block_bytes": list(progress.block_bytes),
            "readers": json.dumps(readers, separators=(",", ":")),
        }

    def decode(self, state: Mapping[str, Any], *, strict: bool = True) -> Progress:
        places = self.recipe.match(state, strict=strict)
        readers = _parse_readers(state["readers"], len(state["sources"]))
        if self.recipe.is_same_mixture(state):
            return Progress(state["epoch"], tuple(state["block_bytes"]), readers)
        block_bytes = tuple(
            chosen if place is None else state["block_bytes"][place]
            for chosen, place in zip(self._block_bytes, places, strict=True)
        )

        def remix(reader: ReaderState) -> ReaderState:
            fresh = self._fresh_reader(state["epoch"], reader.layout).cursors
            cursors = [
                new if place is None else reader.cursors[place] for new, place in zip(fresh, places, strict=True)
            ]
            return reader._replace(position=0, cursors=tuple(cursors))

        return Progress(state["epoch"], block_bytes, tuple(map(remix, readers)))

    def for_reader(self, progress: Progress, layout: Layout) -> ReaderState:
        for reader in progress.readers:
            if reader.layout == layout:
                return reader
        return _deal_to_rank(progress.readers, layout)[layout.worker]

    def _fresh_reader(self, epoch: int, layout: Layout) -> ReaderState:
        tickets = [epoch * len(self.table(source, size)) for source, size in enumerate(self._block_bytes)]
        return ReaderState(layout, 0, tuple(Cursor(first_ticket(ticket, layout)) for ticket in tickets))

    def _begin_pass(self, progress: Progress, epoch: int) -> Progress:
        first = epoch * len(self.table(0, progress.block_bytes[0]))
        readers = [
            ReaderState(reader.layout, 0, (reader.cursors[0].without_tickets_below(first, reader.layout),))
            for reader in progress.readers
        ]
        return Progress(epoch, progress.block_bytes, tuple(readers))

    def _join(self, states: Sequence[Mapping[str, Any]], *, strict: bool) -> Progress:
        parts = [self.decode(state, strict=strict) for state in states]
        readers = tuple(reader for part in parts for reader in part.readers)
        repeats = Counter((reader.layout.rank, reader.layout.worker) for reader in readers).most_common(1)
        if all(part == parts[0] for part in parts) and _is_whole_job(parts[0].readers):
            return parts[0]
        if repeats[0][1] > 1:
            raise StateError(f"The list holds rank {repeats[0][0][0]}'s state twice. Pass one from each rank.")
        if len({(part.block_bytes, reader.layout.world_size) for part in parts for reader in part.readers}) > 1:
            raise StateError("The list's states come from different jobs. Pass one from each rank of one job.")
        return Progress(min(part.epoch for part in parts), parts[0].block_bytes, readers)

    # What I1Loader needs of an order. GlobalOrder has the same methods.

    def fresh_state(self, epoch: int, start: int, layout: Layout) -> State:
        readers = [self._fresh_reader(epoch, layout._replace(worker=worker)) for worker in range(layout.workers)]
        return self.encode(Progress(epoch, self._block_bytes, tuple(readers)))

    def adopt(self, states: Sequence[Mapping[str, Any]], layout: Layout, *, strict: bool = True) -> State:
        progress = self._join(states, strict=strict)
        blocks = len(self.table(0, progress.block_bytes[0]))
        # One rank alone cannot tell whether the pass is over: the others may still be in it.
        if not self.recipe.repeat and blocks and _is_whole_job(progress.readers):
            earliest = min(reader.cursors[0].earliest() for reader in progress.readers)
            if earliest // blocks > progress.epoch:
                progress = self._begin_pass(progress, earliest // blocks)
        return self.encode(replace(progress, readers=_deal_to_rank(progress.readers, layout)))

    def next_pass(self, state: State, layout: Layout) -> State:
        progress = self.decode(state)
        return self.encode(self._begin_pass(progress, progress.epoch + 1))

    def merge(self, state: State, reports: Mapping[int, State], last: int) -> State:
        progress = self.decode(state)
        readers = list(progress.readers)
        for worker, report in reports.items():
            (readers[worker],) = self.decode(report).readers
        turn = (last + 1) % len(readers)
        return self.encode(replace(progress, readers=tuple(each._replace(first_worker=turn) for each in readers)))

    def first_worker(self, state: State) -> int:
        return self.decode(state).readers[0].first_worker

    def combine(self, states: Sequence[State], layout: Layout) -> State:
        # Tensor-parallel peers share a data-parallel rank, and so a state.
        distinct = list({state["readers"]: state for state in states}.values())
        progress = self._join(distinct, strict=True)
        if not _is_whole_job(progress.readers):
            raise _incomplete(progress.readers, layout)
        return self.encode(progress)


def _parse_readers(text: str, sources: int) -> tuple[ReaderState, ...]:
    def marks(rows: Any) -> tuple[Mark, ...]:
        return tuple(Mark(*map(int, row)) for row in rows)

    try:
        readers = tuple(
            ReaderState(
                Layout(*(int(entry[name]) for name in Layout._fields)),
                int(entry["position"]),
                tuple(Cursor(int(ticket), marks(held), marks(backlog)) for ticket, held, backlog in entry["cursors"]),
                int(entry["first_worker"]),
            )
            for entry in json.loads(text)
        )
    except (KeyError, TypeError, ValueError):
        readers = ()
    if not readers or any(len(reader.cursors) != sources for reader in readers):
        raise StateError("The state is damaged: its readers cannot be parsed. Use an earlier checkpoint.")
    return readers


def _has_all_workers(readers: Sequence[ReaderState]) -> bool:
    counts = Counter(reader.layout.rank for reader in readers)
    return bool(readers) and all(counts[reader.layout.rank] == reader.layout.workers for reader in readers)


def _is_whole_job(readers: Sequence[ReaderState]) -> bool:
    ranks = {reader.layout.rank for reader in readers}
    return _has_all_workers(readers) and len(ranks) == readers[0].layout.world_size


def _incomplete(readers: Sequence[ReaderState], layout: Layout) -> StateError:
    ranks = sorted({reader.layout.rank for reader in readers})
    return StateError(
        f"The state is that of rank {', '.join(map(str, ranks))} in a job of world_size="
        f"{readers[0].layout.world_size}, but this is rank {layout.rank} of world_size={layout.world_size}. In the "
        "stream order the ranks' states differ: save gather_state(), or pass a list of all ranks' states."
    )


def _deal_to_rank(readers: Sequence[ReaderState], layout: Layout) -> tuple[ReaderState, ...]:
    """The states of this rank's workers. Every rank computes the same deal, and keeps its part."""
    places = [layout._replace(worker=worker) for worker in range(layout.workers)]
    if readers[0].layout.world_size == layout.world_size:
        own = sorted(reader for reader in readers if reader.layout.rank == layout.rank)
        if not _has_all_workers(own):
            raise _incomplete(readers, layout)
        if len(own) == layout.workers:
            return tuple(own)
        givers, shares = own, [slice(place.worker, None, place.workers) for place in places]
    elif _is_whole_job(readers):
        givers, shares = list(readers), [slice(place.reader, None, place.readers) for place in places]
    else:
        raise _incomplete(readers, layout)
    cursors: list[list[Cursor]] = [[] for _ in places]
    for source in range(len(givers[0].cursors)):
        frontier, unfinished = _unfinished_blocks(givers, source)
        for taken, place, share in zip(cursors, places, shares, strict=True):
            taken.append(Cursor(first_ticket(frontier, place), backlog=tuple(unfinished[share])))
    return tuple(ReaderState(place, 0, tuple(taken)) for place, taken in zip(places, cursors, strict=True))


def _unfinished_blocks(readers: Sequence[ReaderState], source: int) -> tuple[int, list[Mark]]:
    """A ticket from which no block has been touched, and the blocks before it that have records left."""
    cursors = [(reader.cursors[source], reader.layout.readers) for reader in readers]
    frontier = max(max(0, cursor.next_ticket - stride + 1) for cursor, stride in cursors)
    frontier = max([frontier, *(mark.ticket + 1 for cursor, _ in cursors for mark in cursor.open + cursor.backlog)])
    marks: list[Mark] = []
    for cursor, stride in cursors:
        marks += [*cursor.open, *cursor.backlog, *map(Mark, range(cursor.next_ticket, frontier, stride))]
    return frontier, sorted(marks)
