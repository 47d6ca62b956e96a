"""The C extension. Whatever it declines, it leaves untouched, and raises nothing about it.

``vector`` picks this processor's vector kernels over the portable ones. All work runs without the GIL.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_i1.image.geometry import Placement
from torch_i1.image.header import Encoded
from torch_i1.image.inflater import Inflater

def decode_pngs(
    images: tuple[Encoded, ...],
    placements: tuple[Placement, ...],
    outputs: tuple[NDArray[Any], ...] | NDArray[Any],
    max_pixels: int,
    vector: bool,
    pass_order: int,
    inflater: Inflater,
    /,
) -> list[int]:
    """Returns the indices of the images that it declines."""

def place(
    pixels: object,
    size: tuple[int, int],
    placement: Placement,
    out: NDArray[Any],
    max_pixels: int,
    vector: bool,
    pass_order: int,
    /,
) -> bool:
    """``pixels`` are four bytes each, in a bytes object or an Arrow capsule. False if it declines."""

def convert(pixels: NDArray[np.uint8], out: NDArray[Any], vector: bool, /) -> bool:
    """False if it declines."""

def kernels_name(vector: bool, /) -> str: ...
