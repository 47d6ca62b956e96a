"""Our inflater alone, against zlib. In the decoder, Pillow would cover up for any stream that it declined."""

import random
import zlib

import numpy as np
import pytest

from tests.image import cases
from tests.image.streams import Writer, compare_once, our_inflate, zlib_inflate
from tests.support.photos import photo_crops
from torch_i1 import ImageError
from torch_i1.image import Placement
from torch_i1.image.tuned import TunedDecoder

LITERALS = [0] * 97 + [1] + [0] * 158 + [2, 2]  # "a", the block's end, and a match of three.


@pytest.mark.parametrize("seed", range(4))
def test_sound_streams_are_taken_and_damaged_ones_are_declined_or_read_as_zlib_reads_them(seed):
    rng = random.Random(seed)
    assert sum(compare_once(rng, guard=300) for _ in range(150)) > 150


@pytest.mark.parametrize("distance", range(1, 35))
def test_a_match_may_overlap_itself_at_any_distance(distance):
    for length in (3, 15, 16, 17, 33, 258, 700):
        data = (bytes(range(distance)) * 701)[: distance + length]
        assert our_inflate(zlib.compress(data, 9, wbits=-15), len(data), guard=300) == data


def fixed(*symbols, distance=None):
    out = Writer()
    write_literal, write_distance = out.fixed_header()
    for symbol in symbols:
        write_literal(symbol)
        if symbol > 256:
            write_distance(distance or 0)
    return out.stream()


def dynamic(literals=LITERALS, distances=(1, 1), described=None, end=256):
    out = Writer()
    write_literal, write_distance = out.dynamic_header(literals, list(distances), described=described)
    write_literal(97)
    write_literal(257)
    write_distance(0)
    write_literal(end)
    return out.stream()


DESCRIBED = [(18, 86), (1, 0), (18, 127), (18, 9), (2, 0), (2, 0), (1, 0), (1, 0)]
VALID = [fixed(97, 257, 256), dynamic(), dynamic(described=DESCRIBED), b"\x01\x04\x00\xfb\xffaaaa"]
INVALID = {
    "empty": b"",
    "an unknown kind of block": b"\x07",
    "a stored length that is not its complement's": b"\x01\x04\x00\xfa\xffaaaa",
    "a stored block that is cut off": b"\x01\x04\x00\xfb\xffaaa",
    "no last block": b"\x00\x04\x00\xfb\xffaaaa",
    "a byte after the end": fixed(97, 257, 256) + b"\0",
    "a match before the start": fixed(97, 257, 256, distance=1),
    "a length symbol that does not exist": fixed(97, 97, 97, 97, 286),
    "a distance symbol that does not exist": fixed(97, 257, 256, distance=30),
    "too many literal codes": dynamic(LITERALS + [0] * 29),
    "too many distance codes": dynamic(distances=[1, 1] + [0] * 29),
    "an incomplete code": dynamic([*LITERALS[:257], 3]),
    "an overfull code": dynamic(distances=[1, 1, 1]),
    "no code for the block's end": dynamic([*LITERALS[:255], 2, 0, 2], end=255),
    "a repeat of nothing": dynamic(described=[(16, 0), (18, 83), *DESCRIBED[1:]]),
    "a repeat past the end": dynamic(distances=[1, 1, 0], described=[*DESCRIBED, (17, 0)]),
}


@pytest.mark.parametrize("stream", VALID)
def test_the_streams_that_the_invalid_ones_are_made_from_are_valid(stream):
    assert our_inflate(stream, 4) == zlib_inflate(stream) == b"aaaa"


@pytest.mark.parametrize("fault", INVALID)
def test_an_invalid_stream_is_declined(fault):
    assert zlib_inflate(INVALID[fault]) is None
    assert [our_inflate(INVALID[fault], size, guard=300) for size in range(6)] == [None] * 6


def test_a_distance_beyond_32_kib_is_declined_even_where_there_is_that_much_output():
    def stream(distance, extra_bits):
        out = Writer()
        write_literal, write_distance = out.fixed_header()
        write_literal(97)
        for symbol, far in [(285, 0)] * 130 + [(257, distance)]:
            write_literal(symbol)
            write_distance(far)
        out.put(0, extra_bits)
        write_literal(256)
        return out.stream()

    size = 1 + 130 * 258 + 3
    assert our_inflate(stream(29, 13), size) == zlib_inflate(stream(29, 13)) == b"a" * size
    assert our_inflate(stream(30, 14), size) is zlib_inflate(stream(30, 14)) is None


def pixel_with_distance_code(lengths):
    """A black pixel's PNG, whose stream has a match if it has a distance code."""
    out = Writer()
    write_literal, write_distance = out.dynamic_header([1] + [0] * 255 + [2, 2], lengths)
    for symbol in (0, 257, 256) if any(lengths) else (0, 0, 0, 0, 256):
        write_literal(symbol)
        if symbol == 257:
            write_distance(0)
    stream = b"\x78\x01" + out.stream() + zlib.adler32(bytes(4)).to_bytes(4, "big")
    return cases.png_file(cases.header(1, 1), cases.chunk(b"IDAT", stream))


@pytest.mark.parametrize("lengths", [[0], [1], [1, 0, 0]])
def test_no_distance_code_or_a_lone_one_is_valid(no_detour, lengths):
    data = pixel_with_distance_code(lengths)
    assert cases.pillow_rgb(data).getpixel((0, 0)) == (0, 0, 0)
    assert cases.decode_one(data, Placement((1, 1), 0, 0, False), (1, 1)).tolist() == [[[0]]] * 3


@pytest.mark.parametrize("lengths", [[2], [1, 2], [2, 2, 2], [1, 15]])
def test_any_other_incomplete_distance_code_is_refused_as_pillow_refuses_it(decoder, lengths):
    data = pixel_with_distance_code(lengths)
    with pytest.raises(OSError, match="broken data stream"):
        cases.pillow_rgb(data)
    with pytest.raises(ImageError, match="cannot be decoded"):
        cases.decode_one(data, Placement((1, 1), 0, 0, False), (1, 1))


def test_photographs_as_pillow_saves_them_never_reach_pillow(no_detour):
    whole = Placement((256, 256), 0, 0, False)
    for data in map(cases.saved, photo_crops(12, 256)):
        assert (cases.decode_one(data, whole, (256, 256)) == cases.pillow_window(data, whole, (256, 256))).all()


@pytest.mark.parametrize("size", [(1, 1), (1, 11), (85, 128), (300, 500)])
@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("vector", [True, False])
def test_the_checksum_of_the_lowest_and_the_highest_bytes_is_zlibs(size, level, vector):
    rows = (b"\0" + bytes([level]) * 3 * size[1]) * size[0]
    stream, decoder = zlib.compress(rows), TunedDecoder(vector=vector)
    for tail, declined in ((stream[-1], []), (stream[-1] ^ 1, [0])):
        data = cases.png_file(cases.header(*size), cases.chunk(b"IDAT", stream[:-1] + bytes([tail])))
        out = np.zeros((3, *size), np.uint8)
        assert (
            decoder.decode_plain([data], [Placement(size, 0, 0, False)], [out], 10**6, "lanczos", "exact") == declined
        )
