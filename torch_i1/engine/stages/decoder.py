"""From a chunk's encoded images to cropped pixels."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch

from torch_i1.engine.buffers import BufferPool, as_tensor
from torch_i1.engine.chunks import Examples
from torch_i1.engine.collation import Batch
from torch_i1.engine.options import ImageOptions
from torch_i1.engine.stages.crops import Size, place
from torch_i1.errors import ImageError
from torch_i1.image import decode_into, image_size
from torch_i1.image.decode import common_png_size, plain_jpeg_sizes
from torch_i1.image.geometry import have_one_shape
from torch_i1.image.header import check_worth_its_size
from torch_i1.image.viewing import Viewing, viewed_size

_ALWAYS_AFFORDABLE_PIXELS = 2**20
_VIEWING = Viewing()
_CONTAINER = attrgetter("container")
# A mask is True from this value up. Beside an edge, the ripple of a Lanczos resize stays above it.
_MASK_WHITE = 240
_Allocate: TypeAlias = Callable[[tuple[int, ...]], Any]


class Decoding(Protocol):
    """One chunk's images, with memory set aside for them. It knows nothing of threads, fillers or other columns."""

    columns: Batch
    """What it adds to the batch. An image's row is valid once it has been decoded."""
    pixels: int
    """A measure of the work that there is to do."""
    nbytes: int
    """The memory that is set aside."""
    errors: dict[int, ImageError]
    """By row."""

    def decode(self, rows: range) -> None:
        """Several threads may call this at once, for different rows."""


Decoder: TypeAlias = Callable[[Examples, torch.dtype, BufferPool], Decoding]


class ImageDecoding:
    """Decodes, resizes, crops and converts straight into the batch's tensors. A record's images share one crop."""

    def __init__(
        self,
        keys: tuple[str, ...],
        options: ImageOptions,
        examples: Examples,
        dtype: torch.dtype,
        buffers: BufferPool,
        *,
        masks: Sequence[str] = (),
    ) -> None:
        """``masks`` are those of the ``keys`` that become bool."""
        self._encoded, self._max_pixels = {key: examples.columns[key] for key in keys}, options.max_pixels
        self._decode = partial(decode_into, max_pixels=options.max_pixels, resample=options.resample, jpeg=options.jpeg)
        self._outputs: dict[str, Any] = {}
        self._masks: dict[str, Any] = {}
        self.columns: Batch = {}
        self.errors: dict[int, ImageError] = {}
        self.pixels = self.nbytes = 0
        if not keys:
            return
        # Raw pictures are shown as `pack` would store them. Those in TFRecords are taken as they are.
        shards = examples.spans.fields["shard"]
        is_raw = set(map(_CONTAINER, shards)) != {"tfrecord"}
        self._viewings = [_VIEWING if shard.is_raw else None for shard in shards] if is_raw else None
        originals = self._measure_all(len(examples.spans))
        if not (shape := examples.spans.fields["shape"][0] or options.size):
            originals = self._without_hollow_ones(originals)
        crops = place(originals, shape, examples.spans, random_crop=options.crop == "random", flip=options.flip)
        self._placements, self.pixels = crops.placements, crops.pixels * len(keys)
        common = shape or (originals[0] if len(set(originals)) == 1 else None)

        def set_aside(channels: int, allocate: _Allocate) -> Any:
            if common:
                return allocate((len(originals), channels, *common))
            return [allocate((channels, *size)) for size in originals]

        for key in keys:
            self._outputs[key] = column = set_aside(
                3, partial(buffers.empty, dtype=torch.uint8 if key in masks else dtype)
            )
            self.nbytes += column.nbytes if common else sum(image.nbytes for image in column)
            if key in masks:
                self._masks[key] = column = set_aside(1, partial(np.zeros, dtype=bool))
            self.columns[key] = as_tensor(column) if common else list(map(as_tensor, column))
        self.columns["original_size"] = torch.from_numpy(crops.original_sizes.copy())
        self.columns["crop_offset"] = torch.from_numpy(crops.offsets.copy())

    def decode(self, rows: range) -> None:
        sound = [row for row in rows if row not in self.errors] if self.errors else rows
        for key, encoded in self._encoded.items():
            columns: tuple[Any, ...] = encoded, self._placements, self._outputs[key]
            images, placements, outputs = [
                column[rows.start : rows.stop] if len(sound) == len(rows) else [column[row] for row in sound]
                for column in columns
            ]
            viewings = self._viewings and [self._viewings[row] for row in sound]
            errors = self._decode(images, placements, outputs, viewings=viewings)
            for row, error in zip(sound, errors, strict=True) if any(errors) else ():
                if error is not None:
                    self.errors.setdefault(row, error if key == "image" else ImageError(f"in {key!r}, {error}"))
        for key, masks in self._masks.items():
            for row in sound:
                np.greater_equal(self._outputs[key][row].max(0), _MASK_WHITE, out=masks[row][0])

    def _measure_all(self, rows: int) -> tuple[Size, ...]:
        size, *others = set(map(common_png_size, self._encoded.values()))
        if size and not others and not self._viewings and 0 < size[0] * size[1] <= self._max_pixels:
            return (size,) * rows
        sizes, *further = (plain_jpeg_sizes(each, max_pixels=self._max_pixels) for each in self._encoded.values())
        if any(each != sizes for each in further):
            return tuple(map(self._measure, range(rows)))
        return tuple(size or self._measure(row) for row, size in enumerate(sizes))

    def _without_hollow_ones(self, sizes: tuple[Size, ...]) -> tuple[Size, ...]:
        """Each image's own size is set aside for it before it is decoded, so that must be believable."""
        for row, (height, width) in enumerate(sizes):
            try:
                if height * width > min(_ALWAYS_AFFORDABLE_PIXELS, self._max_pixels // 8):
                    check_worth_its_size(self._encoded["image"][row], (height, width), self._max_pixels)
            except ImageError as error:
                self.errors[row] = error.with_traceback(None)
        return tuple((1, 1) if row in self.errors else size for row, size in enumerate(sizes))

    def _measure(self, row: int) -> Size:
        try:
            size = self._size_of("image", row)
            for key in list(self._encoded)[1:]:
                other = self._size_of(key, row)
                if not have_one_shape(size, other):
                    raise ImageError(
                        f"{key!r} is {other[0]} x {other[1]} and the image is {size[0]} x {size[1]}, "
                        "so they cannot share a crop"
                    )
        except ImageError as error:
            self.errors[row] = error.with_traceback(None)
            return 1, 1
        return size

    def _size_of(self, key: str, row: int) -> Size:
        if self._viewings and (viewing := self._viewings[row]):
            return viewed_size(self._encoded[key][row], viewing, self._max_pixels)
        return image_size(self._encoded[key][row], max_pixels=self._max_pixels)
