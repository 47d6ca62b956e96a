"""An image's format from its first bytes, and for the common ones its size, at a fraction of what Pillow takes."""

import struct
from contextlib import suppress

from torch_i1.errors import ImageError

Encoded = bytes | memoryview

DEFAULT_MAX_PIXELS = 100_000_000
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_HEADER_BYTES = 33
JPEG_SIGNATURE = b"\xff\xd8"

# Deflate shrinks data 1,032 times at most, and a pixel may be a single bit.
_MOST_PIXELS_IN_A_PNG_BYTE = 8 * 1032
# No photograph has so many pixels in a byte. An image that does may have a fifth of max_pixels.
_BLANK_PIXELS_IN_A_BYTE, _BLANK_SHARE = 256, 5
_PNG_START = PNG_SIGNATURE + b"\0\0\0\rIHDR"
_read_png_start = struct.Struct(">16sII9x").unpack_from
_read_jpeg_segment = struct.Struct(">HHxHH").unpack_from
# Baseline, extended and progressive.
_JPEG_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2)
# Tables, the restart interval, application data and comments.
_JPEG_PREAMBLE = frozenset((0xFFC4, 0xFFDB, 0xFFDD, *range(0xFFE0, 0xFFF0), 0xFFFE))
_JPEG_METADATA, _JPEG_SCAN = (0xFFE1, 0xFFE2), 0xFFDA

# Each format's file suffix, and the bytes that mark it at an offset.
_SIGNATURES = (
    ("png", 0, (PNG_SIGNATURE,)),
    ("jpg", 0, (b"\xff\xd8\xff",)),
    ("webp", 8, (b"WEBPVP8",)),
    ("gif", 0, (b"GIF87a", b"GIF89a")),
    ("tif", 0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    ("avif", 4, (b"ftypavif", b"ftypavis")),
    ("jp2", 0, (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")),
)


def image_format(data: bytes) -> str | None:
    """The usual file suffix of an encoded image, or None if these bytes do not start as one."""
    for suffix, offset, signatures in _SIGNATURES:
        if data.startswith(signatures, offset):
            return suffix
    # Two letters are too weak a mark alone.
    return "bmp" if data.startswith(b"BM") and data[6:10] == bytes(4) else None


def check_pixels(height: int, width: int, max_pixels: int, subject: str = "the image is") -> None:
    if height * width > max_pixels:
        raise ImageError(
            f"{subject} {width:,} pixels wide and {height:,} high, over the limit of {max_pixels:,} pixels. "
            'Raise max_pixels, or pass on_error="skip".'
        )


def check_worth_its_size(data: Encoded, size: tuple[int, int], max_pixels: int) -> None:
    """For an image that goes into a batch at its own size, where a few bytes would otherwise claim gigabytes."""
    pixels, subject = size[0] * size[1], f"the image is {size[1]:,} pixels wide and {size[0]:,} high"
    if pixels > _MOST_PIXELS_IN_A_PNG_BYTE * len(data) and data[:8] == PNG_SIGNATURE:
        raise ImageError(
            f'{subject}, for which {len(data):,} bytes are too few. Replace the record, or pass on_error="skip".'
        )
    if pixels > max(max_pixels // _BLANK_SHARE, _BLANK_PIXELS_IN_A_BYTE * len(data)):
        raise ImageError(
            f"{subject} in only {len(data):,} bytes, over the limit of {max_pixels // _BLANK_SHARE:,} nearly blank "
            'pixels for size=None. Set size, raise max_pixels, or pass on_error="skip".'
        )


def declared_size(data: Encoded) -> tuple[int, int]:
    """(height, width) of a PNG, JPEG or WebP. One of them is 0 if the header is unusual in any way."""
    try:
        if data[0] == _PNG_START[0]:
            start, width, height = _read_png_start(data)
            return (height, width) if start == _PNG_START else (0, 0)
        if data[:2] == JPEG_SIGNATURE:
            return _jpeg_size(data)
        if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
            return _webp_size(data)
    except (struct.error, IndexError):
        pass
    return 0, 0


def may_have_metadata(data: Encoded) -> bool:
    """False only for a JPEG or a WebP that has no place for EXIF, XMP or a colour profile."""
    if data[:2] != JPEG_SIGNATURE:
        return data[8:16] not in (b"WEBPVP8 ", b"WEBPVP8L")
    offset = 2
    with suppress(struct.error):
        while True:
            marker, length, _, _ = _read_jpeg_segment(data, offset)
            if marker in _JPEG_METADATA or not (marker in _JPEG_PREAMBLE or marker in _JPEG_FRAMES):
                return bool(marker != _JPEG_SCAN)
            offset += 2 + length
    return True


def _jpeg_size(data: Encoded) -> tuple[int, int]:
    offset = 2
    while True:
        marker, length, height, width = _read_jpeg_segment(data, offset)
        if marker not in _JPEG_PREAMBLE:
            return (height, width) if marker in _JPEG_FRAMES else (0, 0)
        offset += 2 + length


def _webp_size(data: Encoded) -> tuple[int, int]:
    kind, body = struct.unpack_from("12x4s4x10s", data)
    bits = int.from_bytes(body, "little")
    if kind == b"VP8X":
        return (bits >> 56) + 1, (bits >> 32 & 0xFFFFFF) + 1
    if kind == b"VP8L" and body[:1] == b"\x2f":
        return (bits >> 22 & 0x3FFF) + 1, (bits >> 8 & 0x3FFF) + 1
    if kind == b"VP8 " and body[3:6] == b"\x9d\x01\x2a":
        return bits >> 64 & 0x3FFF, bits >> 48 & 0x3FFF
    return 0, 0
