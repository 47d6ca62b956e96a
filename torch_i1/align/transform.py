"""``estimate_transform``: the search for zoom, stretch, rotation and shift over a batch."""

import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from torch_i1.align import defaults
from torch_i1.align.algorithm import Pairs, chunk_slices, send
from torch_i1.align.backends import Backend, BackendName, choose_backend
from torch_i1.align.cells import Fit, to_places
from torch_i1.align.coarse import TRIALS, first_guess
from torch_i1.align.edges import edges_of
from torch_i1.align.estimate import Method, pair_up
from torch_i1.align.inputs import check_backend
from torch_i1.align.matrices import centre_shift, identity, product, solved, translation
from torch_i1.align.pyramid import Level, Scale, levels_of, scales_of
from torch_i1.align.verdict import in_register
from torch_i1.base import checks
from torch_i1.errors import ConfigError

Model = Literal["affine", "similarity"]

# Anything smaller has too few cells to tell a match from chance.
MIN_SIDE = 32
# Steps on the coarsest levels, from a first guess and from a shift that is to be judged. Finer levels get one each.
_SEARCH_STEPS, _JUDGING_STEPS = (4, 2), (2,)
# For each CPU thread: chunks that reuse the allocator's pages.
_CPU_CHUNK_BYTES = 32 << 20


class TransformEstimate(NamedTuple):
    """One row for each pair, on the images' device."""

    matrix: Tensor  #: (B, 2, 3) float32, from the target's (y, x, 1) to the guide's (y, x); the identity if rejected
    score: Tensor  #: (B,) float32, from 0 to 1: how much of the two images' detail matches under the best fit
    accepted: Tensor  #: (B,) bool: the matrix puts the pair in register, to about a pixel in every corner


def estimate_transform(
    guide: Tensor,
    target: Tensor,
    *,
    model: Model = "affine",
    method: Literal["phase", "edges"] = "phase",
    max_shift: int = defaults.MAX_SHIFT,
    backend: BackendName = "auto",
    work_bytes: int = defaults.WORK_BYTES,
) -> TransformEstimate:
    """Find the matrix that lays each target on its guide: ``target[y, x]`` shows ``guide[matrix @ (y, x, 1)]``.

    Pixel centres lie at whole numbers. The number of steps is fixed, and no value is read back from the device.

    Args:
        guide: Like ``target``, or one image for the whole batch: a batch of one, or (H, W).
        target: (B, C, H, W) with 1 or 3 channels, or (B, H, W); uint8, bool or float; at least 32 x 32.
        model: ``"affine"``, or ``"similarity"``, which zooms, turns and shifts but does not stretch.
        method: ``"phase"`` compares the luma. ``"edges"`` compares edge maps, as a drawing and its colouring need.
        max_shift: How far the image's centre may move along each axis.
        backend: ``"auto"`` is CuPy for CUDA tensors where it works, and torch otherwise.
        work_bytes: Batches are searched in chunks that need about this much memory, or one pair at a time.
    """
    return search_transform(guide, target, model, method, max_shift, backend, work_bytes)[0]


