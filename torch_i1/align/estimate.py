"""``estimate_shift``: the search over a batch."""

from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from torch_i1.align import defaults
from torch_i1.align.algorithm import Axis, Chunk, LineRule, Pairs, chunk_slices, fast_size
from torch_i1.align.backends import BackendName, choose_backend
from torch_i1.align.edges import edges_of
from torch_i1.align.inputs import check_common, check_images, check_method, check_same_device
from torch_i1.errors import ConfigError

Method = Literal["phase", "lines", "edges"]

# Anything smaller is little more than the peak's own neighbourhood.
PHASE_MIN_SIDE = 8


class ShiftEstimate(NamedTuple):
    """One row for each pair, as float32 on the images' device."""

    shift: Tensor  #: (B, 2), dy then dx
    score: Tensor  #: (B,), from 0 to 1: the height of the peak, or the overlap of the lines
    gap: Tensor  #: (B,), the lead over the next best shift; near 0, the shift means nothing


def estimate_shift(
    guide: Tensor,
    target: Tensor,
    *,
    method: Method = "phase",
    max_shift: int = defaults.MAX_SHIFT,
    wide: Tensor | None = None,
    near_weight: float = defaults.NEAR_WEIGHT,
    motion_penalty: float = defaults.MOTION_PENALTY,
    step: int = 1,
    backend: BackendName = "auto",
    work_bytes: int = defaults.WORK_BYTES,
) -> ShiftEstimate:
    """Find the shift that lays each target on its guide: ``target[p]`` shows ``guide[p + shift]``.

    The sign is scikit-image's. No value is read back from the device, so bad pixels cannot raise: a pair that holds a
    NaN or an infinity gets shift 0, score NaN and gap 0. A flat image, or a target without lines, scores 0.

    The phase search correlates the luma, R + 2G + B, of images of at least 8 x 8 pixels. Its score is the peak's
    height, and its gap the lead over all beyond the 5 x 5 pixels around it. That includes shifts beyond ``max_shift``,
    so a pair that lies further apart has a gap near 0.

    The lines search blends the guide as ``guide * (1 - near_weight) + wide * near_weight``. Its score is the overlap of
    that with the shifted target, over the target's count of line pixels. The best shift has the highest score less its
    ``motion_penalty``, and ties go to the smaller motion, then dy, then dx. The sums are exact, so the back ends agree
    in every bit. On MPS, which has no float64, it goes through the CPU.

    Args:
        guide: Like ``target``, or one image for the whole batch: a batch of one, or (H, W).
        target: (B, C, H, W) with 1 or 3 channels, or (B, H, W); uint8, bool or float.
        method: ``"phase"`` for photographs, to a fraction of a pixel. ``"lines"`` for line art and masks,
            in whole pixels. Non-zero in any channel is a line, so invert dark lines on white. ``"edges"`` is the phase
            search on edge maps, for images that share only their outlines, such as a drawing and its colouring.
        max_shift: The largest shift along each axis. It is cut to the image's side less one.
        wide: Lines only: what counts as near a line, shaped like ``guide``. By default, its 3 x 3 dilation.
        near_weight: Lines only: the weight of ``wide`` in the blended guide, to six decimals.
        motion_penalty: Lines only: what each pixel of ``|dy| + |dx|`` costs.
        step: Lines only: sample every n-th pixel. Shifts stay in full-size pixels.
        backend: ``"auto"`` is CuPy for CUDA tensors where it works, and torch otherwise.
        work_bytes: Batches are searched in chunks that need about this much memory, or one pair at a time.
    """
    check_method(method, max_shift, step)
    check_common(near_weight, motion_penalty, backend, work_bytes)
    pairs = pair_up(guide, target, wide, int(max_shift), int(step))
    if method != "lines":
        _check_phase(pairs, method)
    rule = LineRule.of(near_weight, motion_penalty) if method == "lines" else None
    engine = choose_backend(backend, target.device)

    height, width = (axis.tapered_length if rule is None else axis.length for axis in (pairs.y, pairs.x))
    size = (fast_size(height), fast_size(width))
    dtype = torch.float32 if rule is None else rule.precision(pairs)
    found = [
        engine.search(Chunk([_searched(pairs.cut(part), method)], size, dtype), rule)
        for part in chunk_slices(len(target), size, dtype, engine.chunk_bytes(rule, int(work_bytes)))
    ]
    rows = torch.cat(found) if found else target.new_empty((0, 4), dtype=torch.float32)
    _void_non_finite(rows, pairs)
    return ShiftEstimate(rows[:, :2].contiguous(), rows[:, 2].contiguous(), rows[:, 3].contiguous())


def pair_up(guide: Tensor, target: Tensor, wide: Tensor | None = None, max_shift: int = 0, step: int = 1) -> Pairs:
    """Check that the images make pairs."""
    targets, guides = check_images("target", target), _check_guide("guide", guide)
    # Equal ranks, because (3, H, W) could be one colour image or three grey ones.
    if guide.ndim not in (2, target.ndim) or len(guides) not in (1, len(targets)):
        raise ConfigError(
            f"guide {tuple(guide.shape)} does not pair with target {tuple(target.shape)}. Give it the same "
            "dimensions, with one image for each target or one for all (guide[None])."
        )
    height, width = targets.shape[2:]
    if guides.shape[2:] != (height, width):
        raise ConfigError(
            f"guide is {guides.shape[2]} x {guides.shape[3]} pixels and target is {height} x {width}. "
            "Crop or pad them to one size."
        )
    check_same_device(guide=guide, target=target)
    wides = None
    if wide is not None:
        wides = _check_guide("wide", wide)
        if wide.shape != guide.shape:
            raise ConfigError(f"wide must have guide's shape, {tuple(guide.shape)}, not {tuple(wide.shape)}.")
        check_same_device(guide=guide, wide=wide)
    y, x = (Axis.over(0, extent, extent, max_shift, step) for extent in (height, width))
    return Pairs(guides, targets, wides, y, x, step)


def _check_guide(name: str, guide: object) -> Tensor:
    return check_images(name, guide[None] if isinstance(guide, Tensor) and guide.ndim == 2 else guide)


def _searched(pairs: Pairs, method: Method) -> Pairs:
    return replace(pairs, guide=edges_of(pairs.guide), target=edges_of(pairs.target)) if method == "edges" else pairs


def _check_phase(pairs: Pairs, method: Method) -> None:
    if pairs.wide is not None:
        raise ConfigError('wide needs method="lines".')
    if min(pairs.y.count, pairs.x.count) < PHASE_MIN_SIDE:
        raise ConfigError(
            f'method="{method}" needs images of at least {PHASE_MIN_SIDE} x {PHASE_MIN_SIDE} pixels, not '
            f"{pairs.y.count} x {pairs.x.count}. Channels go before the height and the width."
        )


def _void_non_finite(rows: Tensor, pairs: Pairs) -> None:
    """Raising would mean waiting for the device, so such pairs get a result that cannot pass for a match."""
    for images in (pairs.guide, pairs.target, pairs.wide):
        if images is not None and images.is_floating_point() and len(rows):
            broken = ~images.sum((1, 2, 3), dtype=torch.promote_types(images.dtype, torch.float32)).isfinite()
            rows.masked_fill_(broken[:, None], 0)[:, 2].masked_fill_(broken, torch.nan)
