"""The searches in plain torch, for any device. Nothing here reads a value back to the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ._algorithm import (
    LOG_FLOOR,
    LUMA,
    PEAK_RADIUS,
    POWER_FLOOR,
    Chunk,
    LineRule,
    Pairs,
    phase_filters,
    send,
)

# On the CPU, small chunks stay in the cache and reuse the allocator's pages.
_CPU_BYTES_PER_THREAD = 16 << 20


class TorchBackend:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def chunk_bytes(self, work_bytes: int) -> int:
        if self._device.type != "cpu":
            return work_bytes
        return min(work_bytes, _CPU_BYTES_PER_THREAD * torch.get_num_threads())

    def search(self, chunk: Chunk, rule: LineRule | None, work_bytes: int) -> Tensor:
        if rule is None:
            return _search_phase(chunk)
        if self._device.type == "mps":  # It has no float64.
            return _search_lines(replace(chunk, parts=_on_cpu(chunk.parts)), rule).to(self._device)
        return _search_lines(chunk, rule)

    def close(self) -> None:
        """Nothing is kept between searches."""


def _on_cpu(parts: Sequence[Pairs]) -> list[Pairs]:
    return [
        replace(p, guide=p.guide.cpu(), target=p.target.cpu(), wide=None if p.wide is None else p.wide.cpu())
        for p in parts
    ]


def _cross_spectrum(targets: Tensor, guides: Tensor) -> Tensor:
    cross: Tensor = torch.fft.rfft2(targets).conj_physical_().mul_(torch.fft.rfft2(guides))
    return cross


def _offsets(reach: int, device: torch.device) -> Tensor:
    return torch.arange(-reach, reach + 1, device=device)


def _searched(tables: Tensor, dy: Tensor, dx: Tensor) -> Tensor:
    return tables.index_select(1, dy % tables.shape[1]).index_select(2, dx % tables.shape[2])


def _search_phase(chunk: Chunk) -> Tensor:
    (pairs,) = chunk.parts
    shape, device = (pairs.y.count, pairs.x.count), pairs.target.device
    taper_y, taper_x, low_y, low_x = torch.split(
        send(phase_filters(shape, chunk.size), device), [*shape, *chunk.size]
    )
    taper = torch.outer(taper_y[1:-1], taper_x[1:-1])
    cross = _cross_spectrum(*(_pack_phase(side, taper, chunk.size) for side in (pairs.target, pairs.guide)))
    parts = torch.view_as_real(cross)
    squares = parts.square()
    gain = torch.add(squares[..., 0], squares[..., 1]).add_(POWER_FLOOR).rsqrt_()
    cross.mul_(gain.mul_(torch.outer(low_y, low_x[: cross.shape[2]])))
    tables = torch.fft.irfft2(cross, s=chunk.size, norm="forward").abs_()
    return _pick_phase(tables, _offsets(pairs.y.reach, device), _offsets(pairs.x.reach, device))


def _pack_phase(images: Tensor, taper: Tensor, size: tuple[int, int]) -> Tensor:
    count, channels, height, width = images.shape
    luma = images[:, 0].to(torch.float32, copy=True)
    if channels == 3:
        luma.mul_(LUMA[0]).add_(images[:, 1].float(), alpha=LUMA[1]).add_(images[:, 2].float(), alpha=LUMA[2])
    around = (luma[:, :-2, 1:-1] + luma[:, 2:, 1:-1]).add_(luma[:, 1:-1, :-2] + luma[:, 1:-1, 2:])
    planes = luma.new_zeros((count, *size))
    torch.mul(around.sub_(luma[:, 1:-1, 1:-1], alpha=4), taper, out=planes[:, 1 : height - 1, 1 : width - 1])
    return planes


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
    tables = torch.fft.irfft2(_cross_spectrum(targets, guides), s=chunk.size)
    return _pick_lines(tables, targets.sum((1, 2)), chunk.parts, rule)


def _lines(images: Tensor) -> Tensor:
    return images[:, 0].bool() if images.shape[1] == 1 else images.bool().any(1)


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
