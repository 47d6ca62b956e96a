"""The searches as CuPy raw kernels around cuFFT. Nothing here reads a value back to the host."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torch_i1.align.algorithm import Axis, Chunk, LineRule, Pairs, phase_filters, send
from torch_i1.align.cells import SUMS, Cells, Fit
from torch_i1.align.kernels import BLOCK, STRIP, TILE
from torch_i1.align.pyramid import Level
from torch_i1.align.workspace import Workspace
from torch_i1.errors import ConfigError

# How the kernels read a pixel: the values of `Kind` in common.cuh.
_KINDS = {
    torch.bool: 0,
    torch.uint8: 0,
    torch.float16: 1,
    torch.bfloat16: 2,
    torch.float32: 3,
    torch.float64: 4,
}
# The sizes, in their members, of `Images` in common.cuh and of `Strip` in phase.cu.
_IMAGES_WORDS, _STRIP_WORDS = 7, 3
# CuPy passes an array of one element by value.
_IMAGES_STRUCT = np.dtype([("words", np.int64, _IMAGES_WORDS)])
# `Cells` in refine.cu
_AXIS_STRUCT = np.dtype([("samples", np.int32, 3), ("pixels", np.float32, 3)])
_CELLS_STRUCT = np.dtype([("y", _AXIS_STRUCT), ("x", _AXIS_STRUCT), ("side", np.int32), ("per_half", np.float32)])
_FILTERS_KEPT = 64


class CupyBackend:
    """A few kernels around two FFTs for each chunk, queued on torch's current stream.

    The FFTs go through ``torch.fft``. Its plans have no memory or stream of their own to share: each call gets a work
    area from torch's allocator. Tensors are read where they lie, with any strides, and no buffer outlasts a call.

    The first search of each size and count compiles kernels or makes plans, and may wait for the device. Later ones
    neither wait nor copy to the host.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._workspace = Workspace(device)

    def check(self) -> None:
        """Run a tiny search, which raises if the driver, NVRTC or cuFFT is missing."""
        blank = torch.zeros((1, 1, 8, 8), dtype=torch.uint8, device=self._device)
        axis = Axis.over(0, 8, 8, 0, 1)
        self.search(Chunk([Pairs(blank, blank, None, axis, axis, 1)], (8, 8), torch.float32), None)

    def chunk_bytes(self, rule: LineRule | None, work_bytes: int) -> int:
        return work_bytes

    def search(self, chunk: Chunk, rule: LineRule | None) -> Tensor:
        with self._workspace.active() as stream:
            return self._search_phase(chunk, stream) if rule is None else self._search_lines(chunk, rule)

    def refine(self, level: Level, fit: Fit, steps: int) -> Fit:
        """Two kernels for each step."""
        guides, targets, matrix, carried = (each.contiguous() for each in (*level[:2], fit.matrix, fit.information))
        cells, count = Cells(level.scale), len(targets)
        (rows, columns), layout = cells.counts, _cells_struct(cells)
        tiles = _blocks(rows * cells.side, TILE) * _blocks(columns * cells.side, TILE)
        with self._workspace.active():
            launch, empty = self._workspace.launch, functools.partial(self._workspace.empty, dtype=torch.float32)
            sums, scratch = empty((count, SUMS, rows * columns)), (empty((count, rows * columns)), empty((count, 6)))
            result = Fit(empty((count, 2, 3)), empty((count, 6, 6)), empty((count,)))
            for step in range(steps):
                launch("sum_cells", torch.float32, (tiles, count), guides, len(guides), targets, matrix, layout, sums)
                launch("fit_cells", torch.float32, (count,), sums, layout, carried, step, matrix, *scratch, *result)
                matrix = result.matrix
        return result

    def _search_phase(self, chunk: Chunk, stream: int) -> Tensor:
        (pairs,), size, targets = chunk.parts, chunk.size, chunk.targets
        launch, empty = self._workspace.launch, self._workspace.empty
        shape, reach = (pairs.y.count, pairs.x.count), (pairs.y.reach, pairs.x.reach)
        tapers, low_pass = _filters(shape, size, self._device, stream)

        def pack(side: int, planes: Tensor) -> None:
            images = np.array(_describe((pairs.target, pairs.guide)[side]), np.int64).view(_IMAGES_STRUCT)
            grid = _blocks(size[0], TILE) * _blocks(size[1], TILE), len(planes)
            launch("pack_phase", chunk.dtype, grid, images, *shape, tapers, planes, *size)

        spectra = self._spectra(chunk, pack)
        launch("cross_phase", chunk.dtype, (_blocks(_bins(size)), targets), spectra, low_pass, *size, chunk.guides)
        tables = _tables(spectra[:targets], size)
        count = targets * _blocks(size[0], STRIP) * size[1]
        strips, rows = empty((count, _STRIP_WORDS), torch.int32), empty((targets, 4), torch.float32)
        launch("scan_phase", chunk.dtype, (_blocks(count),), tables, strips, targets, *size, *reach)
        launch("pick_phase", chunk.dtype, (targets,), tables, strips, rows, *size, *reach)
        return rows

    def _search_lines(self, chunk: Chunk, rule: LineRule) -> Tensor:
        size, targets, parts, bins = chunk.size, chunk.targets, len(chunk.parts), _bins(chunk.size)
        launch, empty = self._workspace.launch, self._workspace.empty
        table = send(_part_table(chunk, rule), self._device)

        def pack(side: int, planes: Tensor) -> None:
            launch(
                "pack_lines", chunk.dtype, (_blocks(size[0] * size[1]), len(planes)), table[side], parts, planes, *size
            )

        spectra = self._spectra(chunk, pack)
        counts, rows = empty((targets,), torch.float32), empty((targets, 4), torch.float32)
        launch("cross_lines", chunk.dtype, (_blocks(bins), targets), spectra, counts, bins, chunk.guides)
        tables, weights = _tables(spectra[:targets], size), (float(rule.scale), rule.motion_penalty)
        launch("pick_lines", chunk.dtype, (targets,), table, parts, tables, counts, rows, *size, *weights)
        return rows

    def _spectra(self, chunk: Chunk, pack: Callable[[int, Tensor], None]) -> Tensor:
        """The targets' and then the guides'. ``pack`` fills the planes of side 0, the targets, or of side 1."""
        planes = self._workspace.empty((chunk.targets + chunk.guides, *chunk.size), chunk.dtype)
        pack(0, planes[: chunk.targets])
        pack(1, planes[chunk.targets :])
        spectra: Tensor = torch.fft.rfft2(planes)
        return spectra.contiguous()


