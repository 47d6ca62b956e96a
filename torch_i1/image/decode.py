"""The decoding functions that the pipes call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_i1.errors import ImageError
from torch_i1.image import reference
from torch_i1.image.geometry import Placement
from torch_i1.image.pillow import check_pixels, load_rgb


def decoder_name() -> str:
    """The code that decodes here: "avx2", "neon", "portable", or "pillow" without the C extension."""
    return "pillow"


def decode_into(
    images: Sequence[bytes],
    placements: Sequence[Placement],
    outputs: Sequence[NDArray[Any]],
    *,
    max_pixels: int,
) -> list[ImageError | None]:
    """Decodes each image into its C-contiguous (3, height, width) output, and returns its error or None."""
    errors: list[ImageError | None] = []
    for data, placement, out in zip(images, placements, outputs, strict=True):
        try:
            image = load_rgb(data, max_pixels)
            check_pixels(placement.scaled, max_pixels, "resized, the image would be")
            reference.place(image, placement, out)
            errors.append(None)
        except ImageError as error:
            errors.append(error)
    return errors


def decode_rgb(data: bytes, *, max_pixels: int) -> NDArray[np.uint8]:
    """The whole image as (height, width, 3) uint8."""
    return np.array(load_rgb(data, max_pixels))


def convert_into(pixels: NDArray[np.uint8], out: NDArray[Any]) -> None:
    """Converts contiguous uint8 pixels to the dtype of ``out``, which has the same shape."""
    reference.convert(pixels, out)
