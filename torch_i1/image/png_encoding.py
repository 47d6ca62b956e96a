"""Pixels to an ordinary PNG, deflated the quickest way that costs little in size.

Once filtered, a photograph is noise. The search for repeats, which takes most of the time, finds next to nothing in it.
"""

import io
import struct
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import deflate
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from torch_i1.image.header import PNG_SIGNATURE
from torch_i1.image.png_filters import filter_rows

try:
    import torch_i1.image.native as native
except ImportError:
    native = None  # type: ignore[assignment]


class _Deflated(NamedTuple):
    stream: bytes | bytearray
    hints: bytes = b""
    """For the chunk that csrc/lanes.h describes."""


_Deflater: TypeAlias = Callable[[memoryview], _Deflated]

# The sample is so many strips, which together have a sixteenth of the rows, and enough pixels to judge by.
_STRIPS, _ROWS_PER_SAMPLED_ROW, _LEAST_STRIP_ROWS, _LEAST_STRIP_PIXELS = 8, 16, 4, 2048
# A sample's growth over Pillow's default. It misjudges by about a percent, so a way that comes close to the limit is
# taken only if no later one does better.
_SAFE_GROWTH, _MOST_GROWTH = 1.02, 1.03
_DRAWING_SHRINKS_BY = 6
_MOST_CHUNK_BYTES = 2**30
_ZLIB_HEADER = b"\x78\x01"


def _huffman_only(rows: memoryview) -> _Deflated:
    """The extension also notes where its blocks can be entered, which lets it inflate them twice as fast."""
    if not native:
        return _without_search(zlib.Z_HUFFMAN_ONLY, rows)
    blocks, hints = native.deflate_in_lanes(rows)
    return _Deflated(b"".join((_ZLIB_HEADER, blocks, zlib.adler32(rows).to_bytes(4))), hints)


def _without_search(strategy: int, rows: memoryview) -> _Deflated:
    deflater = zlib.compressobj(memLevel=9, strategy=strategy)
    return _Deflated(deflater.compress(rows) + deflater.flush())


def _with_search(rows: memoryview) -> _Deflated:
    """A drawing gains from a longer search. It is told by how well it shrinks, and is quick to deflate again."""
    stream = deflate.zlib_compress(rows, 5)
    return _Deflated(stream if len(stream) * _DRAWING_SHRINKS_BY > len(rows) else deflate.zlib_compress(rows, 6))


def _with_long_search(rows: memoryview) -> _Deflated:
    """Half as quick as the others, and still three times as quick as Pillow's."""
    return _Deflated(deflate.zlib_compress(rows, 7))


# In order of preference. Huffman codes alone are also the quickest to inflate. Runs of one byte serve skies and
# backdrops. libdeflate's search, which is six times as quick as Pillow's, serves grey photographs, whose channels
# repeat each other, and the pixels of JPEGs.
_QUICK_WAYS: tuple[_Deflater, ...] = (_huffman_only, partial(_without_search, zlib.Z_RLE), _with_search)


def encode_png(image: Image.Image) -> bytes:
    """The pixels alone: no profile, no place of capture, no transparent colour."""
    pixels = np.asarray(image)
    if image.mode == "RGB" and (way := _quickest_way(pixels)):
        return _file(pixels.shape, way(filter_rows(pixels).ravel().data))
    bare = image.copy()
    bare.info = {}
    return _saved_by_pillow(bare)


def _quickest_way(pixels: NDArray[np.uint8]) -> _Deflater | None:
    """Judged on strips from all over the picture. None if Pillow's default is best."""
    height, width, _ = pixels.shape
    rows = max(_LEAST_STRIP_ROWS, _LEAST_STRIP_PIXELS // width, height // (_STRIPS * _ROWS_PER_SAMPLED_ROW))
    if 4 * _STRIPS * rows > height:  # So large a sample would save no time.
        return None
    tops = ((2 * strip + 1) * height // (2 * _STRIPS) - rows // 2 for strip in range(_STRIPS))
    sample = np.concatenate([pixels[top : top + rows] for top in tops])
    usual, filtered = len(_saved_by_pillow(Image.fromarray(sample))), filter_rows(sample).ravel().data

    def growth_of(way: _Deflater) -> float:
        return len(_file(sample.shape, way(filtered))) / usual

    best, least = None, _MOST_GROWTH
    for way in _QUICK_WAYS:
        if (growth := growth_of(way)) <= _SAFE_GROWTH:
            return way
        if growth < least:
            best, least = way, growth
    return best or (_with_long_search if growth_of(_with_long_search) <= _SAFE_GROWTH else None)


def _file(shape: tuple[int, ...], deflated: _Deflated) -> bytes:
    """An 8-bit RGB PNG that is not interlaced."""
    header, view = struct.pack(">IIBBBBB", shape[1], shape[0], 8, 2, 0, 0, 0), memoryview(deflated.stream)
    data = [(b"IDAT", view[at : at + _MOST_CHUNK_BYTES]) for at in range(0, len(view), _MOST_CHUNK_BYTES)]
    hints = [(b"laNE", memoryview(deflated.hints))] if deflated.hints else []
    parts: list[bytes | memoryview] = [PNG_SIGNATURE]
    for kind, body in ((b"IHDR", memoryview(header)), *hints, *data, (b"IEND", view[:0])):
        parts += len(body).to_bytes(4), kind, body, deflate.crc32(body, deflate.crc32(kind)).to_bytes(4)
    return b"".join(parts)


def _saved_by_pillow(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
