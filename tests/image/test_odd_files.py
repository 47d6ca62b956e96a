"""Damaged files give an ImageError or Pillow's own pixels, and odd but valid ones decode."""

import contextlib
import pickle
import threading
import warnings
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.image.cases import (
    MAX_PIXELS,
    chunk,
    decode_one,
    filtered_rows,
    header,
    pillow_rgb,
    png_file,
    random_png,
    saved,
)
from torch_i1.errors import ImageError
from torch_i1.image import Placement, decode_into, decode_rgb, image_size
from torch_i1.image.quiet import silence_warnings

ROWS = filtered_rows(np.random.default_rng(0), 6, 5)
STREAM = zlib.compress(ROWS)
IHDR, IDAT = header(6, 5), chunk(b"IDAT", STREAM)
SOUND = png_file(IHDR, IDAT)
WHOLE = Placement((6, 5), 0, 0, False)


def assert_same_outcome_as_pillow(data):
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = pillow_rgb(data)
    except Exception:
        with pytest.raises(ImageError):
            decode_rgb(data, max_pixels=MAX_PIXELS)
    else:
        assert_array_equal(decode_rgb(data, max_pixels=MAX_PIXELS), expected)


def test_a_png_cut_anywhere_ends_as_in_pillow(decoder):
    for end in range(len(SOUND)):
        assert_same_outcome_as_pillow(SOUND[:end])


def test_a_flipped_bit_anywhere_in_a_png_ends_as_in_pillow(decoder):
    data = png_file(IHDR, chunk(b"tEXt", b"a\0b"), IDAT)
    for bit in range(0, 8 * len(data), 3):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        assert_same_outcome_as_pillow(bytes(damaged))


WITH_SOUND_CHECKSUMS = {
    "no data": [IHDR],
    "empty data": [IHDR, chunk(b"IDAT")],
    "no width": [header(6, 0), IDAT],
    "no height": [header(0, 5), IDAT],
    "header not first": [chunk(b"tEXt", b"a\0b"), IHDR, IDAT],
    "unknown filter": [IHDR, chunk(b"IDAT", zlib.compress(ROWS[:-16] + b"\5" + ROWS[-15:]))],
    "a byte too few": [IHDR, chunk(b"IDAT", zlib.compress(ROWS[:-1]))],
    "a row too few": [IHDR, chunk(b"IDAT", zlib.compress(ROWS[:-16]))],
    "a row too many": [IHDR, chunk(b"IDAT", zlib.compress(ROWS + ROWS[:16]))],
    "wrong adler": [IHDR, chunk(b"IDAT", STREAM[:-1] + bytes([STREAM[-1] ^ 1]))],
    "no adler": [IHDR, chunk(b"IDAT", STREAM[:-4])],
    "bytes after the stream": [IHDR, chunk(b"IDAT", STREAM + b"more")],
    "wrong zlib check": [IHDR, chunk(b"IDAT", b"\x78\x9d" + STREAM[2:])],
    "window too large": [IHDR, chunk(b"IDAT", b"\x88\x1c" + STREAM[2:])],
    "preset dictionary": [IHDR, chunk(b"IDAT", b"\x78\x20" + STREAM[2:])],
    "interrupted data": [IHDR, chunk(b"IDAT", STREAM[:9]), chunk(b"prVt"), chunk(b"IDAT", STREAM[9:])],
    "chunk name that is no word": [IHDR, chunk(b"a b!"), IDAT],
    "unknown critical chunk": [IHDR, chunk(b"WHAT"), IDAT],
    "suggested palette": [IHDR, chunk(b"PLTE", bytes(3)), IDAT],
    **{
        f"empty {kind} {place}": [IHDR, *[chunk(kind.encode()), IDAT][::order]]
        for kind in ("gAMA", "cHRM", "sRGB", "pHYs", "tRNS", "acTL", "fcTL", "fdAT")
        for place, order in (("before", 1), ("after", -1))
    },
}


@pytest.mark.parametrize("fault", WITH_SOUND_CHECKSUMS)
def test_a_malformed_png_ends_as_in_pillow(decoder, fault):
    assert_same_outcome_as_pillow(png_file(*WITH_SOUND_CHECKSUMS[fault]))


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "GIF", "BMP", "TIFF"])
def test_damage_in_other_formats_raises_only_image_errors_and_no_warning(format):
    rng = np.random.default_rng(0)
    data = saved(pillow_rgb(random_png(rng, 12, 12)), format)
    failures = 0
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(200):
            damaged = bytearray(data[: rng.integers(1, 2 * len(data))])
            damaged[rng.integers(min(len(damaged), 200))] = rng.integers(256)
            with contextlib.suppress(ImageError):
                image_size(bytes(damaged), max_pixels=10_000)
            out = np.empty((3, 6, 5), np.uint8)
            [error] = decode_into([bytes(damaged)], [WHOLE], [out], max_pixels=10_000)
            failures += isinstance(error, ImageError)
    assert 0 < failures < 200
    assert not caught


