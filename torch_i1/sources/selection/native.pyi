from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Pages: TypeAlias = tuple[memoryview, NDArray[np.uint32], NDArray[np.uint32]]
"""A file's content, its pages' checksums, and the slots of the pages that have been verified."""

def verify(
    pages: _Pages, is_slow: bool, crc32c_address: int, ranges: NDArray[np.int64], /
) -> tuple[bool, float | None]:
    """``Mapped._verify``, without the GIL. Raises IndexError for a range that is not within the content."""

def gather(
    pages: _Pages, is_slow: bool, crc32c_address: int, items: NDArray[np.int64], item_bytes: int, out: NDArray[Any], /
) -> tuple[bool, float | None]:
    """Fills ``out`` as ``Mapped._gather`` does, if the pages are sound. It returns and raises as ``verify`` does."""

def match_hashes(
    entries: NDArray[np.uint64],
    ranges: NDArray[np.int64],
    hashes: NDArray[np.uint64],
    places: NDArray[np.int64],
    rows: NDArray[np.int64],
    /,
) -> None:
    """Fills the last two as ``name_index.match_hashes`` does. Raises IndexError for a range outside the entries."""
