"""The decoder that runs on the C extension. Importing this module fails where that was not built."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

import torch_i1.image.native as native
from torch_i1.base.packed import Slices
from torch_i1.image.crc32 import Crc32, find_crc32
from torch_i1.image.geometry import RESAMPLING, Placement
from torch_i1.image.header import Encoded
from torch_i1.image.libjpeg import find_libjpeg
from torch_i1.image.reference import Outputs, ReferenceDecoder

_PILLOW_VERSION = tuple(int(part) for part in PIL.__version__.split(".")[:2])
# Whether a resize does rows or columns first changes its rounding, and Pillow's rule for it depends on the version.
# The numbers are those of PassOrder in csrc/placer.h.
_PASS_ORDER = 2 if _PILLOW_VERSION >= (13, 0) else 1 if _PILLOW_VERSION >= (12, 2) else 0


class TunedDecoder(ReferenceDecoder):
    """Offers each step to the extension, and takes the reference route for whatever that declines."""

    def __init__(self, *, vector: bool = True, crc32: Crc32 | None = None) -> None:
        self.name = native.kernels_name(vector)
        self._vector = vector
        self._crc32 = crc32 or find_crc32()
        self._libjpeg = find_libjpeg()

    def decode_plain(
        self,
        images: Sequence[Encoded],
        placements: Sequence[Placement],
        outputs: Outputs,
        max_pixels: int,
        resample: str = "lanczos",
        jpeg: str = "exact",
    ) -> Sequence[int]:
        files, arrays = Slices.of(images), outputs if isinstance(outputs, np.ndarray) else tuple(outputs)
        options = max_pixels, self._vector, _PASS_ORDER, RESAMPLING.index(resample), jpeg == "scaled"
        libraries = self._crc32, self._libjpeg
        return native.decode_images(files.buffers, files.bounds, tuple(placements), arrays, *options, *libraries)

    def common_start(self, images: Sequence[Encoded], size: int) -> bytes | None:
        files = Slices.of(images)
        return native.common_start(files.buffers, files.bounds, size)

    def plain_jpeg_sizes(self, images: Sequence[Encoded], max_pixels: int) -> Sequence[tuple[int, int] | None]:
        files = Slices.of(images)
        return native.jpeg_sizes(files.buffers, files.bounds, max_pixels)

    def place(
        self, image: Image.Image, placement: Placement, out: NDArray[Any], max_pixels: int, resample: str = "lanczos"
    ) -> None:
        size = (image.height, image.width)
        options = max_pixels, self._vector, _PASS_ORDER, RESAMPLING.index(resample)
        if not native.place(_pixels(image), size, placement, out, *options):
            super().place(image, placement, out, max_pixels, resample)

    def convert(self, pixels: NDArray[np.uint8], out: NDArray[Any]) -> None:
        if not native.convert(pixels, out, self._vector):
            super().convert(pixels, out)


def _pixels(image: Image.Image) -> object:
    """Pillow's own memory where it can lend it, which saves a copy under the GIL."""
    # Before version 12 the export is absent or leaks, and it does not mention padding between rows.
    if _PILLOW_VERSION >= (12, 0) and Image.core.get_alignment() == 1:  # type: ignore[attr-defined]
        try:
            return image.__arrow_c_array__()[1]
        except ValueError:  # A large image lies in several blocks.
            pass
    return image.tobytes("raw", "RGBX")