def test_a_bad_image_is_returned_and_leaves_the_batch_alone(decoder):
    batch = np.full((4, 3, 6, 5), 7, np.uint8)
    errors = decode_into([SOUND, SOUND[:60], b"", SOUND], [WHOLE] * 4, list(batch), max_pixels=MAX_PIXELS)
    assert [type(error) for error in errors] == [type(None), ImageError, ImageError, type(None)]
    assert "PNG image cannot be decoded" in str(pickle.loads(pickle.dumps(errors[1])))
    assert_array_equal(batch[[0, 3]].transpose(0, 2, 3, 1), [pillow_rgb(SOUND)] * 2)
    assert (batch[1:3] == 7).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><html>", "starts with b'<!DOCTYPE html"),
        (saved(Image.new("RGB", (4, 4)), "EPS"), "starts with b'%!PS-Adobe"),
        (SOUND[:30], "PNG image cannot be decoded"),
        (b"\xff\xd8\xff\xe0\0\0", "JPEG image cannot be decoded"),
    ],
    ids=["empty", "web page", "PostScript", "cut PNG", "cut JPEG"],
)
def test_errors_say_what_was_found_and_what_to_do(data, message):
    for read in (image_size, decode_rgb):
        with pytest.raises(ImageError, match=f'{message}.*on_error="skip"'):
            read(data, max_pixels=MAX_PIXELS)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_is_scaled_not_clipped(decoder, format):
    samples = np.array([[0, 255, 256, 0x8000, 0xFFFF]], np.uint16)
    image = Image.fromarray(samples.astype(np.int32) if format == "PPM" else samples)
    out = decode_one(saved(image, format), Placement((1, 5), 0, 0, False), (1, 5))
    assert out.tolist() == [[[0, 0, 1, 128, 255]]] * 3


@pytest.mark.parametrize("channels", [2, 3], ids=["left to Pillow", "plain"])
@pytest.mark.parametrize(("kind", "start"), [(b"zTXt", b"k\0\0"), (b"iCCP", b"k\0\0"), (b"iTXt", b"k\0\1\0\0\0")])
def test_large_text_and_profiles_are_no_obstacle(decoder, kind, start, channels):
    large = chunk(kind, start + zlib.compress(b"x" * 2_000_000))
    first = header(6, 5, channels)
    pixels = chunk(b"IDAT", zlib.compress(filtered_rows(np.random.default_rng(0), 6, 5, channels)))
    data = png_file(first, large, pixels, large)
    with pytest.raises(ValueError, match=r"(?i)too large"):
        pillow_rgb(data)
    assert_array_equal(decode_rgb(data, max_pixels=MAX_PIXELS), pillow_rgb(png_file(first, pixels)))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_is_ignored(decoder, format):
    image, exif = pillow_rgb(SOUND), Image.Exif()
    exif[0x0112] = 6
    data = saved(image, format, exif=exif)
    assert image_size(data, max_pixels=MAX_PIXELS) == (6, 5)
    assert_array_equal(decode_rgb(data, max_pixels=MAX_PIXELS), pillow_rgb(saved(image, format)))


@pytest.mark.parametrize("format", ["PNG", "GIF", "WEBP"])
def test_an_animation_gives_its_first_frame(decoder, format):
    white, black = (Image.new("RGB", (5, 6), colour) for colour in ("white", "black"))
    data = saved(white, format, save_all=True, append_images=[black], lossless=True)
    assert (decode_one(data, WHOLE, (6, 5)) == 255).all()


def test_a_file_that_makes_pillow_warn_decodes_even_if_warnings_are_errors(decoder):
    data = png_file(IHDR, chunk(b"acTL", bytes(8)), IDAT)
    with pytest.warns(UserWarning, match="Invalid APNG"):
        expected = pillow_rgb(data)
    with warnings.catch_warnings(action="error"):
        assert_array_equal(decode_rgb(data, max_pixels=MAX_PIXELS), expected)


def test_only_the_decoding_threads_warnings_are_silenced():
    with warnings.catch_warnings(record=True, action="always") as caught:
        with silence_warnings():
            warnings.warn("decoder", stacklevel=1)
            trainer = threading.Thread(target=warnings.warn, args=("trainer",))
            trainer.start()
            trainer.join()
        warnings.warn("afterwards", stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["trainer", "afterwards"]
