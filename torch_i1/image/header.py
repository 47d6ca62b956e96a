"""An image's size, read without decoding it."""

import struct

from torch_i1.image.pillow import PNG_SIGNATURE, open_image

_PNG_START = PNG_SIGNATURE + b"\0\0\0\rIHDR"
_PNG_HEADER_BYTES = 33
_read_png_size = struct.Struct(">16xII").unpack_from


def image_size(data: bytes, *, max_pixels: int) -> tuple[int, int]:
    """(height, width) from the header. Raises ImageError if it is unreadable or over ``max_pixels``."""
    if data[:16] == _PNG_START and len(data) >= _PNG_HEADER_BYTES:
        width, height = _read_png_size(data)
        if 0 < width * height <= max_pixels:
            return height, width
    with open_image(data, max_pixels) as image:
        return image.height, image.width
