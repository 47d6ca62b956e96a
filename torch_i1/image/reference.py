"""Resize, crop and conversion in plain Pillow and NumPy: the fallback, and what the C code must equal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from torch_i1.image.geometry import Placement


def _conversion_tables() -> dict[np.dtype[Any], NDArray[Any]]:
    levels = np.arange(256, dtype=np.uint8)
    floats = levels.astype(np.float32) / np.float32(127.5) - np.float32(1)
    bits = floats.view(np.uint32)
    # NumPy has no bfloat16, so uint16 stands in: the top half of a float32, rounded to nearest even.
    bfloats = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    return {table.dtype: table for table in (levels, floats, floats.astype(np.float16), bfloats)}


_TABLES = _conversion_tables()


def convert(pixels: NDArray[np.uint8], out: NDArray[Any]) -> None:
    if out.dtype not in _TABLES:
        raise ValueError(f"the output must be uint8, float32, float16 or uint16, not {out.dtype}")
    np.take(_TABLES[out.dtype], pixels, out=out, mode="wrap")


def place(image: Image.Image, placement: Placement, out: NDArray[Any]) -> None:
    (scaled_height, scaled_width), top, left, flip = placement
    _, height, width = out.shape
    if image.size != (scaled_width, scaled_height):
        image = image.resize((scaled_width, scaled_height), Image.Resampling.LANCZOS)
    window = np.asarray(image)[top : top + height, left : left + width]
    convert((window[:, ::-1] if flip else window).transpose(2, 0, 1), out)
