"""The source of every random choice. Saved states depend on these exact bits: never change them."""

import hashlib
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Words: TypeAlias = NDArray[np.uint64]

# As arrays, since NumPy would make one of a scalar at each use.
_INCREMENT = np.array(0x9E3779B97F4A7C15, np.uint64)
_FACTORS = [np.array(factor, np.uint64) for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_SHIFTS = [np.array(bits, np.uint64) for bits in (30, 27, 31)]


def derive_key(*parts: int | str) -> int:
    """A 64-bit key that depends on all parts, and on nothing about the process or platform."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def words(values: Any) -> Words:
    return np.asarray(values, np.uint64)


def scramble(values: Words) -> Words:
    """SplitMix64's output function: a bijection in which each input bit reaches each output bit."""
    mixed = values + _INCREMENT
    mixed ^= mixed >> _SHIFTS[0]
    mixed *= _FACTORS[0]
    mixed ^= mixed >> _SHIFTS[1]
    mixed *= _FACTORS[1]
    mixed ^= mixed >> _SHIFTS[2]
    return mixed


def for_purpose(entropy: Words, purpose: str) -> Words:
    """Independent words for each purpose, so that one option does not disturb another's choices."""
    return scramble(entropy ^ _key_of(purpose))


@cache
def _key_of(purpose: str) -> Words:
    return words(derive_key(purpose))


def unit_floats(values: Words) -> NDArray[np.float64]:
    """Uniform in [0, 1)."""
    return (values >> np.uint64(11)).astype(np.float64) * 2.0**-53
