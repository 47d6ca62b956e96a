"""Pictures come out as a viewer shows them. The expected pixels are arithmetic, or what the file was made from."""

import io
import struct
import zlib
from importlib.resources import files

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, PngImagePlugin, TiffImagePlugin, TiffTags, features

from tests.image.cases import MAX_PIXELS, chunk, decode_one, header, pillow_rgb, png_file, saved
from tests.support.photos import photo_crops
from torch_i1 import ConfigError, ImageError
from torch_i1.image import Placement, decode_into
from torch_i1.image.pictures import view_picture
from torch_i1.image.pillow import load_rgb
from torch_i1.image.viewing import AS_FIRST_RELEASED, Viewing, is_plain_png, looks_as_stored, view, viewed_size

PIXELS = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)
# How each orientation's stored pixels become upright, from EXIF's table.
UPRIGHT = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: np.rot90,
}
# From each space's linear RGB to that of sRGB, as published with CSS Color 4.
ADOBE_TO_SRGB = [[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]]
P3_TO_SRGB = [[1.22494, -0.22494, 0], [-0.04206, 1.04206, 0], [-0.01964, -0.07864, 1.09827]]


def shown(data, **options):
    """Also holds the quick answers, and the loader's route, to what ``view`` gives."""
    viewing = Viewing(**options)
    pixels = np.asarray(view(data, viewing, MAX_PIXELS))
    size = pixels.shape[:2]
    assert viewed_size(data, viewing, MAX_PIXELS) == size
    if looks_as_stored(data, viewing, MAX_PIXELS):
        assert_array_equal(pixels, load_rgb(data, MAX_PIXELS))
    loaded = decode_one(memoryview(data), Placement(size, 0, 0, False), size, viewings=[viewing])
    assert_array_equal(loaded.transpose(1, 2, 0), pixels)
    return pixels


def png_with(*chunks, last=(), pixels=PIXELS):
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    return png_file(header(*pixels.shape[:2]), *chunks, chunk(b"IDAT", zlib.compress(rows)), *last)


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def hex_text(name, data):
    return f"\n{name}\n{len(data):8}\n{data.hex()}\n".encode()


def xmp_of(orientation):
    return f"<rdf:Description tiff:Orientation='{orientation}'/>".encode()


def as_format(format, **options):
    return saved(Image.fromarray(PIXELS), format, lossless=True, **options)


def untyped_tag(tag, value):
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.tagtype[tag] = TiffTags.UNDEFINED
    tags[tag] = value
    return tags


STATED = {
    "png exif": lambda n: png_with(chunk(b"eXIf", exif_of(n)[6:])),
    "png exif last": lambda n: png_with(last=[chunk(b"eXIf", exif_of(n)[6:])]),
    "png xmp": lambda n: png_with(chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp_of(n))),
    "png xmp deflated and last": lambda n: png_with(
        last=[chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 2**21 + xmp_of(n)))]
    ),
    "png hex exif": lambda n: png_with(
        chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(hex_text("exif", exif_of(n))))
    ),
    "png hex app1": lambda n: png_with(chunk(b"tEXt", b"Raw profile type APP1\0" + hex_text("APP1", exif_of(n)))),
    "jpeg exif": lambda n: as_format("JPEG", exif=exif_of(n)),
    "jpeg xmp": lambda n: as_format("JPEG", xmp=f"<tiff:Orientation>{n}</tiff:Orientation>".encode()),
    "jpeg exif and stale xmp": lambda n: as_format("JPEG", exif=exif_of(n), xmp=xmp_of(6)),
    "webp exif": lambda n: as_format("WEBP", exif=exif_of(n)),
    "webp xmp": lambda n: as_format("WEBP", xmp=xmp_of(n)),
    "tiff": lambda n: as_format("TIFF", tiffinfo={0x0112: n}),
    "tiff xmp": lambda n: as_format("TIFF", tiffinfo={700: f'tiff:Orientation="{n}"'.encode()}),
    "tiff xmp in single quotes": lambda n: as_format("TIFF", tiffinfo={700: xmp_of(n)}),
    "tiff xmp of no type": lambda n: as_format("TIFF", tiffinfo=untyped_tag(700, xmp_of(n))),
    "tiff and stale xmp": lambda n: as_format("TIFF", tiffinfo={0x0112: n, 700: xmp_of(6)}),
    "avif": lambda n: as_format("AVIF", exif=exif_of(n)),
}


