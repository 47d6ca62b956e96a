import gzip
import itertools
import random
import tracemalloc
import zlib

import pytest

from torch_i1.tfrecord.framing import frame
from torch_i1.tfrecord.index import Index
from torch_i1.tfrecord.shard_bytes import Stream, Window
from torch_i1.tfrecord.splitting import load_block, split_block, split_stream

LIMIT = 2**20


def by_blocks(data, block, limit=LIMIT):
    found = []
    for start in range(0, len(data), block):
        stop = min(start + block, len(data))
        window = Window(lambda a, b: data[a:b], len(data), max_record_bytes=limit)
        found += split_block(window, load_block(window, start, stop, limit), start, stop, limit)
    return found


def by_stream(data, compression=None, piece=500, limit=LIMIT):
    def open_stream():
        return Stream(lambda a, b: data[a:b], len(data), compression=compression, read_bytes=2**16)

    pieces = split_stream(open_stream, first_piece=0, piece_bytes=piece, max_record_bytes=limit)
    return [found for each in pieces for found in each.records]


def sound(found):
    return [bytes(each.payload) for each in found if not each.problem]


def problems(found):
    return [each.problem for each in found if each.problem]


def random_payloads(rng):
    makers = [rng.randbytes, bytes, lambda n: bytes(rng.choice([0, 0, 0, 7]) for _ in range(n))]
    return [bytes([n]) + rng.choice(makers)(rng.choice([0, 5, 40, 300])) for n in range(rng.randint(1, 12))]


@pytest.mark.parametrize("seed", range(40))
def test_blocks_of_any_size_share_out_each_record_once(seed):
    rng = random.Random(seed)
    payloads = [*random_payloads(rng), b""]
    data = b"".join(map(frame, payloads))
    for block in (1, 7, 16, rng.randint(17, 400), len(data)):
        found = by_blocks(data, block)
        assert (sound(found), problems(found)) == (payloads, [])


@pytest.mark.parametrize("kind", ["flip", "zeros", "delete", "cut"])
@pytest.mark.parametrize("seed", range(60))
def test_damage_is_always_reported_and_costs_only_the_records_that_it_touches(kind, seed):
    rng = random.Random(seed)
    payloads = random_payloads(rng)
    frames = list(map(frame, payloads))
    clean = b"".join(frames)
    at, length = rng.randrange(len(clean)), 1 if kind == "flip" else rng.randint(1, 60)
    length = min(length, len(clean) - at)
    middle = {"flip": bytes([clean[at] ^ 4]), "zeros": bytes(length), "delete": b"", "cut": b""}[kind]
    data = clean[:at] + middle + (b"" if kind == "cut" else clean[at + length :])
    intact = [payload for payload, framed in zip(payloads, frames, strict=True) if framed in data]
    is_valid = data == b"".join(map(frame, intact))
    for found in (by_stream(data), *(by_blocks(data, block) for block in (3, 50, 333, 10**6))):
        assert sound(found) == intact
        assert bool(problems(found)) != is_valid
    index = Index.scan(lambda a, b: data[a:b], len(data))
    slots = [data[a:b] for a, b in itertools.pairwise([*index.offsets.tolist(), len(data)])]
    # Headers alone cannot show a record that lies within the length announced by a shortened one.
    hidden = [slot for slot in slots if slot not in frames and int.from_bytes(slot[:8], "little") + 16 == len(slot)]
    visible = [framed for framed in map(frame, intact) if not any(framed in slot for slot in hidden)]
    assert [slot for slot in slots if slot in frames] == visible


def test_a_record_within_the_announced_length_of_a_shortened_one_is_found():
    short, inner, last = frame(b"a" * 90), frame(b"b" * 20), frame(b"c")
    data = short[:30] + short[30 + len(inner) :] + inner + last
    for found in (by_stream(data), *(by_blocks(data, block) for block in range(1, len(data) + 1))):
        assert (sound(found), len(problems(found))) == ([b"b" * 20, b"c"], 1)


def test_a_lone_header_inside_a_payload_fools_no_block():
    payloads = [b"first", b"x" * 50 + frame(b"y" * 20)[:12] + b"z" * 90, b"last"]
    data = b"".join(map(frame, payloads))
    for block in range(1, len(data)):
        found = by_blocks(data, block)
        assert (sound(found), problems(found)) == (payloads, [])


def test_records_nested_in_a_payload_end_in_an_error_and_never_in_a_quiet_loss():
    payloads = [b"first", b"".join(frame(bytes([n]) * 30) for n in range(9)), b"last"]
    data = b"".join(map(frame, payloads))
    fooled = 0
    for block in range(1, len(data)):
        found = by_blocks(data, block)
        assert set(payloads) <= set(sound(found))
        assert sound(found) == payloads or problems(found)
        fooled += sound(found) != payloads
    assert fooled


def test_gzip_members_follow_one_another_and_padding_ends_the_shard():
    data = gzip.compress(frame(b"a") + frame(b"b")[:9]) + gzip.compress(frame(b"b")[9:] + frame(b"c")) + bytes(512)
    found = by_stream(data, "gzip")
    assert (sound(found), problems(found)) == ([b"a", b"b", b"c"], [])


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_shard_cut_anywhere_gives_its_first_records_and_one_fault(compress):
    payloads = [random.Random(n).randbytes(40) for n in range(5)]
    data = compress(b"".join(map(frame, payloads)), 0)
    for cut in range(3, len(data)):
        found = by_stream(data[:cut], "gzip")
        assert sound(found) == [payload for payload in payloads if frame(payload) in data[:cut]]
        assert problems(found) == ["the compressed shard is cut off"]


def test_a_flipped_bit_in_a_gzip_shard_is_one_fault():
    payloads = [random.Random(n).randbytes(400) for n in range(5)]
    data = bytearray(gzip.compress(b"".join(map(frame, payloads)), 0))
    data[data.index(payloads[2]) + 9] ^= 1
    found = by_stream(bytes(data), "gzip")
    assert (sound(found), len(problems(found))) == (payloads[:2] + payloads[3:], 1)


def test_bytes_after_a_gzip_shard_are_a_fault():
    found = by_stream(gzip.compress(frame(b"a")) + b"trailing text", "gzip")
    assert (sound(found), len(problems(found))) == ([b"a"], 1)


def test_an_oversized_record_in_a_compressed_shard_is_passed_over_in_bounded_memory():
    data = gzip.compress(frame(b"a") + frame(bytes(64 * 2**20)) + frame(b"b"), 1)
    tracemalloc.start()
    found = by_stream(data, "gzip", piece=2**30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sound(found) == [b"a", b"b"]
    assert "max_record_bytes" in problems(found)[0]
    assert peak < 8 * 2**20


@pytest.mark.parametrize("wrong_byte", [3, 20])
def test_wrong_bytes_from_one_read_are_read_again(wrong_byte):
    data = frame(b"a" * 30) + frame(b"b")

    def flaky():
        answers = iter([data[:wrong_byte] + b"\xff" + data[wrong_byte + 1 :]])
        return lambda a, b: next(answers, data)[a:b]

    window, read = Window(flaky(), len(data), max_record_bytes=LIMIT), flaky()
    block = split_block(window, load_block(window, 0, len(data), LIMIT), 0, len(data), LIMIT)
    (piece,) = split_stream(
        lambda: Stream(read, len(data), compression=None, read_bytes=99),
        first_piece=0,
        piece_bytes=99,
        max_record_bytes=LIMIT,
    )
    assert sound(block) == sound(piece.records) == [b"a" * 30, b"b"]
    assert not Index.scan(flaky(), len(data)).damage
