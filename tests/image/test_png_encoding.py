import io
import zlib
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.image.cases import chunk, decode_one, header, pillow_rgb, png_file, saved
from torch_i1.image import Placement, png_encoding, png_filters
from torch_i1.image.png_encoding import encode_png
from torch_i1.image.png_filters import filter_rows


def picture(name):
    if name == "drawing":
        image = Image.new("RGB", (256, 256), "white")
        for line in range(20):
            ImageDraw.Draw(image).text((4, 12 * line), "The same words on every line.", "navy")
        return image
    if name == "tiles":
        return Image.fromarray(
            np.tile(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8), (32, 32, 1))
        )
    image = Image.open(io.BytesIO((files("skimage") / "data" / name).read_bytes())).convert("RGB").resize((256, 256))
    image.info = {}
    return image


@pytest.mark.parametrize(
    "name", ["coffee.png", "astronaut.png", "rocket.jpg", "camera.png", "logo.png", "drawing", "tiles"]
)
def test_any_picture_keeps_its_pixels_and_grows_by_under_3_percent(name):
    data = encode_png(image := picture(name))
    assert len(data) < 1.03 * len(saved(image))
    assert np.array_equal(pillow_rgb(data), image)
    assert np.array_equal(decode_one(data, Placement((256, 256), 0, 0, False), (256, 256)).transpose(1, 2, 0), image)


@pytest.mark.parametrize("name", ["coffee.png", "chelsea.png", "hubble_deep_field.jpg"])
def test_a_photograph_is_deflated_with_huffman_codes_alone(name, monkeypatch):
    with_extension = encode_png(picture(name))
    monkeypatch.setattr(png_encoding, "native", None)
    ours, stream = (each.partition(b"IDAT")[2][:-16] for each in (with_extension, encode_png(picture(name))))
    rows, deflater = zlib.decompress(stream), zlib.compressobj(memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
    assert stream == deflater.compress(rows) + deflater.flush()
    assert b"laNE" in with_extension[:50]
    assert zlib.decompress(ours) == rows and len(ours) < 1.015 * len(stream)


@pytest.mark.parametrize("shape", [(1, 1), (300, 1), (1, 300), (70, 1000), (3, 50_000)])
@pytest.mark.parametrize("levels", [range(256), (0, 1, 2, 254, 255)])
def test_pillow_undoes_the_filters(shape, levels):
    pixels = np.random.default_rng(0).choice(np.array(levels, np.uint8), (*shape, 3))
    stream = zlib.compress(filter_rows(pixels).tobytes(), 0)
    assert np.array_equal(pillow_rgb(png_file(header(*shape), chunk(b"IDAT", stream))), pixels)


@pytest.mark.parametrize("seed", range(20))
def test_c_and_numpy_filter_alike(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    shape = (*generator.integers(1, 70, 2), generator.integers(1, 5))
    steps = generator.integers(-(spread := 2 ** (seed % 8)), spread + 1, shape)
    pixels = steps.cumsum(seed % 2).cumsum(seed % 3).astype(np.uint8)
    assert png_filters.native is not None
    from_c = filter_rows(pixels)
    monkeypatch.setattr(png_filters, "native", None)
    assert np.array_equal(from_c, filter_rows(pixels))


@pytest.mark.parametrize("kind", range(5))
def test_each_filter_is_chosen_for_the_rows_that_it_predicts(kind):
    rows = np.random.default_rng(0).choice(np.array([0, 0, 0, 9, 250], np.uint8), (20, 601))
    rows[:, 0], rows[0] = kind, np.random.default_rng(0).integers(256, size=601)
    rows[0, 0] = 0
    pixels = np.asarray(pillow_rgb(png_file(header(20, 200), chunk(b"IDAT", zlib.compress(rows.tobytes())))))
    assert np.array_equal(filter_rows(pixels)[1:], rows[1:])
