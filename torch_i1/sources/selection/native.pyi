import numpy as np
from numpy.typing import NDArray

def verify(
    content: memoryview,
    checksums: NDArray[np.uint32],
    verified: NDArray[np.uint32],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    is_slow: bool,
    crc32c_address: int,
    /,
) -> tuple[bool, float | None]:
    """``Mapped._verify``, without the GIL. Raises IndexError for a range that is not within the content."""

def match_hashes(
    entries: NDArray[np.uint64],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    hashes: NDArray[np.uint64],
    places: NDArray[np.int64],
    rows: NDArray[np.int64],
    /,
) -> None:
    """Fills the last two as ``name_index.match_hashes`` does. Raises IndexError for a range outside the entries."""