def needs_avif():
    if "avif" not in features.get_supported():
        pytest.skip("this Pillow has no AVIF")


@pytest.mark.parametrize("place", STATED)
def test_a_picture_is_upright_wherever_it_states_its_orientation(place):
    if place == "avif":
        needs_avif()
    stored = np.asarray(pillow_rgb(STATED[place](1))) if place[:4] in ("jpeg", "avif") else PIXELS
    for orientation, turn in UPRIGHT.items():
        assert_array_equal(shown(STATED[place](orientation)), turn(stored))


def test_damaged_metadata_costs_no_picture():
    kinds = (b"eXIf", b"iCCP", b"iTXt", b"zTXt")
    for kind in kinds:
        for body in (
            b"",
            b"XML:com.adobe.xmp\0",
            b"Raw profile type exif\0\0x",
            b"a\0\0" + zlib.compress(b"RGB " * 50),
        ):
            assert_array_equal(shown(png_with(chunk(kind, body))), PIXELS)
    for odd in (chunk(b"gAMA", bytes(4)), chunk(b"cHRM", bytes(32)), chunk(b"cHRM", b"\1" * 32)):
        assert_array_equal(shown(png_with(odd)), PIXELS)


def keyed_png(depth, channels, samples, key):
    """One row of two pixels, of which the first has the transparent colour."""
    bits = "".join(f"{sample:0{depth}b}" for sample in samples)
    row = int(bits.ljust(-(-len(bits) // 8) * 8, "0"), 2).to_bytes(-(-len(bits) // 8))
    transparent = chunk(b"tRNS", struct.pack(f">{channels}H", *key))
    return png_file(header(1, 2, channels, depth), transparent, chunk(b"IDAT", zlib.compress(b"\0" + row)))


def two_pixels(mode, values, palette=None):
    image = Image.frombytes(mode, (2, 1), bytes(values))
    if palette:
        image.putpalette(palette)
    return image


INK = two_pixels("RGBA", [0, 0, 0, 0, 0, 0, 0, 255])
INDEXED = two_pixels("P", [0, 1], [9, 9, 9, 0, 0, 0])
TRANSPARENT = {
    **{format: saved(INK, format, lossless=True) for format in ("PNG", "WEBP", "TIFF", "JPEG2000")},
    "grey and alpha": saved(INK.convert("LA")),
    "palette entry": saved(INDEXED, transparency=0),
    "palette alphas": saved(INDEXED, transparency=b"\0\xff"),
    "gif": saved(INDEXED, "GIF", transparency=0),
    **{f"{depth}-bit grey key": keyed_png(depth, 1, [1, 0], [1]) for depth in (1, 2, 4, 8)},
    "16-bit grey key": keyed_png(16, 1, [0x8000, 1], [0x8000]),
    "rgb key": keyed_png(8, 3, [0, 1, 0, 0, 0, 0], [0, 1, 0]),
    "16-bit rgb key that differs in a low byte": keyed_png(16, 3, [0, 1, 0, 0, 2, 0], [0, 1, 0]),
}


@pytest.mark.parametrize("kind", TRANSPARENT)
def test_black_ink_on_any_kind_of_transparency_is_ink_on_the_background(kind):
    data = TRANSPARENT[kind]
    assert shown(data).tolist() == [[[255, 255, 255], [0, 0, 0]]]
    assert shown(data, background="#102030").tolist() == [[[16, 32, 48], [0, 0, 0]]]
    assert_array_equal(shown(data, background=None), load_rgb(data, MAX_PIXELS))


def test_partial_alpha_blends_in_every_form_of_a_picture():
    alpha = PIXELS[..., :1][::-1]
    rgba = np.dstack([PIXELS, alpha])
    expected = PIXELS * (alpha / 255) + np.array([255, 0, 100]) * (1 - alpha / 255)
    image = Image.fromarray(rgba)
    for picture in (rgba, image, saved(image), image.convert("RGBa")):
        assert_allclose(view_picture(picture, Viewing(background=(255, 0, 100)), MAX_PIXELS), expected, atol=1.5)
    assert_array_equal(image, rgba)


@pytest.mark.parametrize("color", ["nope", "#0008", (1, 2), (0, 0, 256), 7])
def test_a_background_that_is_no_opaque_colour_is_refused(color):
    with pytest.raises(ConfigError, match="background must be a colour"):
        Viewing(background=color)


def srgb_levels(linear):
    linear = np.clip(linear, 0, 1)
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def srgb_light(levels):
    return np.where(levels <= 10, levels / 255 / 12.92, ((levels / 255 + 0.055) / 1.055) ** 2.4)


def profile_of(name):
    with (files("skimage") / "data" / name).open("rb") as file:
        return Image.open(file).info["icc_profile"]


def from_adobe(levels):
    return srgb_levels((levels / 255) ** (563 / 256) @ np.transpose(ADOBE_TO_SRGB))


def assert_close(found, expected):
    """Near black, sRGB's curve is so steep that a rounding in linear light is several levels."""
    assert_allclose(srgb_light(found.astype(float)), srgb_light(expected), atol=0.002, rtol=0.02)


def bmp_with(profile):
    plain = as_format("BMP")
    rows = plain[54:]
    fields = struct.pack("<I", 124) + plain[18:54] + bytes(16) + b"DEBM" + bytes(52)
    fields += struct.pack("<III", 124 + len(rows), len(profile), 0)
    return b"BM" + struct.pack("<I4xI", 138 + len(rows), 138) + fields + rows + profile


def jp2_with(profile):
    plain = as_format("JPEG2000")
    outer, inner = plain.index(b"jp2h") - 4, plain.index(b"colr") - 4
    box = struct.pack(">I4sB2x", 11 + len(profile), b"colr", 2) + profile
    length = int.from_bytes(plain[outer : outer + 4]) - 15 + len(box)
    return plain[:outer] + length.to_bytes(4) + plain[outer + 4 : inner] + box + plain[inner + 15 :]


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF", "AVIF", "BMP", "JPEG2000"])
def test_adobe_rgb_becomes_srgb(format):
    if format == "AVIF":
        needs_avif()
    profile = profile_of("rocket.jpg")
    data = {"BMP": bmp_with, "JPEG2000": jp2_with}.get(format, lambda p: as_format(format, icc_profile=p))(profile)
    stored = np.asarray(pillow_rgb(data))
    assert np.abs(from_adobe(stored) - stored).max() > 30
    assert_close(shown(data), from_adobe(stored))
    assert_array_equal(shown(data, colors="stored"), stored)


def test_a_colour_space_that_is_only_named_becomes_srgb():
    p3 = srgb_levels(srgb_light(PIXELS) @ np.transpose(P3_TO_SRGB))
    corners = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
    linear = chunk(b"gAMA", (100_000).to_bytes(4))
    assert_close(shown(png_with(chunk(b"cICP", bytes([12, 13, 0, 1])))), p3)
    assert_close(shown(png_with(chunk(b"cHRM", corners))), p3)
    assert_close(shown(png_with(linear)), srgb_levels(PIXELS / 255))
    assert_array_equal(shown(png_with(linear, chunk(b"sRGB", b"\0"))), PIXELS)
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    camera = as_format("JPEG", exif=exif.tobytes())
    assert_close(shown(camera), from_adobe(np.asarray(pillow_rgb(camera))))


def test_an_avif_is_converted_by_its_numbers_and_hdr_is_reported():
    needs_avif()
    plain = as_format("AVIF")
    at = plain.index(b"colrnclx") + 8
    p3, hdr = (plain[:at] + struct.pack(">HH", *numbers) + plain[at + 4 :] for numbers in ((12, 13), (9, 16)))
    assert_array_equal(shown(plain), pillow_rgb(plain))
    assert_close(shown(p3), srgb_levels(srgb_light(np.asarray(pillow_rgb(p3))) @ np.transpose(P3_TO_SRGB)))
    for data in (hdr, png_with(chunk(b"cICP", bytes([9, 16, 0, 1])))):
        with pytest.raises(ImageError, match=r"HDR picture \(PQ\)"):
            shown(data)
        assert_array_equal(shown(data, colors="stored"), pillow_rgb(data))


def test_a_grey_profile_is_applied_and_one_for_other_channels_is_not():
    profile = profile_of("page.png")
    at = profile.index(b"curv")
    light = np.frombuffer(profile, ">u2", int.from_bytes(profile[at + 8 : at + 12]), at + 12) / 0xFFFF
    ramp = Image.fromarray(np.arange(256, dtype=np.uint8)[None])
    assert_close(shown(saved(ramp, icc_profile=profile))[0, :, 0], srgb_levels(light))
    assert_array_equal(shown(as_format("PNG", icc_profile=profile)), PIXELS)


def test_what_says_srgb_keeps_its_pixels_and_the_fast_route(no_detour):
    (photo,) = photo_crops(1, 32)
    text = PngImagePlugin.PngInfo()
    text.add_text("parameters", "a prompt")
    text.add(b"gAMA", (45455).to_bytes(4))
    for options in ({}, {"icc_profile": profile_of("astronaut.png")}, {"pnginfo": text, "exif": exif_of(1)}):
        assert is_plain_png(saved(photo, **options))
        assert_array_equal(shown(saved(photo, **options)), photo)


def tiff_of(samples, **tags):
    return saved(Image.fromarray(np.array([samples[0]], samples[1])), "TIFF", **tags)


def retagged(data, tag, old, new):
    return data.replace(struct.pack("<HHIH", tag, 3, 1, old), struct.pack("<HHIH", tag, 3, 1, new))


DEEP = {
    "16 bits": tiff_of(([0, 0x8000, 0xFFFF], np.uint16)),
    "16 bits, white is zero": retagged(tiff_of(([0xFFFF, 0x7FFF, 0], np.uint16)), 262, 1, 0),
    "12 bits": retagged(tiff_of(([0x0800, 0xFF00, 0xF0], np.uint16)), 258, 16, 12),
    "31 bits": tiff_of(([0, 2**30, 2**31 - 1], np.int32)),
    "32 bits": retagged(tiff_of(([0, -(2**31), -1], np.int32)), 339, 2, 1),
    "floats to 1": tiff_of(([-0.01, 0.501, 1.02], np.float32)),
    "floats to 255": tiff_of(([0, 128.2, 255], np.float32)),
    "10-bit pgm": b"P5 3 1 1023\n" + struct.pack(">3H", 0, 512, 1023),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_and_float_samples_are_scaled(kind):
    assert shown(DEEP[kind]).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (([-1, 0, 1], np.float32), "floats from -1 to 1"),
        (([0, 4.5], np.float32), "floats from 0 to 4.5"),
        (([0, np.nan], np.float32), "floats from nan"),
        (([-1000, 3000], np.int32), "from -1,000 to 3,000"),
        (([0, 255], np.int32), "all be black"),
        (([0, 200], np.uint16), "all be black"),
    ],
)
def test_samples_with_no_agreed_white_are_reported(samples, message):
    with pytest.raises(ImageError, match=message):
        shown(tiff_of(samples))
    assert_array_equal(shown(tiff_of(samples), colors="stored"), load_rgb(tiff_of(samples), MAX_PIXELS))


def test_the_first_releases_viewing_only_turns_by_exif():
    for data in (*TRANSPARENT.values(), *DEEP.values(), STATED["png xmp"](6), STATED["png hex exif"](6)):
        assert_array_equal(view(data, AS_FIRST_RELEASED, MAX_PIXELS), load_rgb(data, MAX_PIXELS))
    assert_array_equal(view(STATED["png exif"](6), AS_FIRST_RELEASED, MAX_PIXELS), UPRIGHT[6](PIXELS))


def test_one_batch_may_hold_viewed_and_stored_images(decoder):
    out = np.empty((2, 3, 1, 2), np.uint8)
    placements = [Placement((1, 2), 0, 0, False)] * 2
    decode_into([TRANSPARENT["PNG"]] * 2, placements, out, max_pixels=MAX_PIXELS, viewings=[None, Viewing()])
    assert out[:, 0, 0].tolist() == [[0, 0], [255, 0]]


def test_an_opened_file_is_shown_as_its_bytes_are():
    for data in (STATED["jpeg xmp"](6), STATED["png exif"](8), as_format("PNG", icc_profile=profile_of("rocket.jpg"))):
        assert_array_equal(view_picture(Image.open(io.BytesIO(data)), Viewing(), MAX_PIXELS), shown(data))
