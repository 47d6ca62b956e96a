"""What both methods promise about dtypes, layouts, batches and bad arguments."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.align.pairs import line_art, shifted_pairs, textures
from torch_i1.align import Align, align_batch, estimate_shift
from torch_i1.errors import ConfigError


@pytest.fixture(params=["phase", "lines"])
def case(request):
    """(guide, target, shift, options), with (5, 3, 41, 54) uint8 images."""
    guide, target, shift = shifted_pairs(textures(), 5, size=(41, 54), reach=6)
    if request.param == "lines":
        guide, target = (line_art(images, 0.03)[:, None].repeat(1, 3, 1, 1) for images in (guide, target))
    return guide, target, shift, {"method": request.param, "max_shift": 8}


def assert_same(found, expected):
    assert_close(tuple(found), tuple(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_dtype_gives_what_uint8_gives(engine, case, dtype):
    guide, target, shift, options = case
    expected = engine.estimate(guide, target, **options)
    assert torch.equal(expected.shift.round(), shift)
    assert_same(engine.estimate(guide.to(dtype), target, **options), expected)
    # Exact in every dtype, and in float16 partly subnormal.
    assert_same(engine.estimate(*(x.to(dtype) * -(2.0**-20) for x in (guide, target)), **options), expected)


def test_bool_and_grey_images_are_read(engine, case):
    guide, target, shift, options = case
    found = engine.estimate(guide[:, 0] > 128, target[:, 0] > 128, **options)
    assert torch.equal(found.shift.round(), shift)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.mT.contiguous().mT,
        lambda x: x.repeat_interleave(2, 0).repeat_interleave(3, 3)[1::2, ..., 2::3],
        lambda x: torch.nn.functional.pad(x.half(), (1, 2, 3, 4), value=9)[..., 3:-4, 1:-2],
        lambda x: x.float().requires_grad_(),
    ],
    ids=["channels-last", "transposed", "strided", "cropped", "needs-gradients"],
)
def test_views_give_what_plain_tensors_give(engine, case, view):
    guide, target, _, options = case
    found = engine.estimate(view(guide.to(engine.device)), view(target.to(engine.device)), **options)
    assert_same(found, engine.estimate(guide, target, **options))
    assert not found.shift.requires_grad


def test_one_guide_serves_a_batch_in_any_chunks(engine, case):
    guide, target, _, options = case
    guide, target = guide[:1, 0], torch.cat([target[0, 0].roll(n, 0)[None] for n in (0, 1, -1, 0, 1, 1, 0)])
    expected = engine.estimate(guide.repeat(7, 1, 1), target, **options)
    for shared in (guide, guide[0], guide.expand(7, -1, -1)):
        for work_bytes in (1, 300_000, 1 << 30):
            assert_same(engine.estimate(shared, target, work_bytes=work_bytes, **options), expected)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_non_finite_pixel_voids_its_own_pair_only(engine, case, bad, dtype):
    guide, target, _, options = case
    expected = engine.estimate(guide, target, **options)
    guide, target = guide.to(dtype), target.to(dtype)
    guide[1, 2, 0, 0] = target[3, 0, 20, 20] = bad
    found = engine.estimate(guide, target, **options)
    assert found.score[[1, 3]].isnan().all()
    assert not found.shift[[1, 3]].any() and not found.gap[[1, 3]].any()
    assert_same([values[::2] for values in found], [values[::2] for values in expected])


def test_an_empty_batch_gives_empty_results(engine, case):
    guide, target, _, options = case
    found = engine.estimate(guide[:0].float(), target[:0], **options)
    assert [values.shape for values in found] == [(0, 2), (0,), (0,)]


def test_inputs_and_global_modes_are_left_out_of_it(engine, case):
    guide, target, _, options = case
    expected = engine.estimate(guide[:, 0], target[:, 0], **options)
    inputs = guide[:, 0].float(), target[:, 0].float()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast(engine.device, torch.bfloat16):
            assert_same(engine.estimate(*inputs, **options), expected)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(inputs[0], guide[:, 0]) and torch.equal(inputs[1], target[:, 0])


@pytest.mark.parametrize("interpolate", [False, True])
def test_the_batch_path_never_reads_a_value(case, interpolate):
    """Meta tensors have no values, so anything that would wait for a GPU raises here."""
    guide, target, _, options = case
    batch = {"image": guide.to("meta", torch.float16), "edited": target.to("meta", torch.float16)}
    aligned = align_batch(batch, Align(interpolate=interpolate, **options))
    assert all(column.is_meta for column in aligned.values())


def test_numpy_numbers_are_taken_as_options(case):
    guide, target, shift, options = case
    numbers = {"max_shift": np.int64(8), "step": np.uint8(1), "near_weight": np.float32(0.8)}
    assert torch.equal(estimate_shift(guide, target, **options | numbers).shift.round(), shift)


IMAGES = torch.zeros((3, 3, 16, 16))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"guide": IMAGES.numpy()}, "guide must be a torch.Tensor, not ndarray"),
        ({"target": IMAGES[0, 0]}, r"batch of one: target\[None\]"),
        ({"target": IMAGES[..., :0]}, "at least one pixel"),
        ({"target": IMAGES.permute(0, 2, 3, 1)}, "permute channels-last"),
        ({"target": IMAGES.long()}, "not torch.int64"),
        ({"guide": IMAGES[:2]}, "does not pair with target"),
        ({"guide": IMAGES[0]}, r"guide\[None\]"),
        ({"guide": IMAGES[..., :15]}, "guide is 16 x 15 pixels and target is 16 x 16"),
        ({"guide": IMAGES.to("meta")}, "guide is on meta and target is on cpu"),
        ({"guide": IMAGES[0, ..., :3], "target": IMAGES[0, ..., :3]}, "at least 8 x 8"),
        ({"method": "line"}, "one of 'phase', 'lines'"),
        ({"backend": "cuda"}, "one of 'auto', 'cupy', 'torch'"),
        ({"backend": "cupy"}, "the images are on cpu, and it needs a CUDA device"),
        ({"max_shift": -1}, "max_shift must be an integer of at least 0"),
        ({"max_shift": 4.5}, "max_shift must be an integer"),
        ({"step": 2}, 'step=2 needs method="lines"'),
        ({"wide": IMAGES}, 'wide needs method="lines"'),
        ({"method": "lines", "wide": IMAGES[:1]}, "wide must have guide's shape"),
        ({"method": "lines", "wide": IMAGES.to("meta")}, "wide is on meta"),
        ({"method": "lines", "step": 0}, "step must be an integer of at least 1"),
        ({"near_weight": 1.5}, "near_weight must be a number from 0 to 1"),
        ({"motion_penalty": float("nan")}, "motion_penalty must be a number"),
        ({"work_bytes": 0}, "work_bytes must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        estimate_shift(**{"guide": IMAGES, "target": IMAGES, **arguments})


def test_the_package_imports_without_the_loaders_dependencies():
    absent = (
        "torchdata",
        "PIL",
        "fsspec",
        "huggingface_hub",
        "omegaconf",
        "crc32c",
        "deflate",
        "google",
        "cupy",
    )
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import torch_i1.align"
    subprocess.run([sys.executable, "-c", program], check=True)
