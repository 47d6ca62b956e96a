"""A PNG with version 1 of the hints for lanes, as ``pack`` wrote it. The picture is Rachel Michetti's coffee (CC0)."""

import zlib
from pathlib import Path

import numpy as np
import pytest

from tests.image.cases import decode_one, pillow_rgb
from tests.image.streams import our_inflate
from torch_i1.image import Placement

SAMPLE = (Path(__file__).parent / "lanes-v1.png").read_bytes()


def body_of(kind):
    start = SAMPLE.index(kind) + 4
    return SAMPLE[start : start + int.from_bytes(SAMPLE[start - 8 : start - 4])]


def test_it_has_pillows_pixels():
    found = decode_one(SAMPLE, Placement((96, 96), 0, 0, False), (96, 96))
    assert np.array_equal(found.transpose(1, 2, 0), pillow_rgb(SAMPLE))


@pytest.mark.parametrize(("version", "followed"), [(1, 1), (2, 0)])
def test_its_hints_are_followed_and_those_of_a_later_version_are_not(version, followed):
    stream, hints = body_of(b"IDAT"), bytes([version]) + body_of(b"laNE")[1:]
    rows = zlib.decompress(stream)
    assert our_inflate(stream[2:-4], len(rows), hints=hints, followed=followed) == rows
