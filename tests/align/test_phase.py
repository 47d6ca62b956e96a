import pytest
import torch
from torch.testing import assert_close

from tests.align.pairs import EDITS, blur, shifted_pairs, textures, unrelated_pairs, zoom
from torch_i1.align import estimate_shift


@pytest.mark.parametrize("size", [(64, 64), (63, 97), (101, 75), (127, 128)])
def test_shifts_are_found_at_odd_and_even_sizes(engine, size):
    guide, target, shift = shifted_pairs(textures(), 4, size=size, reach=16, fractional=True)
    found = engine.estimate(guide, target)
    assert_close(found.shift, shift, atol=0.06, rtol=0)
    assert found.gap.min() > 0.4


def test_blurred_pairs_get_no_false_zero_shift(engine):
    guide, target, shift = shifted_pairs(textures(), 6, size=128, reach=24, edit=blur)
    # A strong gradient makes the borders the sharpest edges of all, unless they are tapered.
    slope = torch.linspace(0, 400, 128)
    assert_close(engine.estimate(guide + slope, target + slope).shift, shift, atol=0.3, rtol=0)


def test_it_agrees_with_the_torch_back_end_on_the_cpu(engine):
    if (engine.device, engine.backend) == ("cpu", "torch"):
        pytest.skip("this is the reference")
    for seed, edit in enumerate([*EDITS.values(), zoom(1.1)]):
        guide, target, _ = shifted_pairs(textures(), 3, size=(70, 91), reach=12, edit=edit, seed=seed)
        target[2] = guide[0]
        expected = estimate_shift(guide, target, max_shift=10, backend="torch")
        assert_close(tuple(engine.estimate(guide, target, max_shift=10)), tuple(expected), atol=2e-3, rtol=0)


def test_identical_images_score_one_and_a_negative_matches_too(engine):
    guide, target, shift = shifted_pairs(textures(), 2, size=64, reach=9)
    same = engine.estimate(guide, guide)
    assert_close(same.score, torch.ones(2), atol=1e-3, rtol=0)
    assert_close(same.shift, torch.zeros(2, 2), atol=1e-3, rtol=0)
    assert torch.equal(engine.estimate(guide, 255 - target).shift.round(), shift)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.bfloat16])
def test_flat_images_give_zeros(engine, dtype):
    picture = shifted_pairs(textures(), 1, size=(37, 53), reach=0)[0].to(dtype)
    flat = torch.tensor([200.7, 13.1, 77.3]).view(1, 3, 1, 1).repeat(1, 1, 37, 53).to(dtype)
    found = engine.estimate(torch.cat([flat, picture, flat]), torch.cat([flat, flat, picture]))
    assert not any(values.any() for values in found)


def test_unrelated_pairs_have_a_low_gap(engine):
    assert engine.estimate(*unrelated_pairs(textures(), 6, size=128)).gap.max() < 0.04


@pytest.mark.parametrize("true_shift", [11, 12, 14, 30])
def test_a_shift_beyond_max_shift_has_no_gap(engine, true_shift):
    picture = torch.from_numpy(textures()[0][..., 0].copy())[None]
    guide, target = picture[:, :96, :96], picture[:, :96, true_shift : true_shift + 96]
    assert engine.estimate(guide, target, max_shift=10).gap == 0


def test_a_shift_of_almost_the_whole_image_does_not_wrap_round_into_a_small_one(engine):
    picture = torch.from_numpy(textures()[0][..., 0].copy())[None]
    targets = torch.cat([picture[:, :128, left : left + 128] for left in range(100, 128, 2)])
    # These plane sizes have no slack from rounding up to a fast size.
    for max_shift in (8, 24):
        assert engine.estimate(picture[:, :128, :128], targets, max_shift=max_shift).gap.max() < 0.03


def test_max_shift_itself_is_found_and_a_larger_one_is_cut_to_the_image(engine):
    picture = torch.from_numpy(textures()[0][..., 0].copy())[None]
    guide, target = picture[:, 20:68, 20:68], picture[:, 30:78, 10:58]
    for max_shift in (10, 47, 10**6):
        found = engine.estimate(guide, target, max_shift=max_shift)
        assert found.shift.round().tolist() == [[10, -10]]
        assert found.gap > 0.3


def test_the_range_of_the_values_does_not_matter(engine):
    guide, target, _ = shifted_pairs(textures(), 2, size=64, reach=9, fractional=True)
    expected = engine.estimate(guide, target)
    for scale, offset in [(1 / 127.5, -1), (1e-12, 0), (257, 0), (1e9, 0)]:
        found = engine.estimate(guide * float(scale) + offset, target * float(scale) + offset)
        assert_close(tuple(found), tuple(expected), atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", [16, 1024])
def test_the_faintest_and_the_harshest_8_bit_images_give_what_their_floats_do(size):
    faint = torch.zeros(1, 3, size, size, dtype=torch.uint8)
    faint[0, 0, size // 2, size // 2] = 1
    harsh = torch.randint(2, (1, 1, size, size), generator=torch.Generator().manual_seed(0)).byte().mul(255)
    guides = torch.cat([faint, harsh.expand(1, 3, size, size)])
    targets = guides.roll((2, -1), (2, 3))
    found = estimate_shift(guides, targets)
    assert found.shift.round().tolist() == [[-2, 1]] * 2
    assert_close(tuple(found), tuple(estimate_shift(guides.float(), targets.float())), atol=1e-3, rtol=0)
