"""From a few input records to the records that are written, and to what was found for them."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from torch_i1.align import Align, align_batch, apply_transform
from torch_i1.align.transform import MIN_SIDE
from torch_i1.base.text import utf8
from torch_i1.errors import ConfigError, ImageError
from torch_i1.image.geometry import have_one_shape
from torch_i1.image.pictures import view_picture, without_loader_advice
from torch_i1.image.pillow import load_rgb
from torch_i1.image.viewing import Viewing
from torch_i1.tools.aligning.common_area import Box, common_area
from torch_i1.tools.aligning.findings import COLUMNS, Exhibit, Row, Worst
from torch_i1.tools.aligning.records import MATRIX, pictures_of, rewritten
from torch_i1.tools.aligning.report import draw_exhibit
from torch_i1.tools.packing.items import Item, Problem
from torch_i1.tools.packing.pieces import Partition

# Pairs wait to be searched together until their guides have this many pixels.
_PIXELS_AT_ONCE = 2**21
# A smaller move, in pixels, is within the search's own error. It is not worth a resampling and a lost rim.
_LEAST_MOVE = 0.1
_IDENTITY = np.eye(2, 3, dtype=np.float32)
_RECORDS_TO_LOOK_AT = 32


class Roles(NamedTuple):
    """Which of a record's pictures stays, which is laid on it, and which others move with that one."""

    guide: str
    target: str
    followers: tuple[str, ...]

    @classmethod
    def choose(cls, inputs: Sequence[Partition], guide: str, target: str | None, followers: Sequence[str]) -> "Roles":
        """Checks the names against the first records, so that a wrong one is one message."""
        entries = itertools.chain.from_iterable(partition.read() for partition in inputs)
        items = itertools.islice((each for each in entries if isinstance(each, Item)), _RECORDS_TO_LOOK_AT)
        present = list(dict.fromkeys(name for item in items for name in pictures_of(item)))
        others = [name for name in present if name != guide and name not in followers]
        if len(present) == 1:
            raise ConfigError(
                "The records have one picture each, and align needs pairs. To pair the pictures of two folders or "
                "columns, name both with --image-folder or --image-column."
            )
        if target is None and len(others) > 1 and Align.target not in others and guide in present:
            raise ConfigError(f"The records have the pictures {present}. Name the one that moves with --target.")
        roles = cls(guide, target or (others[0] if len(others) == 1 else Align.target), tuple(followers))
        names = [roles.guide, roles.target, *roles.followers]
        if present and (absent := [name for name in names if name not in present]):
            raise ConfigError(f"There is no picture {absent[0]!r}. The first records have {present}.")
        if len(set(names)) < len(names):
            raise ConfigError(f"--guide, --target and --with-target must name different pictures, not {names}.")
        return roles


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that the written records depend on."""

    roles: Roles
    align: Align
    """Its guide and target are the names of a batch's columns, and not of the records' pictures."""
    rejected: Literal["keep", "mask", "drop"]
    border: Literal["mask", "crop"]
    viewing: Viewing
    max_pixels: int


class Result(NamedTuple):
    entry: Item | Problem | None
    """What is handed on to be written or listed. None is a pair that is dropped."""
    row: Row | None = None
    exhibit: Exhibit | None = None


class _Pair(NamedTuple):
    item: Item
    pictures: dict[str, Image.Image]
    """Those that may change. The ones that move have been given the guide's size."""
    resized: list[str]


class _Found(NamedTuple):
    aligned: bool
    score: float
    matrix: NDArray[np.float32]
    moved: Image.Image
    valid: NDArray[np.bool_]


