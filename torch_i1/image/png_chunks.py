"""A PNG's chunks, and the metadata in them under the names that Pillow's ``Image.info`` uses.

Pillow reads what follows the pixels only by decoding them, and refuses a valid file whose text or profile is large.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch_i1.image.header import PNG_SIGNATURE, Encoded

# Pillow refuses a valid PNG when these are large, and none of them changes a stored pixel.
_LARGE = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_METADATA = frozenset((*_LARGE, b"eXIf", b"gAMA", b"cHRM", b"sRGB", b"cICP", b"tRNS", b"acTL"))
# ImageMagick and exiv2 write EXIF and XMP as hexadecimal text, below three lines that name it and give its length.
_HEX_TEXTS = {
    b"Raw profile type exif": "raw_exif",
    b"Raw profile type APP1": "raw_exif",
    b"Raw profile type xmp": "xmp",
}
_MOST_INFLATED_BYTES = 16 * 2**20
_read_header = struct.Struct(">I4s").unpack_from


def sound_chunks(png: Encoded, kinds: frozenset[bytes] | tuple[bytes, ...]) -> Iterator[tuple[bytes, int, int]]:
    """The kind, start and end of each chunk of these kinds whose CRC is right."""
    view, start = memoryview(png), len(PNG_SIGNATURE)
    while start + 12 <= len(png):
        length, kind = _read_header(png, start)
        end = start + 12 + length
        if kind in kinds and zlib.crc32(view[start + 4 : end - 4]).to_bytes(4) == view[end - 4 : end]:
            yield kind, start, end
        start = end


def without_large_metadata(png: bytes) -> bytes:
    """Drops sound text and profile chunks. Damaged ones stay, for Pillow to judge."""
    view, kept, kept_from = memoryview(png), [], 0
    for _, start, end in sound_chunks(png, _LARGE):
        kept.append(view[kept_from:start])
        kept_from = end
    return b"".join([*kept, view[kept_from:]]) if kept else png


def png_info(png: Encoded) -> dict[str, Any]:
    """Damaged metadata is passed over, as viewers do. ``tRNS``, ``cICP`` and ``acTL`` are given as their bytes."""
    info: dict[str, Any] = {}
    seen = set()
    for kind, start, end in sound_chunks(png, _METADATA):
        body = bytes(png[start + 8 : end - 4])
        # Only the first of a name is read, so a file of a thousand compressed texts costs no more than one.
        if (name := (kind, body[:80].partition(b"\0")[0] if kind in _LARGE[:3] else b"")) not in seen:
            seen.add(name)
            with suppress(ValueError, zlib.error, struct.error):
                info = _read_chunk(kind, body) | info
    return info


def _read_chunk(kind: bytes, body: bytes) -> dict[str, Any]:
    if kind == b"gAMA":
        return {"gamma": int.from_bytes(body) / 100_000}
    if kind == b"cHRM":
        return {"chromaticity": tuple(each / 100_000 for each in struct.unpack(">8I", body))}
    if kind not in _LARGE:
        return {{b"eXIf": "exif", b"sRGB": "srgb"}.get(kind, kind.decode()): body}
    keyword, _, rest = body.partition(b"\0")
    if kind == b"iCCP":
        return {"icc_profile": _inflate(rest[1:])}
    if keyword == b"XML:com.adobe.xmp":
        return {"xmp": _text(kind, rest)}
    if keyword in _HEX_TEXTS:
        return {_HEX_TEXTS[keyword]: bytes.fromhex(_text(kind, rest).split(b"\n", 3)[-1].decode())}
    return {}


def _text(kind: bytes, rest: bytes) -> bytes:
    """From what follows a text chunk's keyword."""
    if kind == b"iTXt":  # Two bytes on its compression, a language and a translated keyword come first.
        _, _, text = rest[2:].split(b"\0", 2)
        return _inflate(text) if rest[0] else text
    return _inflate(rest[1:]) if kind == b"zTXt" else rest


def _inflate(stream: bytes) -> bytes:
    return zlib.decompressobj().decompress(stream, _MOST_INFLATED_BYTES)