def _tables(products: Tensor, size: tuple[int, int]) -> Tensor:
    """Unscaled, which saves a pass over them."""
    tables: Tensor = torch.fft.irfft2(products, s=size, norm="forward")
    return tables.contiguous()


@functools.lru_cache(_FILTERS_KEPT)
def _filters(shape: tuple[int, int], size: tuple[int, int], device: torch.device, stream: int) -> tuple[Tensor, Tensor]:
    """The tapers and the low-passes. Each stream has its own, since no other waits for the copy."""
    filters = send(phase_filters(shape, size), device)
    return filters[: sum(shape)], filters[sum(shape) :]


def _cells_struct(cells: Cells) -> NDArray[np.void]:
    scale = cells.scale
    y, x = (
        (
            (scale.size[axis], cells.samples(axis).start, cells.counts[axis]),
            (scale.spacing[axis], cells.middle(axis), cells.reach(axis)),
        )
        for axis in (0, 1)
    )
    return np.array([(y, x, cells.side, 2 / max(scale.shape))], _CELLS_STRUCT)


def _blocks(count: int, each: int = BLOCK) -> int:
    return -(-count // each)


def _bins(size: tuple[int, int]) -> int:
    return size[0] * (size[1] // 2 + 1)


def _part_table(chunk: Chunk, rule: LineRule) -> NDArray[np.int64]:
    """A `Part` of lines.cu for each part's targets, and then for each one's guides."""
    targets = [_part(p, p.target, None, p.y.target, p.x.target, (1, 0)) for p in chunk.parts]
    guides = [_part(p, p.guide, p.wide, p.y.guide, p.x.guide, (rule.own, rule.near)) for p in chunk.parts]
    return np.array([targets, guides], np.int64)


def _part(
    pairs: Pairs, images: Tensor, wide: Tensor | None, rows: slice, columns: slice, blend: tuple[int, int]
) -> list[int]:
    y = (images.shape[2], pairs.y.origin, rows.start, rows.stop, pairs.y.reach)
    x = (images.shape[3], pairs.x.origin, columns.start, columns.stop, pairs.x.reach)
    return [*_describe(images), *([0] * _IMAGES_WORDS if wide is None else _describe(wide)), *y, *x, pairs.step, *blend]


def _describe(images: Tensor) -> list[int]:
    """An `Images` of common.cuh. Raw kernels see only a pointer, so the strides go with it."""
    if not (address := images.data_ptr()):  # Reading there would end the process's use of the GPU.
        raise ConfigError(
            f'A {type(images).__name__} has no memory of its own. Pass a plain tensor, or backend="torch".'
        )
    width = images.element_size()
    return [address, _KINDS[images.dtype], images.shape[1], *(stride * width for stride in images.stride())]
