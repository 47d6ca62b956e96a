"""The functions that the pipes call. All are safe in threads, and bad bytes only ever give an ImageError."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from torch_i1.errors import ImageError
from torch_i1.image.geometry import Placement
from torch_i1.image.header import JPEG_SIGNATURE, PNG_HEADER_BYTES, PNG_SIGNATURE, Encoded, declared_size
from torch_i1.image.pillow import load_rgb, open_image
from torch_i1.image.reference import Outputs, ReferenceDecoder
from torch_i1.image.viewing import Viewing, is_plain_png, view

logger = logging.getLogger("torch_i1")

_decoder: ReferenceDecoder
# The warning that the first decode has yet to give. Taking it from a list is atomic, and needs no lock.
_pending_warnings: list[str] = []
try:
    from torch_i1.image.tuned import TunedDecoder

    _decoder = TunedDecoder()
except ImportError as error:
    _decoder = ReferenceDecoder()
    _pending_warnings.append(
        f"torch_i1's tuned decoder is not available ({error}), so Pillow decodes every image: the same "
        "pixels, several times slower. Install a C compiler and Python's headers, then install torch_i1 "
        "again with pip's --no-cache-dir."
    )


def decoder_name() -> str:
    """The code that decodes here: "avx2", "neon", "portable", or "pillow" without the C extension."""
    return _decoder.name


def image_size(data: Encoded, *, max_pixels: int) -> tuple[int, int]:
    """(height, width) from the header. Raises ImageError if that is unreadable or over ``max_pixels``."""
    height, width = size = declared_size(data)
    if 0 < height * width <= max_pixels:
        return size
    with open_image(data, max_pixels) as image:
        return image.height, image.width


def size_of(data: bytes) -> tuple[int, int] | None:
    """(height, width), or None if the header cannot be read."""
    try:
        return image_size(data, max_pixels=2**62)
    except ImageError:
        return None


def common_png_size(images: Sequence[Encoded]) -> tuple[int, int] | None:
    """``declared_size`` of PNGs that all have one header, as i1's do, without Python for each. Otherwise None."""
    header = _decoder.common_start(images, PNG_HEADER_BYTES)
    return declared_size(header) if header and header.startswith(PNG_SIGNATURE) else None


def plain_jpeg_sizes(images: Sequence[Encoded], *, max_pixels: int) -> Sequence[tuple[int, int] | None]:
    """``image_size`` of JPEGs that look as they are stored, without Python for each. None for any other image."""
    return _decoder.plain_jpeg_sizes(images, max_pixels)


def decode_into(
    images: Sequence[Encoded],
    placements: Sequence[Placement],
    outputs: Outputs,
    *,
    max_pixels: int,
    resample: str = "lanczos",
    jpeg: str = "exact",
    viewings: Sequence[Viewing | None] | None = None,
) -> list[ImageError | None]:
    """Decodes each image into its C-contiguous (3, height, width) output, and returns its error or None.

    An output's dtype picks the conversion, as in ``convert_into``. A bad image leaves its output untouched.
    An image with a ``Viewing`` is shown as ``view`` shows it, and any other is taken as stored.
    """
    _warn_once()
    if not len(images) == len(placements) == len(outputs):
        raise ValueError("each image needs one placement and one output")
    errors: list[ImageError | None] = [None] * len(images)
    offered = images
    # The extension knows only the stored pixels. It declines an empty file, and any JPEG that may look otherwise.
    if viewings is not None and _decoder.common_start(images, len(JPEG_SIGNATURE)) != JPEG_SIGNATURE:
        offered = [
            data if not way or data[:2] == JPEG_SIGNATURE or is_plain_png(data) else b""
            for data, way in zip(images, viewings, strict=True)
        ]
    for index in _decoder.decode_plain(offered, placements, outputs, max_pixels, resample, jpeg):
        try:
            data, viewing = images[index], viewings[index] if viewings else None
            draft = outputs[index].shape[1:] if jpeg == "scaled" else None
            image = view(data, viewing, max_pixels, draft) if viewing else load_rgb(data, max_pixels, draft)
            _decoder.place(image, placements[index], outputs[index], max_pixels, resample)
        except ImageError as error:
            # A copy, since the error's traceback would keep the half-decoded image and the whole batch alive.
            errors[index] = ImageError(str(error))
    return errors


def decode_rgb(data: bytes, *, max_pixels: int) -> NDArray[np.uint8]:
    """The whole image as (height, width, 3). Raises ImageError if it is bad."""
    _warn_once()
    if data[:8] == PNG_SIGNATURE:
        size = image_size(data, max_pixels=max_pixels)
        with suppress(MemoryError, ValueError):  # A raised limit may admit a size that NumPy refuses.
            planes = np.empty((3, *size), np.uint8)
            if not _decoder.decode_plain([data], [Placement(size, 0, 0, False)], [planes], max_pixels):
                return np.stack(tuple(planes), axis=-1)
    return np.array(load_rgb(data, max_pixels))


def place_into(
    image: Image.Image, placement: Placement, out: NDArray[Any], *, max_pixels: int, resample: str = "lanczos"
) -> None:
    """What ``decode_into`` does once it has an RGB image."""
    _decoder.place(image, placement, out, max_pixels, resample)


def convert_into(pixels: NDArray[np.uint8], out: NDArray[Any]) -> None:
    """Copies ``pixels`` to a uint8 ``out``, or writes ``x / 127.5 - 1`` as torch computes it in float32.

    float16 is that value rounded, and uint16 holds the bits of that value rounded to bfloat16.
    """
    if pixels.dtype != np.uint8 or pixels.shape != out.shape:
        raise ValueError(f"expected uint8 pixels of shape {out.shape}, not {pixels.dtype} of {pixels.shape}")
    _decoder.convert(pixels, out)


def _warn_once() -> None:
    if _pending_warnings:
        with suppress(IndexError):
            logger.warning(_pending_warnings.pop())
