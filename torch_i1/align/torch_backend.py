"""The searches in plain torch, for any device. Nothing here reads a value back to the host."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_i1.align import torch_refine
from torch_i1.align.algorithm import (
    GREEN_WEIGHT,
    LOG_FLOOR,
    PEAK_RADIUS,
    Chunk,
    LineRule,
    Pairs,
    phase_filters,
    send,
)
from torch_i1.align.cells import Fit
from torch_i1.align.pyramid import Level

# For each CPU thread: chunks that reuse the allocator's pages, and runs of planes that stay in cache.
_CPU_CHUNK_BYTES = 32 << 20
_CPU_CACHE_BYTES = 768 << 10
# _whiten_bounded squares the product of two spectra. Those of 8-bit images are scaled to at most 2**31, so that this
# fourth power just fits float32, which leaves the most room for weak frequencies before they underflow.
_LAPLACIAN_BOUND, _SPECTRUM_BOUND = 4 * (2 + GREEN_WEIGHT) * 255, 2.0**31
_TINY = torch.finfo(torch.float32).tiny


class TorchBackend:
    """Runs on any device, and is the reference that the CuPy kernels are tested against."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def chunk_bytes(self, rule: LineRule | None, work_bytes: int) -> int:
        if self._device.type != "cpu":
            return work_bytes
        # Of a phase chunk only the tables are held whole, so more pairs fit the same pages.
        return min(work_bytes, _CPU_CHUNK_BYTES * (1 if rule else 4) * torch.get_num_threads())

    def search(self, chunk: Chunk, rule: LineRule | None) -> Tensor:
        if rule is None:
            return _search_phase(chunk)
        if self._device.type == "mps":  # It has no float64.
            return _search_lines(replace(chunk, parts=_on_cpu(chunk.parts)), rule).to(self._device)
        return _search_lines(chunk, rule)

    def refine(self, level: Level, fit: Fit, steps: int) -> Fit:
        return torch_refine.refine(level, fit, steps)


def _on_cpu(parts: Sequence[Pairs]) -> list[Pairs]:
    return [
        replace(p, guide=p.guide.cpu(), target=p.target.cpu(), wide=None if p.wide is None else p.wide.cpu())
        for p in parts
    ]


def _offsets(reach: int, device: torch.device) -> Tensor:
    return torch.arange(-reach, reach + 1, device=device)


def _searched(tables: Tensor, dy: Tensor, dx: Tensor) -> Tensor:
    """The tables' entries for these shifts. Negative shifts lie at a table's far end."""
    return tables.index_select(1, dy % tables.shape[1]).index_select(2, dx % tables.shape[2])


