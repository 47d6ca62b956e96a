"""Feeds sound and damaged PNGs and JPEGs to a sanitized build of the extension. Start it with run.sh.

Damage is done at every layer, with the checksums above it mended, so that it gets past them. Whatever the
extension accepts must equal Pillow's result, and whatever it declines must leave the output untouched. The filters
that ``pack`` encodes with must equal NumPy's.
"""

import argparse
import itertools
import math
import sys
import time
import zlib
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

from tests.image import cases
from tests.image.batches import compare_batch
from torch_i1.image import native, png_filters
from torch_i1.image.pillow import load_rgb
from torch_i1.image.reference import ReferenceDecoder
from torch_i1.image.tuned import TunedDecoder

MAX_PIXELS = 1_000_000
JPEG_HEAD_BYTES = 200
CHUNK_KINDS = b"IHDR IDAT IEND PLTE tRNS gAMA cHRM sRGB pHYs tEXt iCCP eXIf acTL fcTL fdAT laNE prVt".split()


def make_png(rng, size, layer):
    def damaged(name, data):
        return cases.mutate(rng, data) if layer == name else data

    channels = int(rng.choice([1, 3, 4]))
    filters = rng.choice(5, rng.integers(1, 8))
    rows = damaged("rows", cases.filtered_rows(rng, *size, channels, filters))
    stream, hints = zlib.compress(rows, rng.integers(4)), []
    if rows and rng.random() < 0.3:
        blocks, body = native.deflate_in_lanes(rows)
        stream, hints = stream[:2] + blocks + stream[-4:], [cases.chunk(b"laNE", damaged("chunks", body))]
    header = cases.chunk(b"IHDR", damaged("header", cases.header(*size, channels)[8:-4]))
    chunks = [header, *hints, *cases.split_stream(rng, damaged("stream", stream))]
    if layer == "chunks":
        body = rng.bytes(rng.choice([0, 1, 2, 4, 6, 8, 9, 13, 26, 32]))
        chunks.insert(rng.integers(len(chunks) + 1), cases.chunk(CHUNK_KINDS[rng.integers(len(CHUNK_KINDS))], body))
    return damaged("file", cases.png_file(*chunks))


def make_jpeg(rng, size, layer):
    data = cases.random_jpeg(rng, *size)
    return data if layer == "none" else cases.mutate(rng, data, JPEG_HEAD_BYTES)


def run_case(seed, decoders):
    rng = np.random.default_rng(seed)
    size = tuple(int(side) for side in rng.integers(1, rng.permutation([rng.choice([4, 70, 700]), 70])))
    damaged_layer = rng.choice(["none", "none", "rows", "stream", "header", "chunks", "file"])
    data = (make_jpeg if rng.random() < 0.3 else make_png)(rng, size, damaged_layer)
    placement, window = cases.random_placement(rng, size)
    dtype = (np.uint8, np.float32, np.float16, np.uint16)[rng.integers(4)]
    decoder = decoders[rng.integers(len(decoders))]
    resample = ("lanczos", "bicubic", "bilinear")[rng.integers(3)]
    jpeg, draft = (("exact", None), ("scaled", window))[rng.integers(2)]

    out, too_large = np.zeros((3, *window), dtype), math.prod(placement.scaled) > MAX_PIXELS
    if decoder.decode_plain([data], [placement], out[None] if seed % 2 else [out], MAX_PIXELS, resample, jpeg):
        assert damaged_layer != "none" or too_large, "a sound image was declined"
        assert not out.any(), "a declined image was written"
        return "declined"
    assert not too_large, "a sliver was resized beyond max_pixels"
    image = load_rgb(data, MAX_PIXELS, draft)
    expected, placed = np.empty_like(out), np.zeros_like(out)
    ReferenceDecoder().place(image, placement, expected, MAX_PIXELS, resample)
    decoder.place(image, placement, placed, MAX_PIXELS, resample)
    assert out.tobytes() == placed.tobytes() == expected.tobytes(), "the pixels are not Pillow's"
    return "equal to Pillow"


def compare_filters(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(2 ** rng.integers(1, 9), size=rng.integers(1, [9, 200, 5]), dtype=np.uint8)
    from_c = png_filters.filter_rows(pixels)
    with mock.patch.object(png_filters, "native", None):
        assert np.array_equal(from_c, png_filters.filter_rows(pixels)), "the filtered rows are not NumPy's"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=60)
    parser.add_argument("seed", type=int, nargs="?", default=time.time_ns() // 1000)
    options = parser.parse_args()
    if b"__asan_init" not in Path(native.__file__).read_bytes():
        sys.exit(f"{native.__file__} is not a sanitized build. Use tests/fuzz/run.sh.")

    print(f"To repeat this run: tests/fuzz/run.sh {options.seconds:g} {options.seed}", flush=True)
    decoders = [
        TunedDecoder(),
        TunedDecoder(),
        TunedDecoder(vector=False),
        TunedDecoder(crc32=zlib.crc32),
    ]
    outcomes = Counter()
    deadline = time.process_time() + options.seconds
    for seed in itertools.count(options.seed):
        try:
            outcomes[run_case(seed, decoders)] += 1
            compare_filters(seed)
            if seed % 8 == 0:
                compare_batch(np.random.default_rng(seed), decoders[0])
        except Exception as error:
            error.add_note(f"To repeat this case: tests/fuzz/run.sh 0 {seed}")
            raise
        if time.process_time() > deadline:
            break
    print(", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()))


if __name__ == "__main__":
    main()
