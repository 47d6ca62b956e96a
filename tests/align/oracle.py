"""The lines search by brute force: a sum for every shift, with no FFT and nothing from torch_i1."""

import itertools
from fractions import Fraction

import numpy as np


def dilate(lines):
    padded, (height, width) = np.pad(lines, 1), lines.shape
    return np.any([padded[y : y + height, x : x + width] for y in range(3) for x in range(3)], axis=0)


def best_shift(guide, target, max_shift, *, wide=None, near_weight=0.8, motion_penalty=0.003, step=1, box=None):
    """(dy, dx, score, gap) as float32, for (H, W) arrays. `box` is the target's top, bottom, left, right."""
    guide, target = np.asarray(guide) != 0, np.asarray(target) != 0
    wide = dilate(guide) if wide is None else np.asarray(wide) != 0
    top, bottom, left, right = box or (0, guide.shape[0], 0, guide.shape[1])
    ys, xs = np.nonzero(target[top:bottom:step, left:right:step])
    reach = [min(max_shift, side - 1) // step * step for side in guide.shape]
    guide, wide = (np.pad(lines, [(far, far) for far in reach]) for lines in (guide, wide))
    ys, xs = top + ys * step + reach[0], left + xs * step + reach[1]
    weight = Fraction(str(near_weight))

    ranked = []
    for dy, dx in itertools.product(*(range(-far, far + 1, step) for far in reach)):
        on, near = (int(np.count_nonzero(lines[ys + dy, xs + dx])) for lines in (guide, wide))
        total = (on * (weight.denominator - weight.numerator) + near * weight.numerator) / weight.denominator
        score = np.float32(total) / np.float32(max(1, len(ys)))
        motion = abs(dy) + abs(dx)
        ranked.append((-(float(score) - motion_penalty * motion), motion, dy, dx, score))
    ranked.sort()
    loss, _, dy, dx, score = ranked[0]
    return np.array([dy, dx, score, ranked[1][0] - loss if len(ranked) > 1 else 0], dtype=np.float32)


def region_shift(guide, target, job, *, context=24, max_window=384, **options):
    def grown(by):
        (height, width), bottom, right = guide.shape, job.top + job.height, job.left + job.width
        return max(0, job.top - by), min(height, bottom + by), max(0, job.left - by), min(width, right + by)

    top, bottom, left, right = grown(context + job.margin)
    step = next(n for n in itertools.count(1) if max(bottom - top, right - left) <= n * max_window)
    return best_shift(guide, target, job.margin, step=step, box=grown(context), **options)


def drawing(rng, shape):
    """Empty, full, striped, or dots of some density: the first three are full of ties."""
    kind = rng.integers(8)
    if kind == 0:
        return np.full(shape, rng.integers(2), dtype=np.uint8)
    if kind == 1:
        return (np.indices(shape)[rng.integers(2)] % rng.integers(2, 6) == 0).astype(np.uint8)
    return (rng.random(shape) < rng.choice([0.01, 0.05, 0.3])) * rng.integers(1, 256, shape, dtype=np.uint8)


def rows_of(estimate):
    return np.column_stack([values.numpy() for values in estimate])
