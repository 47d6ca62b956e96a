"""The stream order: which blocks a reader takes, which it holds together, and how it draws from them.

Each source has one endless sequence of tickets. With n blocks, ticket t is place t % n in the shuffled blocks of
pass t // n. Of R readers, reader r takes the tickets that leave r when divided by R.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from torch_i1.order.blocks import POOL_BLOCKS, Block, BlockTable
from torch_i1.order.hashing import derive_key, for_purpose, scramble, unit_floats, words
from torch_i1.order.permutation import permute
from torch_i1.order.recipe import Layout, Recipe


class Mark(NamedTuple):
    """How far one block has got."""

    ticket: int
    piece: int = 0
    """A compressed shard is held a piece at a time; a plain block is one piece."""
    drawn: int = 0


class Cursor(NamedTuple):
    """One reader's progress through one source."""

    next_ticket: int
    open: tuple[Mark, ...] = ()
    backlog: tuple[Mark, ...] = ()
    """Blocks taken over from an earlier layout, in ticket order. They come before ``next_ticket``."""

    def earliest(self) -> int:
        return min([self.next_ticket, *(mark.ticket for mark in self.open + self.backlog)])

    def upcoming(self, layout: Layout) -> Iterator[Mark]:
        """The blocks that are not open yet, in the order in which they will be."""
        return itertools.chain(self.backlog, map(Mark, itertools.count(self.next_ticket, layout.readers)))

    def without_tickets_below(self, ticket: int, layout: Layout) -> "Cursor":
        return Cursor(
            max(self.next_ticket, first_ticket(ticket, layout)),
            tuple(mark for mark in self.open if mark.ticket >= ticket),
            tuple(mark for mark in self.backlog if mark.ticket >= ticket),
        )


def first_ticket(least: int, layout: Layout) -> int:
    return least + (layout.reader - least) % layout.readers


def pool_widths(budget: int, block_cost: int, *, compressed: bool) -> tuple[int, int]:
    """How many blocks to hold together as a rule, leaving half of the budget to fetch ahead, and at most."""
    affordable = budget // block_cost
    # A compressed shard fetches its own next piece, and so costs two blocks.
    return max(1, min(POOL_BLOCKS, (affordable + 1) // 2)), max(1, affordable // 2 if compressed else affordable)


def open_next(cursor: Cursor, layout: Layout, *, blocks: int, width: int = 1, most: int = 1) -> Cursor:
    """Fill the pool from the earliest pass that has anything left.

    What is left of a pass is shared evenly among pools of at least ``width``, so its end is as mixed as its start.
    """
    pass_end = (cursor.earliest() // blocks + 1) * blocks
    backlog = sum(mark.ticket < pass_end for mark in cursor.backlog)
    left = len(cursor.open) + backlog + len(range(cursor.next_ticket, pass_end, layout.readers))
    size = min(most, -(-left // max(1, left // width)))
    taken = tuple(itertools.islice(cursor.upcoming(layout), max(0, size - len(cursor.open))))
    fresh = max(0, len(taken) - len(cursor.backlog))
    return Cursor(cursor.next_ticket + fresh * layout.readers, cursor.open + taken, cursor.backlog[len(taken) :])


def block_of(recipe: Recipe, source: int, table: BlockTable, ticket: int) -> tuple[int, Block]:
    """A ticket's pass and block."""
    epoch, place = divmod(ticket, len(table))
    if recipe.shuffle:
        key = derive_key("blocks", recipe.seed, recipe.sources[source], epoch)
        place = int(permute(np.array([place]), len(table), words([key]))[0])
    return epoch, table[place]


def interleave(recipe: Recipe, source: int, marks: Sequence[Mark], counts: Sequence[int]) -> list[tuple[int, int]]:
    """The (open block, record) pairs still to be drawn, in order.

    Each block's records are shuffled and spread evenly over the pool's life, so every batch draws on all blocks.
    A block's own order depends on its ticket alone: ``drawn`` means the same in any pool, on any layout.
    """
    times, blocks, records = [], [], []
    for block, (mark, count) in enumerate(zip(marks, counts, strict=True)):
        turns = np.arange(count)
        if recipe.shuffle:
            key = derive_key("pool", recipe.seed, recipe.sources[source], mark.ticket, mark.piece)
            entropy = scramble(words(turns) ^ np.uint64(key))
            order, time = np.argsort(entropy), (turns + unit_floats(for_purpose(entropy, "time"))) / count
        else:
            order, time = turns, np.zeros(count)
        times.append(time[mark.drawn :])
        records.append(order[mark.drawn :])
        blocks.append(np.full(len(records[-1]), block))
    merged = np.argsort(np.concatenate(times), kind="stable")
    return list(zip(np.concatenate(blocks)[merged].tolist(), np.concatenate(records)[merged].tolist(), strict=True))
