"""The source of every random choice. Saved states depend on these exact bits: never change them."""

import hashlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Words: TypeAlias = NDArray[np.uint64]


def derive_key(*parts: int | str) -> int:
    """A 64-bit key that depends on all parts, and on nothing about the process or platform."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def words(values: Any) -> Words:
    return np.asarray(values, np.uint64)


def scramble(values: Words) -> Words:
    """SplitMix64's output function: a bijection in which each input bit reaches each output bit."""
    mixed = values + np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def for_purpose(entropy: Words, purpose: str) -> Words:
    """Independent words for each purpose, so that one option does not disturb another's choices."""
    return scramble(entropy ^ np.uint64(derive_key(purpose)))


def unit_floats(values: Words) -> NDArray[np.float64]:
    """Uniform in [0, 1)."""
    return (values >> np.uint64(11)).astype(np.float64) * 2.0**-53
