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


def check_ranges(rng, path):
    """The number of checks that met the damage. Just those that touch its page must report it, each time."""
    size = rng.choice([rng.randint(1, 9 * PAGE), PAGE * rng.randint(1, 9)])
    damaged = rng.randrange(size)
    file, page, met = open_mapped(path, rng.randbytes(size), damaged), damaged - damaged % PAGE, 0
    for _ in range(8):
        starts = [rng.choice([rng.randrange(size), rng.randrange(0, size, PAGE)]) for _ in range(rng.randint(0, 4))]
        stops = [min(size, start + rng.choice([1, 8, PAGE, 3 * PAGE])) for start in starts]
        try:
            file.check(np.array(starts, np.int64), np.array(stops, np.int64))
            reported = False
        except DamageError:
            reported = True
        assert reported == any(start < page + PAGE and stop > page for start, stop in zip(starts, stops, strict=True))
        met += reported
    return met
