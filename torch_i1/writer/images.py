"""From a record's pictures to the files that it stores."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from torch_i1.base import checks
from torch_i1.errors import ConfigError, ImageError
from torch_i1.image import image_size
from torch_i1.image.geometry import RESAMPLING, have_one_shape, scaled_size
from torch_i1.image.header import image_format
from torch_i1.image.pictures import Picture, file_of, fit, view_picture, without_loader_advice
from torch_i1.image.pillow import load_rgb
from torch_i1.image.png_encoding import encode_png
from torch_i1.image.viewing import Viewing, looks_as_stored

PAIR_FITS = ("close", "stretch", "crop")

Size = tuple[int, int]
"""(height, width)"""


class StoredImage(NamedTuple):
    file: bytes
    size: Size
    original_size: Size
    """Upright, and before the resize."""
    is_original: bool = False


@dataclass(frozen=True, kw_only=True)
class ImageEncoder:
    """``DatasetWriter`` describes the options. It has no state, so any number of threads may use one."""

    size: Size | None
    crop: bool
    resample: str
    pair_fit: str
    viewing: Viewing
    keep_bytes: bool
    max_pixels: int

    def __post_init__(self) -> None:
        checks.flag("crop", self.crop)
        checks.choice("resample", self.resample, RESAMPLING)
        checks.choice("pair_fit", self.pair_fit, PAIR_FITS)
        checks.integer("max_pixels", self.max_pixels, least=1)
        if checks.flag("keep_bytes", self.keep_bytes) and self.size is not None:
            raise ConfigError("keep_bytes stores pictures as they are, so it needs size=None (--size none).")

    def encode(self, pictures: Mapping[str, Picture]) -> dict[str, StoredImage]:
        """The first picture is the main one, whose geometry the others share."""
        stored: dict[str, StoredImage] = {}
        main = None
        for feature, picture in pictures.items():
            with _naming(feature, picture):
                stored[feature] = self._encode(picture, main)
            main = main or stored[feature].original_size
        return stored

    def _encode(self, picture: Picture, main: Size | None) -> StoredImage:
        if self.keep_bytes and (data := file_of(picture)) is not None:
            if kept := self._keep(data, main):
                return kept
            picture = data
        image = view_picture(picture, self.viewing, self.max_pixels)
        original = image.height, image.width
        scaled = self._scaled(original, main or original)
        window = self.size if self.size and self.crop else scaled
        image = fit(image, scaled, window, resample=self.resample, max_pixels=self.max_pixels)
        return StoredImage(encode_png(image), window, original)

    def _keep(self, data: bytes, main: Size | None) -> StoredImage | None:
        """The loader takes a record's image as it is stored, so one that a viewer would change cannot be kept."""
        format = image_format(data)
        if format not in ("jpg", "webp", "png") or not looks_as_stored(data, self.viewing, self.max_pixels):
            return None
        size = image_size(data, max_pixels=self.max_pixels)
        if self._scaled(size, main or size) != size:
            return None
        if not _seems_whole(data, format):
            load_rgb(data, self.max_pixels)  # Raises if any pixels are missing.
        return StoredImage(data, size, size, is_original=True)

    def _scaled(self, original: Size, main: Size) -> Size:
        if self.pair_fit != "stretch" and not have_one_shape(main, original):
            raise ImageError(
                f"it is {original[1]} x {original[0]} pixels and the record's first image is {main[1]} x {main[0]}, "
                'so no crop fits both. If they show the same scene, pass pair_fit="stretch" (--pair-fit stretch).'
            )
        if self.size is None:
            return main if self.pair_fit == "stretch" else original
        return scaled_size(original if self.pair_fit == "crop" else main, self.size)


def _seems_whole(data: bytes, format: str) -> bool:
    """Whether it ends as its format does. The usual damage is a download that was cut off."""
    if format == "webp":
        return int.from_bytes(data[4:8], "little") + 8 == len(data)
    return data.endswith(b"\xff\xd9" if format == "jpg" else b"IEND\xaeB`\x82")


@contextmanager
def _naming(feature: str, picture: Picture) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        where = os.fspath(picture) if isinstance(picture, str | os.PathLike) else feature
        raise ImageError(f"{where}: {without_loader_advice(error)}.") from None