def search_transform(
    guide: Tensor, target: Tensor, model: Model, method: Method, max_shift: int, backend: BackendName, work_bytes: int
) -> tuple[TransformEstimate, Tensor]:
    """The estimate, and the gap of the correlation that it started from."""
    checks.choice("model", model, get_args(Model))
    checks.choice("method", method, ("phase", "edges"))
    max_shift = checks.integer("max_shift", max_shift)
    check_backend(backend, work_bytes)
    pairs = pair_up(guide, target)
    shape = (pairs.y.count, pairs.x.count)
    if min(shape) < MIN_SIDE:
        raise ConfigError(
            f'model="{model}" needs images of at least {MIN_SIDE} x {MIN_SIDE} pixels, not {shape[0]} x {shape[1]}. '
            "Channels go before the height and the width."
        )
    engine, scales = choose_backend(backend, target.device), scales_of(shape)
    max_shift = min(max_shift, max(shape))
    matrix = target.new_empty((len(target), 2, 3), dtype=torch.float32)
    score, gap = matrix.new_empty(len(target)), matrix.new_empty(len(target))
    accepted = torch.empty_like(score, dtype=torch.bool)
    for part, levels in _chunks(pairs, scales, method, TRIALS, work_bytes):
        guess, gap[part] = first_guess(levels[0], max_shift, backend, work_bytes)
        fit = _descend(engine, levels, guess, _SEARCH_STEPS)
        move = fit.matrix if model == "affine" else _nearest_similarity(fit, shape)
        within_reach = centre_shift(move, shape).abs_().amax(1) <= max_shift + 0.5
        score[part], accepted[part] = fit.match, in_register(move, fit, levels, backend, work_bytes) & within_reach
        matrix[part] = torch.where(accepted[part, None, None], move, identity(move))
    return TransformEstimate(matrix, score, accepted), gap


def judge_shift(
    guide: Tensor, target: Tensor, shift: Tensor, method: Method, backend: BackendName, work_bytes: int
) -> Tensor:
    """(B,) bool: whether moving each target by its shift puts it in register. False for images under ``MIN_SIDE``."""
    pairs = pair_up(guide, target)
    shape = (pairs.y.count, pairs.x.count)
    aligned = shift.new_zeros(len(shift), dtype=torch.bool)
    if min(shape) >= MIN_SIDE:
        engine, moves = choose_backend(backend, target.device), translation(shift)
        for part, levels in _chunks(pairs, scales_of(shape), method, 0, work_bytes):
            fit = _descend(engine, levels, moves[part], _JUDGING_STEPS)
            aligned[part] = in_register(moves[part], fit, levels, backend, work_bytes)
    return aligned


def _chunks(
    pairs: Pairs, scales: list[Scale], method: Method, trials: int, work_bytes: int
) -> Iterator[tuple[slice, list[Level]]]:
    """Runs of pairs that fit ``work_bytes``, with their levels from the coarsest."""
    if pairs.target.device.type == "cpu":
        work_bytes = min(work_bytes, _CPU_CHUNK_BYTES * torch.get_num_threads())
    # The ``trials`` of a first guess take the most memory if the images are small.
    (height, width), (rows, columns) = scales[0].shape, scales[0].size
    largest = max(height * width, trials * rows * columns)
    for part in chunk_slices(len(pairs.target), (largest, 1), torch.float32, int(work_bytes)):
        chunk = pairs.cut(part)
        guides, targets = (edges_of(each) if method == "edges" else each for each in (chunk.guide, chunk.target))
        yield part, levels_of(guides, targets, scales)


def _descend(engine: Backend, levels: list[Level], guess: Tensor, steps: tuple[int, ...]) -> Fit:
    """Refine the guess on each level in turn. The match is the levels' mean."""
    fit, matches = Fit.guessed(guess), []
    for level, count in zip(levels, itertools.chain(steps, itertools.repeat(1)), strict=False):
        fit = engine.refine(level, fit, count)
        matches.append(fit.match)
    return fit._replace(match=torch.stack(matches).mean(0))


def _nearest_similarity(fit: Fit, shape: tuple[int, int]) -> Tensor:
    """The similarity that the images contradict least."""
    # The corrections that zoom, turn, and shift along y and x
    basis = np.array([[1, 0, 0, 0, 1, 0], [0, -1, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]], np.float32)
    device, places = fit.matrix.device, to_places(shape)
    moves, unmoved = send(basis, device), identity(fit.matrix)
    affine = product(fit.matrix - unmoved, send(np.linalg.inv(places), device)).view(-1, 6, 1)
    weighted = product(moves, fit.information)
    amounts = solved(product(weighted, moves.T), product(weighted, affine))
    return unmoved + product(product(moves.T, amounts).view(-1, 2, 3), send(places, device))
