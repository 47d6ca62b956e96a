"""The C extension. Whatever it declines, it leaves untouched, and raises nothing about it.

``vector`` picks this processor's vector kernels over the portable ones. All work runs without the GIL.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_i1.base.packed import Buffer
from torch_i1.image.crc32 import Crc32
from torch_i1.image.geometry import Placement
from torch_i1.image.libjpeg import Libjpeg

def decode_images(
    buffers: tuple[Buffer, ...],
    bounds: bytes | None,
    placements: tuple[Placement, ...],
    outputs: tuple[NDArray[Any], ...] | NDArray[Any],
    max_pixels: int,
    vector: bool,
    pass_order: int,
    resample: int,
    scaled_jpeg: bool,
    crc32: Crc32,
    libjpeg: Libjpeg | None,
    /,
) -> list[int]:
    """The images are the two parts of a ``Slices``. Returns the indices of those that it declines."""

def common_start(buffers: tuple[Buffer, ...], bounds: bytes | None, size: int, /) -> bytes | None:
    """The first ``size`` bytes, if all images have the same."""

def jpeg_sizes(
    buffers: tuple[Buffer, ...], bounds: bytes | None, max_pixels: int, /
) -> tuple[tuple[int, int] | None, ...]:
    """The (height, width) of each image that csrc/jpeg.h accepts."""

def place(
    pixels: object,
    size: tuple[int, int],
    placement: Placement,
    out: NDArray[Any],
    max_pixels: int,
    vector: bool,
    pass_order: int,
    resample: int,
    /,
) -> bool:
    """``pixels`` are four bytes each, in a bytes object or an Arrow capsule. False if it declines."""

def convert(pixels: NDArray[np.uint8], out: NDArray[Any], vector: bool, /) -> bool:
    """False if it declines."""

def filter_rows(padded: Buffer, height: int, channels: int, out: Buffer, /) -> bool:
    """As csrc/png_filters.h describes it. False if it declines."""

def deflate_in_lanes(data: Buffer, /) -> tuple[bytes, bytes]:
    """The raw deflate stream and the hints that csrc/lanes.h describes."""

def inflate(stream: Buffer, out: Buffer, vector: bool, hints: Buffer = b"", /) -> int | None:
    """csrc/inflater.h alone, for tests and benchmarks. The last 16 bytes of the first two are its margins.

    Returns the number of blocks whose hints it followed, or None if it declines.
    """

def kernels_name(vector: bool, /) -> str: ...
