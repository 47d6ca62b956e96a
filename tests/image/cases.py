"""Random PNGs, JPEGs and placements, and what Pillow makes of them. The fuzzer uses these too."""

import io
import itertools
import struct
import zlib
from unittest import mock

import numpy as np
from PIL import Image, ImageFile

from torch_i1.image import Placement, decode_into, scaled_size

MAX_PIXELS = 100_000_000
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
ALL_FILTERS = (0, 1, 2, 3, 4)


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def header(height, width, channels=3, depth=8):
    return chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, COLOUR_TYPES[channels], 0, 0, 0))


def png_file(*chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + chunk(b"IEND")


def filtered_rows(rng, height, width, channels=3, filters=ALL_FILTERS):
    """Any residuals make a valid image. Small ones give Paeth's ties, and extreme ones its overflows."""
    levels = (np.arange(256), [0, 0, 1, 2, 254, 255], [0, 127, 128, 255])[rng.integers(3)]
    rows = rng.choice(np.array(levels, np.uint8), (height, 1 + width * channels))
    rows[:, 0] = rng.choice(filters, height)
    return rows.tobytes()


def split_stream(rng, stream):
    cuts = [0, *sorted(rng.integers(len(stream) + 1, size=rng.integers(5))), len(stream)]
    return [chunk(b"IDAT", stream[start:end]) for start, end in itertools.pairwise(cuts)]


def random_png(rng, height, width, channels=3, filters=ALL_FILTERS):
    strategy = (zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE)[rng.integers(4)]
    deflater = zlib.compressobj(int(rng.integers(3)), wbits=int(rng.integers(9, 16)), strategy=strategy)
    stream = deflater.compress(filtered_rows(rng, height, width, channels, filters)) + deflater.flush()
    return png_file(header(height, width, channels), *split_stream(rng, stream))


def random_placement(rng, original, longest=90):
    """A placement and its window's size: unscaled, scaled as the loader does it, or stretched."""
    size = tuple(int(side) for side in rng.integers(1, longest, 2))
    scaled = (original, scaled_size(original, size), size, (original[0], size[1]), (size[0], original[1]))
    scaled = scaled[rng.integers(len(scaled))]
    window = [min(side, int(rng.integers(1, 2 * longest))) for side in scaled]
    top, left = (int(rng.integers(side - kept + 1)) for side, kept in zip(scaled, window, strict=True))
    return Placement(scaled, top, left, bool(rng.integers(2))), tuple(window)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def random_jpeg(rng, height, width):
    """Noise in blocks of any size, in any of the forms that the extension takes."""
    coarse = rng.integers(256, size=(rng.integers(1, height + 1), rng.integers(1, width + 1), 3), dtype=np.uint8)
    image = Image.fromarray(coarse).resize((width, height)).convert(rng.choice(["RGB", "RGB", "L"]))
    options = {"quality": int(rng.integers(1, 96)), "comment": b"words" * int(rng.integers(2))}
    options |= {"progressive": rng.random() < 0.3, "restart_marker_blocks": int(rng.choice([0, 0, 3]))}
    if image.mode == "RGB":
        options |= {"keep_rgb": True} if rng.random() < 0.1 else {"subsampling": int(rng.integers(3))}
    # Pillow must hold all of a progressive or optimized file in one buffer, and its guess is too small for some noise.
    with mock.patch.object(ImageFile, "MAXBLOCK", ImageFile.MAXBLOCK + 8 * height * width):
        return saved(image, "JPEG", **options)


def mutate(rng, data, head=40):
    """Half of the changes fall in the first ``head`` bytes, since headers matter most."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = int(rng.integers(min(len(data), rng.choice([head, 1 << 30])) + 1))
        match rng.integers(5):
            case 0:
                data[at : at + 1] = bytes(byte ^ 1 << rng.integers(8) for byte in data[at : at + 1])
            case 1:
                data[at : at + 4] = struct.pack(">I", rng.choice([0, 1, 0xFFFF, 1 << 16, 2**31, 2**32 - 1]))
            case 2:
                data[at:at] = rng.bytes(rng.integers(1, 9))
            case 3:
                del data[at : at + rng.integers(1, 9)]
            case 4:
                del data[max(at, len(data) - rng.integers(1, 40)) :]
    return bytes(data)


def pillow_rgb(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def pillow_window(data, placement, window, resample="lanczos"):
    (height, width), top, left, flip = placement
    image = pillow_rgb(data).resize((width, height), Image.Resampling[resample.upper()])
    image = image.crop((left, top, left + window[1], top + window[0]))
    if flip:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(image).transpose(2, 0, 1)


def decode_one(data, placement, window, dtype=np.uint8, max_pixels=MAX_PIXELS, **options):
    out = np.empty((3, *window), dtype)
    [error] = decode_into([data], [placement], [out], max_pixels=max_pixels, **options)
    if error:
        raise error
    return out
