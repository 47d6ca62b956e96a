"""Pictures as a viewer shows them: upright, in sRGB, with 8 bits, and flattened onto a background.

``pack`` and raw sources see pictures this way. The images in TFRecords are taken as stored, by ``load_rgb``.
"""

import struct
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from PIL import ExifTags, Image, ImageColor
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from torch_i1.base import checks
from torch_i1.errors import ImageError
from torch_i1.image.color_spaces import stated_profile
from torch_i1.image.deep_samples import to_eight_bits
from torch_i1.image.header import JPEG_SIGNATURE, PNG_SIGNATURE, Encoded, declared_size, may_have_metadata
from torch_i1.image.orientation import SWAP_SIDES, pillows_turn, stated_turn
from torch_i1.image.pillow import copy_as_rgb, load_pixels, open_image
from torch_i1.image.png_chunks import png_info
from torch_i1.image.quiet import silence_warnings
from torch_i1.image.srgb import find_transform, to_srgb
from torch_i1.image.transparency import alpha_of, alpha_of_png_color

Color: TypeAlias = str | Sequence[int]

COLORS = ("srgb", "stored")
ORIENTATIONS = ("any", "exif")
# A PNG's bit depth and colour type, for 8-bit grey and RGB.
_PLAIN_PNG_MODES = {b"\x08\x00": "L", b"\x08\x02": "RGB"}
_PLAIN_JPEG_INFO = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi", "progressive", "progression"}
_HEADER_BYTES = 2**16


def _rgb(color: object) -> tuple[int, ...] | None:
    if color is None:
        return None
    with suppress(ValueError):
        levels = ImageColor.getrgb(color) if isinstance(color, str) else color
        if isinstance(levels, Sequence) and len(levels) == 3 and all(level in range(256) for level in levels):
            return tuple(map(int, levels))
    raise checks.wrong("background", 'a colour such as "white", "#808080" or (0, 0, 0), or None', color)


@dataclass(frozen=True, kw_only=True)
class Viewing:
    """How pictures are turned into RGB.

    Args:
        background: What shows through transparency: a CSS colour or (red, green, blue). None drops the alpha, which
            bares whatever colours the file hides under it.
        colors: ``"stored"`` ignores profiles and gamma, and cuts deep samples as the loader does for TFRecords.
        orientation: ``"exif"`` ignores one that a PNG states in a text chunk.
    """

    background: Color | None = (255, 255, 255)
    colors: str = "srgb"
    orientation: str = "any"

    def __post_init__(self) -> None:
        object.__setattr__(self, "background", _rgb(self.background))
        checks.choice("colors", self.colors, COLORS)
        checks.choice("orientation", self.orientation, ORIENTATIONS)


AS_FIRST_RELEASED = Viewing(background=None, colors="stored", orientation="exif")
"""What ``pack`` did in version 0.1."""


def view(data: Encoded, viewing: Viewing, max_pixels: int, draft: tuple[int, ...] | None = None) -> Image.Image:
    """A file's first frame, as RGB. Raises ImageError if it is bad, or has no one look in sRGB.

    ``draft`` is as in ``load_rgb``, and is a size of the upright picture.
    """
    data = bytes(data)
    with open_image(data, max_pixels) as image:
        info = _info(data, image)
        turn = _turn(image, info, viewing)
        if draft and isinstance(image, JpegImageFile):
            height, width = draft
            image.draft(None, (height, width) if turn in SWAP_SIDES else (width, height))
        load_pixels(image)
        if image.format == "JPEG" and image.mode == "RGB" and _PLAIN_JPEG_INFO.issuperset(info):
            return image  # As in most of a dataset from the web. Finding that out step by step costs 5% of a decode.
        if viewing.background is None:
            alpha = None
        elif "tRNS" in info and image.mode in ("1", "L", "I;16", "RGB"):
            alpha = alpha_of_png_color(data, image, info["tRNS"])
        else:
            alpha = alpha_of(image)
        shown = _render(image, info, alpha, turn, viewing)
        has_more = _has_more_frames(image, data, max_pixels)
    if has_more:
        warnings.warn("Some pictures are animations or have several pages. Only the first is used.", stacklevel=1)
    return shown


def view_loaded(image: Image.Image, viewing: Viewing) -> Image.Image:
    """``view`` of a Pillow image, which is not changed. Its ``info`` stands in for the file's metadata."""
    turn = pillows_turn(image) or (stated_turn(image.info) if viewing.orientation == "any" else None)
    alpha = None if viewing.background is None else alpha_of(_straight(image))
    return _render(image, image.info, alpha, turn, viewing)


