"""Deflate streams that no compressor would write, and the check of our inflater against zlib. The fuzzer uses both."""

import struct
import zlib

import numpy as np

from torch_i1.image import native

MARGIN, HINT_BYTES = 16, 20
# RFC 1951, section 3.2.5.
LENGTH_EXTRA_BITS = [0] * 8 + [bits for bits in range(1, 6) for _ in range(4)] + [0]
DISTANCE_EXTRA_BITS = [0, 0] + [bits for bits in range(14) for _ in range(2)]
LENGTHS_ORDER = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15]
FIXED_LITERALS = [8] * 144 + [9] * 112 + [7] * 24 + [8] * 8


class Writer:
    def __init__(self):
        self.value = self.count = 0

    def put(self, value, bits):
        self.value |= value << self.count
        self.count += bits

    def code(self, lengths):
        """A function that writes a symbol."""
        codes, code = {}, 0
        for length, symbol in sorted((length, symbol) for symbol, length in enumerate(lengths) if length):
            codes[symbol] = int(f"{code >> 15 - length:0{length}b}"[::-1][:length], 2)
            code += 1 << 15 - length
        return lambda symbol: self.put(codes[symbol], lengths[symbol])

    def fixed_header(self, last=True):
        self.put(last | 1 << 1, 3)
        return self.code(FIXED_LITERALS), self.code([5] * 32)

    def dynamic_header(self, literals, distances, last=True, described=None):
        """``described`` replaces the plain list of code lengths: symbols, each with its extra bits' value."""
        self.put(last | 2 << 1 | len(literals) - 257 << 3 | len(distances) - 1 << 8 | 15 << 13, 17)
        lengths = [4] * 13 + [5] * 6
        for symbol in LENGTHS_ORDER:
            self.put(lengths[symbol], 3)
        write = self.code(lengths)
        for symbol, extra in described or [(length, 0) for length in literals + distances]:
            write(symbol)
            self.put(extra, {16: 2, 17: 3, 18: 7}.get(symbol, 0))
        return self.code(literals), self.code(distances)

    def stream(self):
        return self.value.to_bytes(-(-self.count // 8), "little")


def random_lengths(rng, symbols, needed):
    """A complete code, anything from flat to as lopsided as 15 bits allow."""
    used, depths, lopsided = (
        sorted({needed, *rng.sample(range(symbols), rng.randint(2, symbols))}),
        [1, 1],
        rng.random(),
    )
    while len(depths) < len(used):
        depths.sort(key=lambda depth: depth % 15)
        place = -1 if rng.random() < lopsided else rng.randrange(depths.count(15), len(depths))
        depths += [depths.pop(place) + 1] * 2
    rng.shuffle(depths)
    found = dict(zip(used, depths, strict=True))
    return [found.get(symbol, 0) for symbol in range(symbols)]


def crafted_stream(rng):
    """Valid, with random codes, and with their longest symbols as likely as their shortest."""
    out, size = Writer(), 0
    for left in reversed(range(rng.randint(1, 4))):
        if (kind := rng.random()) < 0.2:
            stored = rng.randbytes(rng.choice([0, 1, 40, 33_000]))
            out.put(not left, 3)
            out.put(0, -out.count % 8)
            out.put(len(stored) | (len(stored) ^ 0xFFFF) << 16, 32)
            out.put(int.from_bytes(stored, "little"), 8 * len(stored))
            size += len(stored)
            continue
        literals, distances = FIXED_LITERALS[:286], [5] * 30
        if kind < 0.35:
            literal, distance = out.fixed_header(not left)
        else:
            literals, distances = random_lengths(rng, rng.randint(257, 286), 256), random_lengths(rng, 30, 0)
            literal, distance = out.dynamic_header(literals, distances, not left)
        symbols = [symbol for symbol, length in enumerate(literals) if length and symbol != 256]
        power = rng.choice([1, 2])
        for symbol in rng.choices(symbols, [power ** -literals[each] for each in symbols], k=rng.choice([0, 3, 150])):
            if symbol < 256:
                literal(symbol)
                size += 1
            elif size:
                size += _write_match(rng, out, literal, symbol, distance, distances, size)
        literal(256)
    return out.stream()


def _write_match(rng, out, literal, symbol, distance, distances, size):
    bases = np.cumsum([1] + [1 << bits for bits in DISTANCE_EXTRA_BITS]).tolist()
    far = rng.choice([each for each in range(30) if distances[each] and bases[each] <= size])
    extra = rng.getrandbits(LENGTH_EXTRA_BITS[symbol - 257])
    literal(symbol)
    out.put(extra, LENGTH_EXTRA_BITS[symbol - 257])
    distance(far)
    out.put(min(rng.getrandbits(DISTANCE_EXTRA_BITS[far]), size - bases[far]), DISTANCE_EXTRA_BITS[far])
    return 258 if symbol == 285 else 3 + sum(1 << bits for bits in LENGTH_EXTRA_BITS[: symbol - 257]) + extra


def compressed_stream(rng):
    """zlib's own, of bytes like a photograph's residuals with some repeats, at any settings."""
    spread, noise = rng.choice([0.3, 2, 8, 99]), np.random.default_rng(rng.getrandbits(32))
    strategy = rng.choice([zlib.Z_DEFAULT_STRATEGY, zlib.Z_FILTERED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE, zlib.Z_FIXED])
    deflater = zlib.compressobj(rng.randint(0, 9), wbits=-15, memLevel=rng.randint(1, 9), strategy=strategy)
    stream = b""
    for _ in range(rng.randint(0, 4)):
        piece = noise.laplace(0, spread, rng.choice([rng.randint(1, 40), 5000])).astype(int).astype(np.uint8).tobytes()
        stream += deflater.compress(piece * rng.choice([1, 1, 2, 30 if len(piece) < 99 else 1]))
        stream += deflater.flush(rng.choice([zlib.Z_NO_FLUSH, zlib.Z_NO_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_BLOCK]))
    return stream + deflater.flush()


def zlib_inflate(stream):
    """None unless the stream is valid, and ends in its last byte."""
    inflater = zlib.decompressobj(wbits=-15)
    try:
        data = inflater.decompress(stream)
    except zlib.error:
        return None
    return data if inflater.eof and not inflater.unused_data else None


def our_inflate(stream, size, margin=bytes(MARGIN), guard=0, hints=b"", followed=None):
    """What both this processor's inflater and the portable one give."""
    found, portably = (_inflate(vector, stream, size, margin, guard, hints, followed) for vector in (True, False))
    assert found == portably
    return found


def _inflate(vector, stream, size, margin, guard, hints, followed):
    """NumPy's buffers have no spare byte, in which an overrun could hide from AddressSanitizer."""
    out = np.full(guard + size + MARGIN + guard, 0xA5, np.uint8)
    inside = out[guard : len(out) - guard]
    given, hints = (np.frombuffer(each, np.uint8).copy() for each in (stream + margin, hints))
    blocks = native.inflate(given, inside, vector, hints)
    assert followed in (None, blocks)
    assert (out[:guard] == 0xA5).all() and (out[len(out) - guard :] == 0xA5).all(), "it wrote beyond its margin"
    return None if blocks is None else inside[:size].tobytes()


def stream_in_lanes(rng):
    """Our encoder's stream and hints, for bytes that are anything from all alike to too varied for 12-bit codes."""
    size, noise = (
        rng.choice([rng.randint(1, 99)] * 9 + [3000] * 9 + [150_000]),
        np.random.default_rng(rng.getrandbits(32)),
    )
    spreads = np.linspace(*rng.choices([0, 0.3, 2, 8, 999], k=2), size)
    data = (noise.laplace(size=size) * spreads).astype(int).astype(np.uint8)
    stream, hints = native.deflate_in_lanes(data)
    assert zlib_inflate(stream) == data.tobytes()
    assert our_inflate(stream, size, hints=hints, followed=len(hints) // HINT_BYTES) == data.tobytes()
    return stream, hints


def wrong_hints(rng, hints):
    """A number that is a little or far off, or small random ones, or hints that are cut off."""
    numbers = list(struct.unpack(f">{len(hints) // 4}I", hints[1:])) or [rng.randrange(30) for _ in range(10)]
    place = rng.randrange(len(numbers))
    numbers[place] = (numbers[place] + rng.choice([-1, 1, 9, 2**31, -999])) % 2**32
    return (b"\1" + struct.pack(f">{len(numbers)}I", *numbers))[: rng.choice([None, None, None, rng.randrange(25)])]


def compare_once(rng, guard=0):
    """A sound stream, then damaged copies. Returns how many of those were still valid, and were taken."""
    make = rng.choice([crafted_stream, compressed_stream, stream_in_lanes])
    stream, hints = make(rng) if make is stream_in_lanes else (make(rng), b"")
    data, taken = zlib.decompress(stream, wbits=-15), 0
    assert our_inflate(stream, len(data), rng.randbytes(MARGIN), guard) == data
    for _ in range(4):
        assert our_inflate(stream, len(data), rng.randbytes(MARGIN), guard, wrong_hints(rng, hints)) == data
    for size in {len(data) + 1, max(len(data) - 1, 0), rng.randint(0, len(data))} - {len(data)}:
        assert our_inflate(stream, size, guard=guard, hints=hints) is None
    for _ in range(12):
        damaged, at = bytearray(stream), rng.randrange(min(len(stream), rng.choice([4, 200, len(stream)])))
        if (kind := rng.random()) < 0.8:
            damaged[at] ^= 1 << rng.randrange(8)
        else:
            damaged[at if kind < 0.9 else len(stream) :] = rng.randbytes(rng.randrange(3))
        expected = zlib_inflate(damaged)
        # The true rest of a cut-off stream is the margin most likely to deceive.
        margin = (stream[len(damaged) :] + bytes(MARGIN))[:MARGIN]
        found = our_inflate(bytes(damaged), len(data if expected is None else expected), margin, guard, hints)
        assert found in (None, expected)
        taken += found is not None
    return taken
