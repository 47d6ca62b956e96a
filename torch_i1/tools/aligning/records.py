"""An input record's pictures, and what is written in their place. Everything else in it passes through."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from torch_i1.image.header import image_format
from torch_i1.image.pictures import Picture
from torch_i1.image.png_encoding import encode_png
from torch_i1.image.viewing import Viewing
from torch_i1.tools.aligning.findings import COLUMNS
from torch_i1.tools.packing.items import Item
from torch_i1.writer.encoding import Encoder
from torch_i1.writer.images import ImageEncoder, StoredImage

MASK = "valid"
MATRIX = "align_matrix"

_PREFIX = "original/"
# The catalog ignores case. What an earlier run has renamed is renamed again, so that no two names ever meet.
_OURS = re.compile(f"({_PREFIX})*({'|'.join((MASK, MATRIX, *COLUMNS))})(/shape|/tensor)?", re.IGNORECASE)


def lossless_encoder(viewing: Viewing, max_pixels: int) -> Encoder:
    """Keeps each picture's size, and its very bytes where it can."""
    images = _EachByItself(
        size=None,
        crop=False,
        resample="lanczos",
        pair_fit="close",
        viewing=viewing,
        keep_bytes=True,
        max_pixels=max_pixels,
    )
    return Encoder(images=images, stores_original_size=True)


class _EachByItself(ImageEncoder):
    """Stores pictures of any shapes together. A reference picture of another shape must not cost its pair."""

    def encode(self, pictures: Mapping[str, Picture]) -> dict[str, StoredImage]:
        encode = super().encode
        return {name: encode({name: picture})[name] for name, picture in pictures.items()}


def pictures_of(item: Item) -> dict[str, Path | bytes]:
    """With those among its other features, which are written as they are unless they change."""
    values = {name: each[0] if isinstance(each, list) and len(each) == 1 else each for name, each in item.keep.items()}
    others = {name: each for name, each in values.items() if isinstance(each, bytes) and image_format(each)}
    return {**item.pictures, **others}


def rewritten(
    item: Item, changed: Mapping[str, Image.Image], mask: Image.Image | None, columns: Mapping[str, Any]
) -> Item:
    """The item with other pixels for some of ``pictures_of``, and with the mask and the columns added."""
    pictures, keep = dict(item.pictures), dict(item.keep)
    for name, picture in changed.items():
        (pictures if name in pictures else keep)[name] = encode_png(picture)
        if f"{name}/shape" in keep:
            keep[f"{name}/shape"] = [picture.height, picture.width, 3]
    pictures, keep = _out_of_our_way(pictures), _out_of_our_way(keep)
    if mask:
        pictures[MASK] = encode_png(mask)
    return replace(item, pictures=pictures, keep={**keep, **columns})


class Warner:
    """Says once of each feature what is not obvious: that it has a new name, or may no longer fit the pictures."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def look_at(self, item: Item) -> None:
        for name, value in {**item.pictures, **item.keep}.items():
            if name in self._seen:
                continue
            self._seen.add(name)
            if _OURS.fullmatch(name):
                warnings.warn(f"The input's own {name!r} is stored as {_PREFIX + name!r}.", stacklevel=1)
            elif name in item.keep and (isinstance(value, Path) or getattr(value, "ndim", 0) >= 2):
                warnings.warn(f"The tensor {name!r} is kept as it is, and does not move with a picture.", stacklevel=1)


def _out_of_our_way(features: Mapping[str, Any]) -> dict[str, Any]:
    return {_PREFIX + name if _OURS.fullmatch(name) else name: value for name, value in features.items()}