def _search_phase(chunk: Chunk) -> Tensor:
    (pairs,) = chunk.parts
    shape, size, device = (pairs.y.count, pairs.x.count), chunk.size, pairs.target.device
    taper_y, taper_x, low_y, low_x = torch.split(send(phase_filters(shape, size), device), [*shape, *size])
    taper = torch.outer(taper_y[1:-1], taper_x[1:-1])
    low_pass = torch.outer(low_y, low_x[: size[1] // 2 + 1]).to(torch.complex64)
    tables = taper.new_empty((chunk.targets, *size))
    whiten = _whiten
    if not (pairs.guide.is_floating_point() or pairs.target.is_floating_point()):
        whiten = _whiten_bounded
        taper.mul_(_SPECTRUM_BOUND / (_LAPLACIAN_BOUND * taper.numel()))

    run = chunk.targets
    if device.type == "cpu":
        run = min(run, max(1, _CPU_CACHE_BYTES * torch.get_num_threads() // tables[0].nbytes))
    planes = taper.new_zeros((run, *size))
    shared = _phase_spectra(pairs.guide, taper, planes) if chunk.guides == 1 else None
    for start in range(0, chunk.targets, run):
        part = slice(start, start + run)
        cross = _phase_spectra(pairs.target[part], taper, planes).conj_physical_()
        cross.mul_(_phase_spectra(pairs.guide[part], taper, planes) if shared is None else shared)
        torch.abs(torch.fft.irfft2(whiten(cross, low_pass), s=size, norm="forward"), out=tables[part])
    return _pick_phase(tables, _offsets(pairs.y.reach, device), _offsets(pairs.x.reach, device))


def _whiten(cross: Tensor, low_pass: Tensor) -> Tensor:
    return cross.sgn_().mul_(low_pass)


def _whiten_bounded(cross: Tensor, low_pass: Tensor) -> Tensor:
    """The same at half the cost, where the squared magnitudes are known to fit float32."""
    gains = cross.conj_physical().mul_(cross)
    torch.view_as_real(gains).clamp_(min=_TINY).rsqrt_().mul_(torch.view_as_real(low_pass))
    return cross.mul_(gains)


def _phase_spectra(images: Tensor, taper: Tensor, planes: Tensor) -> Tensor:
    """Packs into ``planes``, whose padding is zero and stays so."""
    count, channels, height, width = images.shape
    # The Laplacian of 8-bit pixels is exact in 16 bits, which halves the memory traffic.
    values = images.to(torch.float32 if images.is_floating_point() else torch.int16)
    luma = values[:, 0]
    if channels == 3:
        luma = torch.add(luma, values[:, 1], alpha=GREEN_WEIGHT).add_(values[:, 2])
    # Over whole rows, which are one run of memory. The two rim columns come out wrong, and are left out.
    flat = luma.flatten(1)
    around = (flat[:, : -2 * width] + flat[:, 2 * width :]).add_(
        flat[:, width - 1 : -width - 1] + flat[:, width + 1 : 1 - width]
    )
    laplacian = around.sub_(flat[:, width:-width], alpha=4).view(count, height - 2, width)[:, :, 1:-1]
    planes[:count, 1 : height - 1, 1 : width - 1].copy_(laplacian).mul_(taper)
    spectra: Tensor = torch.fft.rfft2(planes[:count])
    return spectra


def _pick_phase(tables: Tensor, dy: Tensor, dx: Tensor) -> Tensor:
    count, height, width = tables.shape
    peak, index = _searched(tables, dy, dx).flatten(1).max(1)
    y, x = dy[index // len(dx)], dx[index % len(dx)]

    near = _offsets(PEAK_RADIUS, tables.device)
    cells = ((y[:, None] + near) % height * width)[:, :, None] + ((x[:, None] + near) % width)[:, None, :]
    flat, cells = tables.flatten(1), cells.flatten(1)
    around = flat.gather(1, cells)
    rival = flat.scatter_(1, cells, 0.0).amax(1)
    # A higher neighbour means that the true peak lies beyond max_shift.
    gap = (peak - rival).clamp_(min=0).masked_fill_(around.amax(1) > peak, 0)

    logs = around.clamp(min=LOG_FLOOR).log_().view(count, len(near), len(near))
    three = slice(PEAK_RADIUS - 1, PEAK_RADIUS + 2)
    shift = y + _vertex(logs[:, three, PEAK_RADIUS]), x + _vertex(logs[:, PEAK_RADIUS, three])
    return torch.stack([*shift, peak, gap], 1).masked_fill_(~(peak > 0)[:, None], 0)


def _vertex(samples: Tensor) -> Tensor:
    """Where the parabola through three samples peaks, from the middle one."""
    left, middle, right = samples.unbind(1)
    bend = (middle - left) + (middle - right)
    return (0.5 * (right - left) / bend).clamp_(-0.5, 0.5).masked_fill_(bend <= 0, 0)


def _search_lines(chunk: Chunk, rule: LineRule) -> Tensor:
    device = chunk.parts[0].target.device
    targets = torch.zeros((chunk.targets, *chunk.size), dtype=chunk.dtype, device=device)
    guides = targets.new_zeros((chunk.guides, *chunk.size))
    target_planes = torch.split(targets, [len(part.target) for part in chunk.parts])
    guide_planes = torch.split(guides, [len(part.guide) for part in chunk.parts])
    for pairs, target, guide in zip(chunk.parts, target_planes, guide_planes, strict=True):
        _pack_lines(pairs, rule, target, guide)
    cross = torch.fft.rfft2(targets).conj_physical_().mul_(torch.fft.rfft2(guides))
    tables = torch.fft.irfft2(cross, s=chunk.size)
    return _pick_lines(tables, targets.sum((1, 2)), chunk.parts, rule)


def _lines(images: Tensor) -> Tensor:
    """As uint8, which the CPU turns into floats much faster than bool."""
    return (images[:, 0].bool() if images.shape[1] == 1 else images.bool().any(1)).view(torch.uint8)


def _pack_lines(pairs: Pairs, rule: LineRule, target: Tensor, guide: Tensor) -> None:
    y, x, step = pairs.y, pairs.x, pairs.step

    def samples(images: Tensor, rows: slice, columns: slice) -> Tensor:
        return _lines(images[..., y.origin :: step, x.origin :: step][..., rows, columns])

    target[:, y.target, x.target] = samples(pairs.target, y.target, x.target)
    wide = _dilated_samples(pairs) if pairs.wide is None else samples(pairs.wide, y.guide, x.guide)
    own = samples(pairs.guide, y.guide, x.guide)
    guide[:, y.guide, x.guide].add_(own, alpha=rule.own).add_(wide, alpha=rule.near)


def _dilated_samples(pairs: Pairs) -> Tensor:
    """The guide's window, dilated at full size with its real surroundings and only then sampled."""
    height, width = pairs.guide.shape[2:]
    step = pairs.step
    top, left = pairs.y.origin - 1, pairs.x.origin - 1
    bottom, right = top + (pairs.y.guide.stop - 1) * step + 3, left + (pairs.x.guide.stop - 1) * step + 3
    lines = _lines(pairs.guide[..., max(top, 0) : bottom, max(left, 0) : right])
    lines = pad(lines, (max(-left, 0), max(right - width, 0), max(-top, 0), max(bottom - height, 0)))
    lines = lines[:, :-2:step] | lines[:, 1:-1:step] | lines[:, 2::step]
    return lines[..., :-2:step] | lines[..., 1:-1:step] | lines[..., 2::step]


def _pick_lines(tables: Tensor, counts: Tensor, parts: Sequence[Pairs], rule: LineRule) -> Tensor:
    device = tables.device
    # One row for the whole chunk, or one for each of its pairs.
    geometry = np.array([(part.y.reach, part.x.reach, part.step) for part in parts], dtype=np.int64)
    reach_y, reach_x, step = send(geometry, device).T[:, :, None, None]
    dy, dx = (_offsets(int(reach), device) for reach in geometry[:, :2].max(0))
    far_y, far_x = dy.abs()[:, None], dx.abs()
    motion = ((far_y + far_x) * step).flatten(1)
    beyond = ((far_y > reach_y) | (far_x > reach_x)).flatten(1)
    penalty = (motion.double() * rule.motion_penalty).masked_fill_(beyond, torch.inf)

    # Adding zero turns -0.0 into 0.0.
    overlap = _searched(tables, dy, dx).flatten(1).round_().add_(0.0).double().div_(rule.scale).float()
    scores = overlap.div_(counts.float().clamp(min=1)[:, None])
    values = scores.double().sub_(penalty)
    best = values.amax(1, keepdim=True)
    index = torch.where(values == best, motion, torch.iinfo(torch.int64).max).argmin(1, keepdim=True)
    second = values.scatter_(1, index, -torch.inf).amax(1, keepdim=True)
    gap = (best - second).nan_to_num_(posinf=0).float()
    shift = torch.cat([dy[index // len(dx)], dx[index % len(dx)]], 1) * step[:, 0]
    return torch.cat([shift.float(), scores.gather(1, index), gap], 1)