def viewed_size(data: Encoded, viewing: Viewing, max_pixels: int) -> tuple[int, int]:
    """The (height, width) that ``view`` gives, without decoding. A PNG or a WebP may state its orientation last."""
    height, width = declared_size(data)
    if 0 < height * width <= max_pixels and (is_plain_png(data) or not may_have_metadata(data)):
        return height, width
    with open_image(data, max_pixels) as image:
        turn = _turn(image, _info(bytes(data), image), viewing)
        if isinstance(image, TiffImageFile) and ExifTags.Base.Orientation not in image.tag_v2:
            # Pillow's size allows for the tag, but not for the XMP that it also obeys.
            turn = pillows_turn(image) if turn is None else turn
        return image.size if turn in SWAP_SIDES else image.size[::-1]


def is_plain_png(data: Encoded) -> bool:
    """Whether this is a still PNG that looks as it is stored, under any ``Viewing``. It is quick, and never raises."""
    if data[:8] != PNG_SIGNATURE or not (mode := _PLAIN_PNG_MODES.get(bytes(data[24:26]))):
        return False
    if not (info := png_info(data)):
        return True
    with silence_warnings(), suppress(Exception):  # ``view`` says what is wrong.
        return not info.keys() & {"tRNS", "acTL"} and stated_turn(info) is None and not _changes_colors(info, mode)
    return False


def looks_as_stored(data: bytes, viewing: Viewing, max_pixels: int) -> bool:
    """Whether ``view`` gives what ``load_rgb`` does. It decodes only a picture that may have transparent pixels."""
    if is_plain_png(data) or (data.startswith(JPEG_SIGNATURE) and not may_have_metadata(data)):
        return True
    with open_image(data, max_pixels) as image:
        info = _info(data, image)
        if _turn(image, info, viewing) is not None:
            return False
        if viewing.colors == "srgb" and (image.mode.startswith(("I", "F")) or _changes_colors(info, image.mode)):
            return False
        if viewing.background is None or not image.has_transparency_data:
            return True
        return "tRNS" not in info and alpha_of(load_pixels(image)) is None


def _has_more_frames(image: Image.Image, data: bytes, max_pixels: int) -> bool:
    if image.format != "GIF":  # An MPO is a phone's JPEG, whose second picture is a preview or a gain map.
        return image.format != "MPO" and getattr(image, "is_animated", False)
    # A GIF does not count its frames, and the search for the next would unload this one.
    with suppress(ImageError), open_image(data, max_pixels) as again:
        return getattr(again, "is_animated", False)
    return False


def _render(
    image: Image.Image,
    info: Mapping[Any, Any],
    alpha: Image.Image | None,
    turn: Image.Transpose | None,
    viewing: Viewing,
) -> Image.Image:
    if viewing.colors == "srgb":
        shown = to_srgb(to_eight_bits(_straight(image)), stated_profile(info))
    else:
        shown = image if image.mode == "RGB" else copy_as_rgb(image)
    if alpha is not None:
        assert isinstance(viewing.background, tuple)
        shown = Image.composite(shown, Image.new("RGB", shown.size, viewing.background), alpha)
    return shown if turn is None else shown.transpose(turn)


def _straight(image: Image.Image) -> Image.Image:
    """Colours that were multiplied by their alpha are divided by it again."""
    return image.convert(image.mode.upper()) if image.mode in ("La", "RGBa") else image


def _turn(image: Image.Image, info: Mapping[Any, Any], viewing: Viewing) -> Image.Transpose | None:
    """What is left to do once Pillow has loaded the image. Ask before that, since loading a TIFF turns it."""
    if image.format == "TIFF" and (viewing.orientation == "exif" or ExifTags.Base.Orientation in image.getexif()):
        return None
    if viewing.orientation == "any":
        return stated_turn(info)
    return stated_turn({"exif": info.get("exif")}) if image.format == "PNG" else pillows_turn(image)


def _changes_colors(info: Mapping[Any, Any], mode: str) -> bool:
    return (profile := stated_profile(info)) is not None and find_transform(profile, mode) is not None


def _info(data: bytes, image: Image.Image) -> Mapping[Any, Any]:
    """Pillow's ``info``, with the colour spaces that it does not report."""
    if image.format == "PNG":
        return png_info(data)
    if isinstance(xmp := image.info.get("xmp"), tuple):  # So Pillow 11 gives a TIFF tag of the type UNDEFINED.
        return {**image.info, "xmp": xmp[0]}
    if image.format == "AVIF" and not image.info.get("icc_profile"):
        if (at := data.find(b"colrnclx", 0, _HEADER_BYTES)) > 0:  # Two 16-bit numbers follow, as in a PNG's cICP.
            return {**image.info, "cICP": data[at + 9 : at + 12 : 2]}
    elif image.format == "JPEG2000" and (at := data.find(b"colr\x02", 0, _HEADER_BYTES)) > 0:
        return {**image.info, "icc_profile": data[at + 7 : at - 4 + int.from_bytes(data[at - 4 : at])]}
    elif image.format == "BMP" and data[14] == 124 and data[70:74] == b"DEBM":  # Version 5, with a profile.
        start, size = struct.unpack_from("<II", data, 126)
        return {**image.info, "icc_profile": data[14 + start : 14 + start + size]}
    return image.info