@dataclass(frozen=True)
class PairAligner:
    """Gives one result for each entry, in order. Any number of threads may use one."""

    settings: Settings
    device: torch.device
    worst: Worst

    def __call__(self, entries: Sequence[Item | Problem]) -> list[Result]:
        results: dict[int, Result] = {}
        waiting: dict[tuple[int, int], dict[int, _Pair]] = defaultdict(dict)
        for place, entry in enumerate(entries):
            if isinstance(pair := entry if isinstance(entry, Problem) else self._open(entry), Problem):
                results[place] = Result(pair)
            else:
                waiting[pair.pictures[self.settings.roles.guide].size][place] = pair
            pixels = sum(width * height * len(pairs) for (width, height), pairs in waiting.items())
            while waiting and (pixels >= _PIXELS_AT_ONCE or place == len(entries) - 1):
                _, pairs = waiting.popitem()
                results |= zip(pairs, self._align(list(pairs.values())), strict=True)
        return [results[place] for place in range(len(entries))]

    def _open(self, item: Item) -> _Pair | Problem:
        (guide, target, followers), stored = self.settings.roles, pictures_of(item)
        if absent := [name for name in (guide, target) if name not in stored]:
            return Problem(item.where, f"it has no picture {absent[0]!r}, so it is no pair")
        moving, pictures = [name for name in (target, *followers) if name in stored], {}
        for name in stored if self.settings.border == "crop" else (guide, *moving):
            try:
                pictures[name] = self._decode(stored[name], is_viewed=name in item.pictures)
            except ImageError as error:
                return Problem(item.where, f"{name}: {without_loader_advice(error)}")
        size = pictures[guide].size
        resized = [name for name in moving if pictures[name].size != size]
        return _Pair(
            item, pictures | {name: pictures[name].resize(size, Image.Resampling.LANCZOS) for name in resized}, resized
        )

    def _decode(self, picture: Path | bytes, *, is_viewed: bool) -> Image.Image:
        """The pixels that the loader would see if the picture were written unchanged."""
        if is_viewed or isinstance(picture, Path):
            return view_picture(picture, self.settings.viewing, self.settings.max_pixels)
        return load_rgb(picture, self.settings.max_pixels)

    def _align(self, pairs: Sequence[_Pair]) -> list[Result]:
        """For pairs of one size."""
        align, (guide, target, _) = self.settings.align, self.settings.roles
        guides, targets = (self._tensor([pair.pictures[name] for pair in pairs]) for name in (guide, target))
        if min(guides.shape[2:]) < MIN_SIDE:  # Too small for any verdict.
            return [self._finish(pair, None) for pair in pairs]
        batch = align_batch({str(align.guide): guides, align.target: targets}, align)
        aligned, scores, matrices, valid = (
            batch[name].cpu().numpy() for name in ("aligned", "align_score", "align_matrix", "valid")
        )
        found = map(_Found, aligned.tolist(), scores.tolist(), matrices, _pictures(batch[align.target]), valid[:, 0])
        return list(map(self._finish, pairs, found))

    def _finish(self, pair: _Pair, found: _Found | None) -> Result:
        settings, (guide, target, followers) = self.settings, self.settings.roles
        (width, height), pictures = pair.pictures[guide].size, pair.pictures
        changed = {name: pictures[name] for name in pair.resized}
        aligned, score = (found.aligned, found.score) if found else (False, 0.0)
        if found and aligned and _largest_move(found.matrix, height, width) >= _LEAST_MOVE:
            matrix, valid = found.matrix, found.valid
            changed[target] = found.moved
            changed |= {name: self._follow(pictures[name], matrix) for name in followers if name in pictures}
        else:
            matrix, valid = _IDENTITY, np.full((height, width), aligned or settings.rejected != "mask")

        box = common_area(valid) if settings.border == "crop" else Box(0, 0, height, width)
        name, move = utf8(pair.item.name).decode(), _largest_move(matrix, height, width)
        row = Row._make([name, pair.item.where, aligned, score, move, *matrix.ravel().tolist(), *box])
        exhibit = None
        if self.worst.would_take(row):
            after = changed.get(target, pictures[target]) if aligned else None
            exhibit = Exhibit(row, pair.item.captions, draw_exhibit(pictures[guide], pictures[target], after))
        if not aligned and settings.rejected == "drop":
            return Result(None, row, exhibit)
        if box != (0, 0, height, width):
            changed = _cropped(pictures | changed, box, height, width)
        mask = Image.fromarray(valid).convert("RGB") if settings.border == "mask" else None
        return Result(rewritten(pair.item, changed, mask, _columns(row, matrix)), row, exhibit)

    def _follow(self, picture: Image.Image, matrix: NDArray[np.float32]) -> Image.Image:
        moved, _ = apply_transform(self._tensor([picture]), torch.from_numpy(matrix)[None].to(self.device))
        return _pictures(moved)[0]

    def _tensor(self, pictures: Sequence[Image.Image]) -> torch.Tensor:
        pixels = np.stack([np.asarray(picture).transpose(2, 0, 1) for picture in pictures])
        return torch.from_numpy(np.ascontiguousarray(pixels)).to(self.device)


def _pictures(images: torch.Tensor) -> list[Image.Image]:
    return [Image.merge("RGB", list(map(Image.fromarray, planes))) for planes in images.cpu().numpy()]


def _largest_move(matrix: NDArray[np.float32], height: int, width: int) -> float:
    corners = np.array([(y, x, 1) for y in (0, height - 1) for x in (0, width - 1)])
    return float(np.float32(np.linalg.norm(corners @ (matrix - _IDENTITY).T, axis=1).max()))


def _cropped(pictures: Mapping[str, Image.Image], box: Box, height: int, width: int) -> dict[str, Image.Image]:
    """Each picture that has the guide's shape, at whatever size. The loader would give it the guide's crop too."""
    edges = np.array([box.left, box.top, box.left + box.width, box.top + box.height]) / (width, height, width, height)
    return {
        name: picture.crop(tuple(np.rint(edges * (picture.size * 2)).tolist()))
        for name, picture in pictures.items()
        if have_one_shape((height, width), (picture.height, picture.width))
    }


def _columns(row: Row, matrix: NDArray[np.float32]) -> dict[str, Any]:
    """Those that a loader's ``Align`` gives too are tensors, so that they load with the same shapes and dtypes."""
    tensors = {"aligned": np.array(row.aligned), "align_score": np.array(row.align_score, np.float32), MATRIX: matrix}
    return {name: getattr(row, name) for name in COLUMNS} | tensors
