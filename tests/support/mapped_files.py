"""Random checks of a mapped file with one damaged page, for the tests and the fuzzer."""

import numpy as np

from tests.support.data import flip_bit
from torch_i1.sources.selection.mapped import Mapped, MappedWriter

PAGE = 4096


class DamageError(Exception):
    pass


def _raise_damage(is_in_place):
    raise DamageError


def open_mapped(path, content, damaged_byte=None):
    path.unlink(missing_ok=True)
    (writer := MappedWriter(path)).write(content)
    writer.finish()
    if damaged_byte is not None:
        flip_bit(path, damaged_byte)
    return Mapped(path, len(content), _raise_damage)


def _attempt(function, *arguments):
    try:
        return function(*arguments)
    except DamageError:
        return DamageError


def check_ranges(rng, path):
    """The number of checks that met the damage. Just those that touch its page must report it, each time."""
    size = rng.choice([rng.randint(1, 9 * PAGE), PAGE * rng.randint(1, 9)])
    damaged = rng.randrange(size)
    file, page, met = open_mapped(path, rng.randbytes(size), damaged), damaged - damaged % PAGE, 0
    for _ in range(8):
        starts = [rng.choice([rng.randrange(size), rng.randrange(0, size, PAGE)]) for _ in range(rng.randint(0, 4))]
        stops = [min(size, start + rng.choice([1, 8, PAGE, 3 * PAGE])) for start in starts]
        reported = _attempt(file.check, np.column_stack([starts, stops]).astype(np.int64)) is DamageError
        assert reported == any(start < page + PAGE and stop > page for start, stop in zip(starts, stops, strict=True))
        met += reported
    return met


def take_items(rng, path):
    """As ``check_ranges``, for reads of values and of pairs of offsets. Those that miss the damage must be right."""
    content = rng.randbytes(24 * rng.randint(1, 1500))
    damaged = rng.randrange(len(content))
    file, page, met = open_mapped(path, content, damaged), damaged - damaged % PAGE, 0
    for _ in range(8):
        step, width = rng.choice([(1, 1), (4, 4), (24, 24), (8, 16)])
        last = (len(content) - width) // step
        choices = [-1, last, rng.randint(0, last), min(last, max(page - 1, 0) // step)]
        items = rng.choices(choices, k=rng.choice([0, 1, 2, 3, 2000]))
        wanted = np.array(items, np.int64)
        taken = _attempt(file.take, f"V{width}", wanted) if step == width else _attempt(file.take_ranges, wanted)
        if any(item >= 0 and item * step < page + PAGE and item * step + width > page for item in items):
            assert taken is DamageError
            met += 1
        else:
            assert taken.tobytes() == b"".join(bytes(width) if n < 0 else content[n * step :][:width] for n in items)
    return met
