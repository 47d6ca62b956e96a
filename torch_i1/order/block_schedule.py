"""Which blocks a reader takes in the stream order, which it holds together, and how it draws from them.

A source's blocks have serial numbers that count on through all passes. With n blocks, serial s is place s % n in the
shuffled blocks of pass s // n. Of R readers, reader r takes the serials that leave r when divided by R.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from torch_i1.order.blocks import POOL_BLOCKS, Block, BlockTable
from torch_i1.order.hashing import derive_key, for_purpose, scramble, unit_floats, words
from torch_i1.order.interface import Layout
from torch_i1.order.permutation import permute
from torch_i1.order.settings import OrderSettings

_DRAWS_AT_ONCE = 8192
_PLACES_AT_ONCE = 64


class BlockPosition(NamedTuple):
    """How far one block has got."""

    serial: int
    segment: int = 0
    """A compressed shard is held a segment at a time; a plain block is one segment."""
    drawn: int = 0
    """The records of that segment that have been consumed."""


class Cursor(NamedTuple):
    """One reader's way through one source."""

    next_serial: int
    open: tuple[BlockPosition, ...] = ()
    backlog: tuple[BlockPosition, ...] = ()
    """Blocks taken over from an earlier layout, by serial. They come before ``next_serial``."""

    def earliest(self) -> int:
        return min([self.next_serial, *(block.serial for block in self.open + self.backlog)])

    def upcoming(self, layout: Layout) -> Iterator[BlockPosition]:
        """The blocks that are not open yet, in the order in which they will be."""
        return itertools.chain(self.backlog, map(BlockPosition, itertools.count(self.next_serial, layout.readers)))

    def without_serials_below(self, serial: int, layout: Layout) -> "Cursor":
        return Cursor(
            max(self.next_serial, first_serial(serial, layout)),
            tuple(block for block in self.open if block.serial >= serial),
            tuple(block for block in self.backlog if block.serial >= serial),
        )


def first_serial(least: int, layout: Layout) -> int:
    return least + (layout.reader - least) % layout.readers


def pool_widths(budget: int, block_cost: int, *, compressed: bool) -> tuple[int, int]:
    """How many blocks to hold together as a rule, leaving half of the budget to fetch ahead, and at most."""
    affordable = budget // block_cost
    # A compressed shard fetches its own next segment, and so costs two blocks.
    return max(1, min(POOL_BLOCKS, (affordable + 1) // 2)), max(1, affordable // 2 if compressed else affordable)


def open_next(cursor: Cursor, layout: Layout, *, blocks: int, width: int = 1, most: int = 1) -> Cursor:
    """Fill the pool from the earliest pass that has anything left.

    What is left of a pass is shared evenly among pools of at least ``width``, so its end is as mixed as its start.
    """
    pass_end = (cursor.earliest() // blocks + 1) * blocks
    backlog = sum(block.serial < pass_end for block in cursor.backlog)
    left = len(cursor.open) + backlog + len(range(cursor.next_serial, pass_end, layout.readers))
    size = min(most, -(-left // max(1, left // width)))
    taken = tuple(itertools.islice(cursor.upcoming(layout), max(0, size - len(cursor.open))))
    fresh = max(0, len(taken) - len(cursor.backlog))
    return Cursor(cursor.next_serial + fresh * layout.readers, cursor.open + taken, cursor.backlog[len(taken) :])


def borrow_if_starved(cursor: Cursor, layout: Layout, *, blocks: int, empty_in_a_row: int) -> Cursor:
    """For an endless reader without a shuffle: opens another reader's block once all of its own have proved empty.

    Such a reader meets the same few blocks in every pass, and would stall its job if none of them had a record.
    """
    own = blocks // math.gcd(blocks, layout.readers)
    # A round is one block more than its own, as the first may be only a sound block's damaged end, and then a loan.
    loans, tried = divmod(empty_in_a_row, own + 2)
    if own == blocks or tried != own + 1:
        return cursor
    # The first loan is a random block, which spreads the loans evenly. If that is empty too, the next one is tried.
    place = derive_key("loan", cursor.next_serial - loans * (own + 1) * layout.readers) + loans
    return cursor._replace(open=(BlockPosition(cursor.next_serial + (place - cursor.next_serial) % blocks),))


def block_of(settings: OrderSettings, source: int, table: BlockTable, serial: int) -> tuple[int, Block]:
    """A serial's pass and block."""
    epoch, place = divmod(serial, len(table))
    if settings.shuffle:
        key = derive_key("blocks", settings.seed, settings.sources[source], epoch)
        place = _shuffled_places(key, len(table), place // _PLACES_AT_ONCE)[place % _PLACES_AT_ONCE]
    return epoch, table[place]


@lru_cache(256)
def _shuffled_places(key: int, blocks: int, page: int) -> list[int]:
    """NumPy's cost is per call, so a block's neighbours are shuffled with it."""
    places = np.arange(page * _PLACES_AT_ONCE, min(blocks, (page + 1) * _PLACES_AT_ONCE))
    shuffled: list[int] = permute(places, blocks, words([key] * len(places))).tolist()
    return shuffled


def interleave(
    settings: OrderSettings, source: int, blocks: Sequence[BlockPosition], counts: Sequence[int]
) -> Iterator[tuple[int, int]]:
    """The (open block, record) pairs still to be drawn, in order. ``counts`` are the blocks' numbers of records.

    Each block's records are shuffled, and its k-th gets a random time between k and k + 1 over its count. Drawing by
    time spreads every block evenly over the pool's life. A block's own order depends on its serial alone, so ``drawn``
    means the same in any pool, on any layout.
    """
    if not settings.shuffle:
        for number, (block, count) in enumerate(zip(blocks, counts, strict=True)):
            yield from zip(itertools.repeat(number), range(block.drawn, count))
        return
    prefix = "pool", settings.seed, settings.sources[source]
    unspent = [
        (number, block.drawn, count, np.uint64(derive_key(*prefix, block.serial, block.segment)))
        for number, (block, count) in enumerate(zip(blocks, counts, strict=True))
        if block.drawn < count
    ]
    orders = [np.argsort(scramble(words(np.arange(count)) ^ key)).astype(np.uint32) for *_, count, key in unspent]
    # A pool of tiny records has millions, so the times are worked out for one stretch of its life at a time.
    stretches = -(-sum(map(len, orders)) // _DRAWS_AT_ONCE)
    for stretch in range(stretches):
        begin, end = stretch / stretches, (stretch + 1) / stretches if stretch + 1 < stretches else math.inf
        parts = []
        for (number, drawn, count, key), order in zip(unspent, orders, strict=True):
            first, last = count * stretch // stretches - 1, count * (stretch + 1) // stretches + 1
            turns = np.arange(max(drawn, first), min(count, last))
            times = (turns + unit_floats(for_purpose(scramble(words(turns) ^ key), "time"))) / count
            inside = (begin <= times) & (times < end)
            parts.append((times[inside], np.full(inside.sum(), number), order[turns[inside]]))
        times, numbers, records = map(np.concatenate, zip(*parts, strict=True))
        merged = np.argsort(times, kind="stable")
        yield from zip(numbers[merged].tolist(), records[merged].tolist(), strict=True)
