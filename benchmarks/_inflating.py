"""Inflating a PNG's stream and nothing else, with the inflater that the decoder uses on this processor."""

import struct
from collections.abc import Iterable

from torch_i1.image import native

_MARGIN = 16
_ZLIB_HEADER_BYTES, _ADLER_BYTES = 2, 4


def stream_of(png: bytes) -> bytes:
    """Its deflate blocks, followed by the margin that our inflater needs."""
    stream, offset = b"", 8
    while offset < len(png):
        length, kind = struct.unpack_from(">I4s", png, offset)
        if kind == b"IDAT":
            stream += png[offset + 8 : offset + 8 + length]
        offset += 12 + length
    return stream[_ZLIB_HEADER_BYTES:-_ADLER_BYTES] + bytes(_MARGIN)


def inflate_all(streams: Iterable[bytes], side: int, scratch: bytearray) -> None:
    """Each stream is that of a square RGB image. ``scratch`` is kept by the caller, and grows as needed."""
    size = side * (1 + 3 * side)
    if len(scratch) != size + _MARGIN:
        scratch[:] = bytes(size + _MARGIN)
    for stream in streams:
        if native.inflate(stream, scratch, True) is None:
            raise ValueError(f"A stream does not hold {side} rows of {side} pixels.")
