"""A keyed shuffle of any size that needs no table."""

import math

import numpy as np
from numpy.typing import NDArray

from torch_i1.order.hashing import Words, scramble, words

_ROUNDS = 8


def permute(positions: NDArray[np.int64], size: int, keys: Words) -> NDArray[np.int64]:
    """Where each of ``positions`` goes in the permutation of ``range(size)`` that its key selects."""
    values = _feistel(words(positions), size, keys)
    # The network permutes a slightly larger range. Following a value's cycle back into ours stays one-to-one.
    while (outside := np.flatnonzero(values >= size)).size:
        values[outside] = _feistel(values[outside], size, keys[outside])
    return values.astype(np.int64)


def _feistel(values: Words, size: int, keys: Words) -> Words:
    rows = math.isqrt(size - 1) + 1
    high, low = np.uint64(rows), np.uint64(-(-size // rows))
    left, right = np.divmod(values, low)
    for _ in range(_ROUNDS):
        keys = scramble(keys)
        left, right = right, (left + scramble(right ^ keys) % high) % high
        high, low = low, high
    result: Words = left * low + right
    return result
