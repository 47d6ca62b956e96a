"""From a picture in any form to the pixels that a record holds."""

import os
import re
import stat
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from torch_i1.base import checks
from torch_i1.errors import ImageError
from torch_i1.image.decode import decode_rgb, place_into
from torch_i1.image.geometry import Placement, have_one_shape
from torch_i1.image.header import check_pixels
from torch_i1.image.quiet import silence_warnings
from torch_i1.image.viewing import Viewing, is_plain_png, view, view_loaded

Picture: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | Any
"""A file's path or bytes, a Pillow image, a uint8 array of (height, width[, channels]), or a tensor as yielded."""

# What the image layer advises the loader's users.
_LOADER_ADVICE = re.compile(r'(?: Replace the record)?, or pass on_error="skip"')


def view_picture(picture: Picture, viewing: Viewing, max_pixels: int) -> Image.Image:
    """``view`` of a picture in any form."""
    if (data := file_of(picture)) is not None:
        if is_plain_png(data):  # Our decoder is three times as quick as Pillow's.
            return Image.fromarray(decode_rgb(data, max_pixels=max_pixels))
        return view(data, viewing, max_pixels)
    image = picture if isinstance(picture, Image.Image) else _from_array(picture)
    check_pixels(image.height, image.width, max_pixels)
    with silence_warnings():
        try:
            image.load()
            if not image.width * image.height:
                raise ValueError("it has no pixels")
            return view_loaded(image, viewing)
        except ImageError:
            raise
        except Exception as error:  # Pillow's plugins raise a dozen types on damaged files.
            raise ImageError(f"the image cannot be decoded ({error}).") from None


def file_of(picture: Picture) -> bytes | None:
    """None for a picture that is decoded already."""
    if isinstance(picture, str | os.PathLike):
        return read_file(picture)
    return bytes(picture) if isinstance(picture, bytes | bytearray | memoryview) else None


def check_same_shape(size: tuple[int, int], first: tuple[int, int]) -> None:
    """Pictures of different shapes would be cropped to different parts of the scene. Sizes are Pillow's."""
    if not have_one_shape(first[::-1], size[::-1]):
        raise ImageError(
            f"it is {size[0]} x {size[1]} pixels and the record's first image is {first[0]} x {first[1]}, "
            "so no crop fits both. Give them one aspect ratio."
        )


def fit(
    image: Image.Image, scaled: tuple[int, int], window: tuple[int, int], *, resample: str, max_pixels: int
) -> Image.Image:
    """Resize to ``scaled`` and keep the ``window`` at its centre, as the loader does. Both are (height, width)."""
    if image.size[::-1] == scaled == window:
        return image
    check_pixels(*scaled, max_pixels, "once resized, the image would be")
    placement = Placement(scaled, (scaled[0] - window[0]) // 2, (scaled[1] - window[1]) // 2, flip=False)
    planes = np.empty((3, *window), np.uint8)
    place_into(image, placement, planes, max_pixels=max_pixels, resample=resample)
    return Image.merge("RGB", [Image.fromarray(plane) for plane in planes])


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Reading a pipe would wait for ever.
            raise ImageError("it is a folder, a pipe or a device, not a file.")
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        raise ImageError(f"the file cannot be read: {getattr(error, 'strerror', error)}.") from None


def without_loader_advice(error: Exception) -> str:
    return _LOADER_ADVICE.sub("", str(error)).rstrip(".")


def _from_array(value: Any) -> Image.Image:
    is_tensor = hasattr(value, "detach")
    if not str(getattr(value, "dtype", "")).endswith("uint8"):
        found = getattr(value, "dtype", type(value).__name__)
        raise checks.wrong("An image", "a path, a file's bytes, a Pillow image or uint8 pixels", found)
    pixels = np.asarray(value.detach().cpu() if is_tensor else value)
    shape = pixels.shape
    if pixels.ndim == 3:
        pixels = pixels.transpose(1, 2, 0) if is_tensor else pixels
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        layout = "(channels, height, width)" if is_tensor else "(height, width, channels)"
        raise checks.wrong("An image's shape", f"{layout} with 1, 3 or 4 channels", shape)
    return Image.fromarray(pixels)
