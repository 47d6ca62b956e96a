"""Sizes from headers, the resize rule and the pixel limit."""

import tracemalloc
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.image.cases import MAX_PIXELS, chunk, decode_one, header, png_file, random_png, saved
from torch_i1.errors import ImageError
from torch_i1.image import Placement, decode_rgb, image_size, scaled_size
from torch_i1.image.decode import common_png_size
from torch_i1.image.header import declared_size

COMMON = [
    ("PNG", "RGB", {}),
    ("JPEG", "RGB", {}),
    ("JPEG", "L", {"progressive": True, "comment": "\xff\xc0", "icc_profile": bytes(100_000)}),
    ("WEBP", "RGB", {}),
    ("WEBP", "RGB", {"lossless": True}),
    ("WEBP", "RGBA", {}),
]
OTHERS = [(format, "RGB", {}) for format in ("GIF", "BMP", "TIFF", "PPM")]


@pytest.mark.parametrize(("format", "mode", "options"), COMMON)
def test_common_headers_are_read_without_pillow(format, mode, options):
    assert declared_size(saved(Image.new(mode, (1301, 259)), format, **options)) == (259, 1301)


@pytest.mark.parametrize(("format", "mode", "options"), COMMON + OTHERS)
def test_the_limit_admits_exactly_max_pixels(decoder, format, mode, options):
    data = saved(Image.new(mode, (30, 20)), format, **options)
    assert image_size(data, max_pixels=600) == (20, 30)
    assert decode_rgb(data, max_pixels=600).shape == (20, 30, 3)
    for read in (
        image_size,
        decode_rgb,
        lambda data, max_pixels: decode_one(data, Placement((2, 3), 0, 0, False), (2, 3), max_pixels=max_pixels),
    ):
        with pytest.raises(ImageError, match=r"30 pixels wide and 20 high.* 599 pixels. Raise max_pixels"):
            read(data, max_pixels=599)


def test_a_huge_image_is_refused_before_anything_is_allocated(decoder):
    data = png_file(header(60_000, 60_000), chunk(b"IDAT", zlib.compress(bytes(100))))
    tracemalloc.start()
    try:
        with pytest.raises(ImageError, match="60,000 pixels wide"):
            decode_rgb(data, max_pixels=MAX_PIXELS)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_a_size_that_no_memory_holds_is_an_image_error_under_any_limit(decoder):
    data = png_file(header(2**32 - 1, 2**32 - 1), chunk(b"IDAT", zlib.compress(bytes(100))))
    with pytest.raises(ImageError, match="cannot be decoded"):
        decode_rgb(data, max_pixels=10**30)


def test_a_second_header_cannot_get_round_the_limit(decoder):
    data = png_file(header(2, 2), header(60_000, 60_000), chunk(b"IDAT", zlib.compress(bytes(100))))
    with pytest.raises(ImageError, match="60,000 pixels wide"):
        decode_rgb(data, max_pixels=MAX_PIXELS)


def test_a_sliver_that_would_scale_past_the_limit_is_refused(decoder):
    data = random_png(np.random.default_rng(0), 1, 30_000)
    with pytest.raises(ImageError, match=r"once resized.* 7,680,000 pixels wide.*Raise max_pixels"):
        decode_one(data, Placement(scaled_size((1, 30_000), (256, 256)), 0, 0, False), (256, 256))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "BMP", "TIFF"])
def test_pillows_own_limit_does_not_apply(decoder, monkeypatch, format):
    data = saved(Image.new("P" if format == "PNG" else "RGB", (30, 20)), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    warnings.simplefilter("error")
    assert image_size(data, max_pixels=10**30) == (20, 30)
    assert decode_one(data, Placement((20, 30), 0, 0, False), (20, 30), max_pixels=10**30).max() == 0
    assert Image.MAX_IMAGE_PIXELS == 10


def test_a_square_target_scales_the_shorter_side_to_it():
    rng = np.random.default_rng(0)
    for height, width, size in rng.integers(1, 3000, (5000, 3)).tolist():
        expected = tuple(max(size, round(side * size / min(height, width))) for side in (height, width))
        assert scaled_size((height, width), (size, size)) == expected


@pytest.mark.parametrize(
    ("original", "size", "expected"),
    [
        ((100, 100), (20, 50), (50, 50)),
        ((100, 400), (20, 50), (20, 80)),
        ((400, 100), (20, 50), (200, 50)),
        ((40, 100), (20, 50), (20, 50)),
        ((3, 7), (20, 50), (21, 50)),
    ],
)
def test_an_oblong_target_gets_the_smallest_cover(original, size, expected):
    assert scaled_size(original, size) == expected


def test_a_common_size_is_found_only_where_every_image_is_a_png_of_that_size(decoder):
    wide, tall = (saved(Image.new("RGB", size)) for size in [(30, 20), (20, 30)])
    jpeg = saved(Image.new("RGB", (30, 20)), "JPEG")
    assert common_png_size([wide, memoryview(wide)]) == (20, 30)
    for images in ([wide, tall], [wide, jpeg], [jpeg], [wide, wide[:20]], [wide[:20]], []):
        assert common_png_size(images) is None
