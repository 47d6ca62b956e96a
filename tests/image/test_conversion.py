"""Every dtype holds the bits that torch computes."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from tests.image.batches import compare_batch
from tests.image.cases import decode_one, pillow_window, random_placement, random_png
from torch_i1.image import convert_into
from torch_i1.image.tuned import TunedDecoder

TORCH_TYPES = {
    np.uint8: torch.uint8,
    np.float32: torch.float32,
    np.float16: torch.float16,
    np.uint16: torch.bfloat16,
}
every_dtype = pytest.mark.parametrize("dtype", TORCH_TYPES)


def torch_bytes(pixels, dtype):
    tensor = torch.from_numpy(pixels.copy())
    if dtype != np.uint8:
        tensor = (tensor.float() / 127.5 - 1).to(TORCH_TYPES[dtype])
    bits = tensor.view(torch.uint16) if dtype == np.uint16 else tensor
    return np.frombuffer(bits.numpy().tobytes(), np.uint8)


@every_dtype
def test_every_level_converts_at_every_alignment_and_nothing_else_is_written(no_detour, dtype):
    size = np.dtype(dtype).itemsize
    for start in range(64):
        for count in (0, 1, 7, 65, 700):
            pixels = (np.arange(count) + start).astype(np.uint8)
            memory = np.full(800 * size, 0xAB, np.uint8)
            expected = memory.copy()
            expected[start * size : (start + count) * size] = torch_bytes(pixels, dtype)
            convert_into(pixels, memory.view(dtype)[start : start + count])
            assert_array_equal(memory, expected)


@every_dtype
def test_decoding_converts_as_torch_does(no_detour, dtype):
    rng = np.random.default_rng(0)
    for _ in range(20):
        data = random_png(rng, 37, 150)
        placement, window = random_placement(rng, (37, 150))
        out = decode_one(data, placement, window, dtype)
        assert_array_equal(out.reshape(-1).view(np.uint8), torch_bytes(pillow_window(data, placement, window), dtype))


@pytest.mark.parametrize("vector", [True, False])
def test_batches_in_whole_cache_lines_have_pillows_pixels_whatever_follows_each_image(vector):
    rng, decoder = np.random.default_rng(0), TunedDecoder(vector=vector)
    for _ in range(150):
        compare_batch(rng, decoder)


def test_strided_and_large_pixels_convert(decoder):
    pixels = np.random.default_rng(0).integers(256, size=(3, 200, 600), dtype=np.uint8)[:, :, ::2]
    out = np.empty(pixels.shape, np.float32)
    convert_into(pixels, out)
    assert_array_equal(out.reshape(-1).view(np.uint8), torch_bytes(pixels, np.float32))


@pytest.mark.parametrize(
    ("pixels", "out"),
    [
        (np.zeros(4, np.uint8), np.empty(5, np.float32)),
        (np.zeros(4, np.int8), np.empty(4, np.float32)),
        (np.zeros(4, np.uint8), np.empty(4, np.int16)),
        (np.zeros(4, np.uint8), np.empty(8, np.float32)[::2]),
    ],
)
def test_unfit_arrays_are_refused(decoder, pixels, out):
    with pytest.raises(ValueError, match=r"expected uint8|the output must be"):
        convert_into(pixels, out)
