"""Times the image layer on one thread, beside Pillow and beside inflating alone.

Run it from the repository's root: python -m benchmarks.decode. It fails if a target is missed.
"""

import argparse
import io
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import Image

from benchmarks._data import Format, encode
from benchmarks._inflating import inflate_all, stream_of
from tests.support.photos import photo_crops
from torch_i1.image import Placement, convert_into, decode_into, decoder_name, image_size, scaled_size

MAX_PIXELS = 100_000_000
BATCH_PIXELS = 64 * 256 * 256
IMAGES_PER_CALL = 8

Work = Callable[[], object]


def inflating(images: list[bytes], side: int) -> Work:
    return partial(inflate_all, [stream_of(image) for image in images], side, bytearray())


def with_torch_i1(images: list[bytes], batch: np.ndarray) -> Work:
    def work() -> None:
        for start in range(0, len(images), IMAGES_PER_CALL):
            part = images[start : start + IMAGES_PER_CALL]
            sizes = [scaled_size(image_size(data, max_pixels=MAX_PIXELS), batch.shape[2:]) for data in part]
            placements = [Placement(size, 0, 0, False) for size in sizes]
            decode_into(part, placements, batch[start : start + len(part)], max_pixels=MAX_PIXELS)

    return work


def with_pillow(images: list[bytes], batch: torch.Tensor) -> Work:
    def work() -> None:
        for data, out in zip(images, batch, strict=True):
            image = Image.open(io.BytesIO(data))
            if image.size != out.shape[1:]:
                image = image.resize(out.shape[1:], Image.Resampling.LANCZOS)
            out.copy_(torch.from_numpy(np.array(image)).permute(2, 0, 1)).div_(127.5).sub_(1)

    return work


def microseconds_each(works: list[Work], count: int, rounds: int) -> list[float]:
    """Median CPU times. The works take turns, so that a disturbance reaches all of them."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, own_times in zip(works, times, strict=True):
            start = time.thread_time()
            work()
            own_times.append(time.thread_time() - start)
    return [statistics.median(own_times) / count * 1e6 for own_times in times]


def report(claim: str, met: bool) -> bool:
    print(f"    {claim}: {'met' if met else 'MISSED'}")
    return met


def compare(format: Format, side: int, size: int, rounds: int) -> bool:
    images = [encode(image, format) for image in photo_crops(BATCH_PIXELS // side**2, side)]
    ours, pillows = torch.zeros(2, len(images), 3, size, size)
    works = [with_torch_i1(images, ours.numpy()), with_pillow(images, pillows)]
    if format == "PNG":
        works.append(inflating(images, side))
    own, pillow, *inflate = microseconds_each(works, len(images), rounds)
    if not torch.equal(ours, pillows):
        sys.exit("The pixels differ from Pillow's.")

    kilobytes = statistics.mean(map(len, images)) / 1000
    print(f"{format} {side} -> {size} px, {kilobytes:,.0f} KB: {own:,.0f} µs; Pillow {pillow:,.0f} µs")
    if inflate and side == size:
        ratio = own / inflate[0]
        return report(f"{ratio:.2f} times the {inflate[0]:,.0f} µs of inflating, target at most 1.4", ratio <= 1.4)
    target = 3 if format == "PNG" else 1  # Both sides spend the same time inside Pillow's JPEG decoder.
    return report(f"{pillow / own:.1f} times Pillow's speed, target over {target}", pillow / own > target)


def bound_gil_time(rounds: int) -> bool:
    """The time with the GIL does not depend on an image's size, so all the time of a tiny one bounds it."""
    # Uncompressed, or most of that time would go to filling the inflater's tables, which needs no GIL.
    images = [encode(Image.new("RGB", (1, 1)), "PNG", compress_level=0) for _ in range(1024)]
    batch = np.zeros((len(images), 3, 1, 1), np.float32)
    placements, outputs = [Placement((1, 1), 0, 0, False)] * IMAGES_PER_CALL, list(batch[:IMAGES_PER_CALL])

    def work() -> None:
        for start in range(0, len(images), IMAGES_PER_CALL):
            decode_into(images[start : start + IMAGES_PER_CALL], placements, outputs, max_pixels=MAX_PIXELS)

    sizing, decoding = microseconds_each(
        [lambda: [image_size(data, max_pixels=MAX_PIXELS) for data in images], work], len(images), rounds
    )
    print(f"PNG of one pixel: image_size {sizing:.2f} µs; decode_into {decoding:.2f} µs")
    return report(f"under {sizing + decoding:.1f} µs with the GIL, target at most 4", sizing + decoding <= 4)


def time_conversion(rounds: int) -> None:
    pixels = torch.randint(256, (64, 3, 256, 256), dtype=torch.uint8)
    out = torch.zeros(pixels.shape)
    works = [lambda: convert_into(pixels.numpy(), out.numpy()), lambda: out.copy_(pixels).div_(127.5).sub_(1)]
    own, plain = microseconds_each(works, len(pixels), rounds)
    print(f"uint8 -> float32, 256 px: {own:,.0f} µs; torch, in place, {plain:,.0f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print(f"Decoder: {decoder_name()}. CPU time for one image, to float32, median of {rounds} rounds.")
    works: list[tuple[Format, int, int]] = [
        ("PNG", 256, 256),
        ("PNG", 512, 512),
        ("PNG", 1024, 1024),
        ("PNG", 512, 256),
    ]
    works += [("JPEG", 256, 256), ("JPEG", 512, 256)]
    met = [compare(*work, rounds) for work in works] + [bound_gil_time(rounds)]
    time_conversion(rounds)
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
