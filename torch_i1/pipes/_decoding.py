"""One chunk on its way from encoded images to a batch."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import torch

from torch_i1.errors import ImageError
from torch_i1.image import decode_into, image_size
from torch_i1.image.decode import common_png_size
from torch_i1.image.geometry import have_one_shape
from torch_i1.pipes._bad_records import Outcome, locate
from torch_i1.pipes._base import call
from torch_i1.pipes._batches import check_sample, sample_at, stack
from torch_i1.pipes._buffers import BufferPool, as_tensor
from torch_i1.pipes._crops import Size, place
from torch_i1.pipes._spans import Columns, origins_of, unpack

Transform = Callable[[Columns, torch.Generator], Columns]
# A task costs about 0.2 ms with the GIL, so it should be worth some tens of milliseconds: 64 images of 256 px.
_PIXELS_PER_TASK = 2**22


@dataclass(frozen=True)
class Settings:
    image_keys: tuple[str, ...]
    size: Size | None
    random_crop: bool
    flip: bool
    dtype: torch.dtype
    max_pixels: int
    transform: Transform | None


class Decoding:
    """A chunk with its batch laid out. Once it is started, each task fills its own rows of ``batch``."""

    def __init__(self, chunk: Columns, settings: Settings, pool: BufferPool) -> None:
        self._chunk, self._settings = chunk, settings
        self._origins = origins_of(chunk)
        self._errors: dict[int, ImageError] = {}
        self._transformed: dict[int, Columns] = {}
        self._outputs: dict[str, Any] = {}
        self.batch = {
            name: None if name in settings.image_keys else stack(values if type(values) is list else unpack(values))
            for name, values in chunk.items()
            if name != "origin"
        }
        self._pixels = self._lay_out(pool) if settings.image_keys else 0
        if settings.transform:
            self._seeds = self._origins.roll("transform").tolist()

    def start(self, executor: Executor, *, least_tasks: int, most_tasks: int) -> int:
        """Returns the number of tasks."""
        rows = len(self._origins)
        cost_is_known = self._pixels and not self._settings.transform
        worthwhile = self._pixels // _PIXELS_PER_TASK if cost_is_known else most_tasks
        per_task = -(-rows // min(max(worthwhile, least_tasks), most_tasks))
        self._tasks = [
            executor.submit(self._work, range(first, min(rows, first + per_task))) for first in range(0, rows, per_task)
        ]
        return len(self._tasks)

    def wait(self) -> bool:
        """Whether ``batch`` is the result. Otherwise it must be put together from ``outcomes``."""
        self._tasks[-1].exception()  # The last to start: waiting for it first saves wake-ups.
        # Popped, as a failed task's traceback refers back to this object.
        while self._tasks:
            self._tasks.pop(0).result()
        return not self._errors and not self._settings.transform

    def outcomes(self) -> Iterator[Outcome[Columns]]:
        for row, origin in enumerate(self._origins):
            if row in self._errors:
                yield origin, locate(self._errors[row], origin, "Remove or replace the record")
            else:
                yield (
                    origin,
                    self._transformed[row] if self._settings.transform else sample_at(self.batch, row),
                )

    def _lay_out(self, pool: BufferPool) -> int:
        """Returns the pixels that there are to make."""
        settings = self._settings
        originals = self._measure_all()
        crops = place(originals, settings.size, self._origins, random_crop=settings.random_crop, flip=settings.flip)
        self._placements = crops.placements
        dtype = torch.uint8 if settings.transform else settings.dtype
        for key in settings.image_keys:
            if settings.size or len(set(originals)) == 1:
                self._outputs[key] = pool.empty((len(originals), 3, *(settings.size or originals[0])), dtype)
                self.batch[key] = as_tensor(self._outputs[key])
            else:
                self._outputs[key] = [pool.empty((3, *size), dtype) for size in originals]
                self.batch[key] = list(map(as_tensor, self._outputs[key]))
        self.batch["original_size"] = torch.from_numpy(crops.original_sizes.copy())
        self.batch["crop_offset"] = torch.from_numpy(crops.offsets.copy())
        return crops.pixels * len(settings.image_keys)

    def _measure_all(self) -> tuple[Size, ...]:
        settings, rows = self._settings, len(self._origins)
        size, *others = {common_png_size(self._chunk[key]) for key in settings.image_keys}
        if size and not others and 0 < size[0] * size[1] <= settings.max_pixels:
            return (size,) * rows
        return tuple(map(self._measure, range(rows)))

    def _measure(self, row: int) -> Size:
        max_pixels = self._settings.max_pixels
        try:
            size = image_size(self._chunk["image"][row], max_pixels=max_pixels)
            for key in self._settings.image_keys[1:]:
                other = image_size(self._chunk[key][row], max_pixels=max_pixels)
                if not have_one_shape(size, other):
                    raise ImageError(
                        f"{key!r} is {other[0]} x {other[1]} and the image is {size[0]} x {size[1]}, "
                        "so they cannot share a crop"
                    )
        except ImageError as error:
            self._errors[row] = error.with_traceback(None)
            return 1, 1
        return size

    def _work(self, share: range) -> None:
        settings, whole = self._settings, slice(share.start, share.stop)
        rows = [row for row in share if row not in self._errors] if self._errors else share
        for key in settings.image_keys:
            columns: tuple[Any, ...] = self._chunk[key], self._placements, self._outputs[key]
            images, placements, outputs = [
                column[whole] if len(rows) == len(share) else [column[row] for row in rows] for column in columns
            ]
            errors = decode_into(images, placements, outputs, max_pixels=settings.max_pixels)
            for row, error in zip(rows, errors, strict=True) if any(errors) else ():
                if error is not None:
                    self._errors.setdefault(row, error if key == "image" else ImageError(f"in {key!r}, {error}"))
        if settings.transform:
            for row in rows:
                if row not in self._errors:
                    generator = torch.Generator().manual_seed(self._seeds[row])
                    result = call(settings.transform, sample_at(self.batch, row), generator)
                    self._transformed[row] = check_sample(result, "transform")
