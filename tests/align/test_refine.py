"""The kernels of a refining step against their reference in torch."""

import pytest
import torch
from torch.testing import assert_close

from tests.align.drift import corner_errors, drifted_pairs, repaint
from tests.align.pairs import textures
from torch_i1.align import backends, torch_refine
from torch_i1.align.cells import Cells, Fit
from torch_i1.align.pyramid import Level, Scale, levels_of


def refined(engine, level, fit, steps):
    device = torch.empty(0, device=engine.device).device
    there = Level(level.guides.to(device), level.targets.to(device), level.scale)
    result = backends.choose_backend(engine.backend, device).refine(there, Fit(*(x.to(device) for x in fit)), steps)
    return Fit(*(each.cpu() for each in result))


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize(
    ("shape", "size", "side"), [((37, 70), (37, 70), 4), ((150, 230), (72, 120), 8), ((280, 291), (280, 291), 16)]
)
def test_steps_give_the_references_fit_and_move_towards_the_truth(engine, shape, size, side, steps):
    guide, target, truth = drifted_pairs(textures(), 3, size=shape, edit=repaint, zoom=0.05, degrees=3)
    target[1] = 255 - target[1]
    guide[2, :, :20] = target[2, :, :20] = 0
    (level,) = levels_of(guide, target, [Scale(shape, size)])
    assert Cells(level.scale).side == side
    start = Fit.guessed(truth + torch.tensor([[0.001, 0, 0.3], [0, -0.001, -0.3]]))
    start = start._replace(information=start.information + torch.eye(6) + 0.5)
    before = [each.clone() for each in start]

    found, expected = refined(engine, level, start, steps), torch_refine.refine(level, start, steps)
    assert corner_errors(found.matrix, expected.matrix, shape).max() < 2e-3
    assert_close(found.information, expected.information, rtol=0, atol=2e-3 * float(expected.information.max()))
    assert_close(found.match, expected.match, rtol=0, atol=1e-3)
    assert (corner_errors(found.matrix, truth, shape) < corner_errors(start.matrix, truth, shape) / 2)[:2].all()
    assert all(map(torch.equal, start, before))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30, -500.0])
def test_a_matrix_that_leaves_the_guide_matches_nothing(engine, value):
    guide, target, truth = drifted_pairs(textures(), 2, size=64)
    truth[0, :, 2] = value
    (level,) = levels_of(guide, target, [Scale((64, 64), (64, 64))])
    assert (refined(engine, level, Fit.guessed(truth), 2).match > 0.1).tolist() == [False, True]
