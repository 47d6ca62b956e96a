import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from torch_i1.align import apply_shift
from torch_i1.errors import ConfigError

SHIFTS = [(0, 0), (2, -3), (-6, 8), (7, 0), (0, -9), (1e9, 0), (0.25, -1.75), (-5.9, 2)]


def images(dtype=torch.float32):
    return torch.randint(1, 256, (len(SHIFTS), 3, 7, 9), generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool, torch.bfloat16, torch.float32])
def test_whole_pixels_keep_their_values_and_nothing_wraps(dtype):
    source = images(dtype)
    moved, valid = apply_shift(source, torch.tensor(SHIFTS))
    assert (moved.dtype, valid.dtype, valid.shape) == (dtype, torch.bool, (len(SHIFTS), 1, 7, 9))
    expected = torch.zeros_like(source)
    for index, y, x in np.ndindex(len(SHIFTS), 7, 9):
        from_y, from_x = y - round(SHIFTS[index][0]), x - round(SHIFTS[index][1])
        if 0 <= from_y < 7 and 0 <= from_x < 9:
            expected[index, :, y, x] = source[index, :, from_y, from_x]
    assert torch.equal(moved, expected)
    assert torch.equal(valid, expected[:, :1] != 0)
    assert torch.equal(source, images(dtype))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.uint8, 0.501)])
def test_interpolation_matches_scipy(dtype, tolerance):
    ndimage = pytest.importorskip("scipy.ndimage")
    source = images(dtype)[:, 0]
    moved, valid = apply_shift(source, torch.tensor(SHIFTS), interpolate=True)
    assert moved.dtype == dtype
    expected = np.stack([ndimage.shift(source[i].double(), s, order=1) for i, s in enumerate(SHIFTS)])
    assert_allclose(moved, expected, atol=tolerance)
    assert_array_equal(valid, expected != 0)


@pytest.mark.parametrize("interpolate", [False, True])
def test_a_non_finite_shift_leaves_only_the_fill(interpolate):
    shift = torch.tensor([[torch.nan, 0], [0, torch.inf], [-torch.inf, 1]])
    moved, valid = apply_shift(images()[:3], shift, interpolate=interpolate, fill=-1)
    assert (moved == -1).all() and not valid.any()


def test_gradients_reach_the_pixels_that_stay_in_view():
    source = images()[:1].requires_grad_()
    apply_shift(source, torch.tensor([[2, 0]]))[0].sum().backward()
    assert source.grad[0, 0, :, 0].tolist() == [1, 1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shift": torch.zeros(2)}, r"shift must be a \(8, 2\) tensor of dy and dx, not \(2,\)"),
        ({"shift": SHIFTS}, "not list"),
        ({"shift": torch.zeros((8, 2), device="meta")}, "images is on cpu and shift is on meta"),
        ({"images": torch.zeros(7, 9)}, "batch of one"),
        ({"fill": -1}, "fill=-1 is not a value of torch.uint8"),
        ({"fill": 0.5}, "fill=0.5 is not a value"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        apply_shift(**{"images": images(torch.uint8), "shift": torch.tensor(SHIFTS), **arguments})
