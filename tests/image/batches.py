"""Float32 batches in whole cache lines, which the extension writes in ways of its own. The fuzzer uses them too."""

import math

import numpy as np

from tests.image import cases
from torch_i1.image import Placement

LINE_FLOATS, UNWRITTEN = 16, 7


def _random_row(rng, window):
    """An image, its placement, and whether it is sound."""
    scaled = tuple(side + int(rng.choice([0, 0, 5, 40])) for side in window)
    size = scaled if rng.random() < 0.7 else tuple(int(side) for side in rng.integers(1, 90, 2))
    top, left = (int(rng.integers(side - kept + 1)) for side, kept in zip(scaled, window, strict=True))
    channels = int(rng.choice([1, 3, 4]))
    data = cases.random_jpeg(rng, *size) if rng.random() < 0.3 else cases.random_png(rng, *size, channels)
    is_sound = rng.random() < 0.8
    if not is_sound:
        # Either is decoded to its end before the damage shows.
        data = data[:-3] if data[0] == 0xFF else data[:8] + cases.header(size[0] + 1, size[1], channels) + data[33:]
    return data, Placement(scaled, top, left, rng.random() < 0.3), is_sound


def compare_batch(rng, decoder):
    """Each sound image must have Pillow's pixels. The others' rows, and the memory around, must be untouched."""
    window = int(rng.integers(1, 70)), LINE_FLOATS * int(rng.integers(1, 5))
    rows = [_random_row(rng, window) for _ in range(rng.integers(1, 6))]
    count = len(rows) * 3 * math.prod(window)
    memory = np.full(count + 3 * LINE_FLOATS, UNWRITTEN, np.float32)
    start = LINE_FLOATS + -memory.ctypes.data // 4 % LINE_FLOATS
    expected = memory.copy()
    batch, wanted = (each[start : start + count].reshape(-1, 3, *window) for each in (memory, expected))
    for out, (data, placement, is_sound) in zip(wanted, rows, strict=True):
        if is_sound:
            out[:] = cases.pillow_window(data, placement, window).astype(np.float32) / np.float32(127.5) - 1
    images, placements, _ = zip(*rows, strict=True)
    declined = decoder.decode_plain(images, placements, batch if rng.integers(2) else list(batch), cases.MAX_PIXELS)
    assert declined == [index for index, (*_, is_sound) in enumerate(rows) if not is_sound]
    assert memory.tobytes() == expected.tobytes()
