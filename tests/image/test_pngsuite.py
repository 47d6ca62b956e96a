"""Willem van Schaik's PNG conformance images."""

import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.image.cases import MAX_PIXELS, decode_one, pillow_rgb
from torch_i1.errors import ImageError
from torch_i1.image import Placement, decode_rgb, image_size

SUITE = Path(__file__).parents[2].parent / "shared" / "pngsuite"
pytestmark = pytest.mark.skipif(not SUITE.is_dir(), reason="../shared/pngsuite is absent")


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
def test_valid_images_decode_as_in_pillow_with_sixteen_bit_grey_scaled(decoder):
    paths = sorted(SUITE.glob("[!x]*.png"))
    assert len(paths) > 150
    for path in paths:
        data = path.read_bytes()
        expected = np.asarray(pillow_rgb(data))
        if path.stem.endswith("0g16"):
            expected = np.dstack([np.asarray(Image.open(io.BytesIO(data))) // 256] * 3)
        size = image_size(data, max_pixels=MAX_PIXELS)
        assert_array_equal(decode_rgb(data, max_pixels=MAX_PIXELS), expected, path.name)
        planes = decode_one(data, Placement(size, 0, 0, False), size)
        assert_array_equal(planes.transpose(1, 2, 0), expected, path.name)


def test_invalid_images_give_an_error_or_pillows_pixels(decoder):
    paths = sorted(SUITE.glob("x*.png"))
    assert len(paths) > 10
    for path in paths:
        try:
            pixels = decode_rgb(path.read_bytes(), max_pixels=MAX_PIXELS)
        except ImageError:
            continue
        assert_array_equal(pixels, pillow_rgb(path.read_bytes()), path.name)
