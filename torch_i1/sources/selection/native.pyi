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
