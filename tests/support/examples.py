"""Payloads near the edge of what is a tf.train.Example, and the check that C reads them as protobuf does."""

from itertools import accumulate

import numpy as np

from torch_i1.base.packed import Slices
from torch_i1.text.captions import POLICIES
from torch_i1.tfrecord import chunks
from torch_i1.tfrecord.cells import read_cells, read_cells_one_by_one
from torch_i1.tfrecord.example import serialize_example
from torch_i1.tfrecord.framing import find_problem, frame
from torch_i1.tfrecord.schema import Schema, read_sample

SCHEMAS = [Schema(), Schema(extra_images=("edited",)), Schema(caption=None, name=None), Schema(caption="image_name")]
SCHEMAS += [Schema(keep=("latent", "ids", "tags")), Schema(image=None, keep=("label", "weights", "latent"))]
# Stray, cut off, overlong, a surrogate, and beyond Unicode.
BROKEN_TEXTS = [
    *(b"\x80", b"\xff", b"\xc3", b"\xe2\x98", b"\xe2a\x95", b"\xf0\x9f\x90"),
    *(b"\xc1\xbf", b"\xe0\x9f\xbf", b"\xf0\x8f\xbf\xbf"),
    *(b"\xed\xa0\x80", b"\xed\xbf\xbf", b"\xf4\x90\x80\x80", b"\xf8\x88\x80\x80\x80"),
]


def regular_payload(rng):
    texts = [b"", b"a cat", "un café ☕".encode(), b"\xff\xc3 broken", b"long " * 40]
    return serialize_example(
        {
            "image": rng.randbytes(rng.choice([0, 3, 200])),
            "edited": rng.randbytes(5),
            "caption": rng.choices(texts, k=rng.randint(0, 4)),
            "image_name": rng.choice(texts),
            "image/shape": np.array(rng.choices([0, 3, 256, -1, 2**62], k=rng.randint(0, 3)), np.int64),
            "score": np.ones(rng.randint(0, 2), np.float32),
            "latent": rng.randbytes(12),
            "latent/tensor": "int16[2,3]",
            "label": rng.randrange(256),
            "label/tensor": "uint8[]",
            "ids": rng.choices([0, 127, 128, -1, 2**63 - 1, -(2**63)], k=3),
            "weights": [rng.random(), -1.5],
            "tags": rng.choices(texts, k=rng.randint(0, 2)),
        }
    )


def mutate(rng, data):
    data, at = bytearray(data), rng.randrange(len(data))
    kind = rng.random()
    if kind < 0.7:
        data[at] = rng.choice([0, 1, 0x08, 0x0A, 0x12, 0x1A, 0x80, 0xFF, data[at] ^ 1 << rng.randrange(8)])
    elif kind < 0.8:
        del data[at : at + rng.choice([1, 4, 10**6])]
    elif kind < 0.9:
        data[at:at] = rng.randbytes(rng.randint(1, 3))
    else:  # Protobuf merges messages that follow one another.
        data += regular_payload(rng)
    return bytes(data)


def _exactly_sized(data):
    """A bytes object has a spare byte at its end, in which an overrun could hide from AddressSanitizer."""
    return np.frombuffer(data, np.uint8).copy().data


def joined(items):
    return Slices.between(_exactly_sized(b"".join(items)), list(accumulate(map(len, items), initial=0)))


def comparable(value):
    """An array as plain values. Protobuf may change the bits of a NaN."""
    return (value.dtype, value.shape, repr(value.tolist())) if isinstance(value, np.ndarray) else value


def compare_once(rng):
    """Whether the extension took the mutated payload."""
    record = frame(regular_payload(rng))
    record = mutate(rng, record) if rng.random() < 0.7 else record
    payloads = chunks.sound_payloads([_exactly_sized(record)])
    assert list(payloads or []) == ([] if find_problem(record) else [record[12:-4]])

    payload, schema = mutate(rng, regular_payload(rng)), rng.choice(SCHEMAS)
    assert read_cells([_exactly_sized(payload)], schema)[:3] == (one := read_cells_one_by_one([payload], schema))[:3]
    assert repr(read_cells(joined([payload]), schema).further) == repr(one.further), payload
    columns = chunks.read_columns(joined([payload]) if rng.random() < 0.5 else [_exactly_sized(payload)], schema)
    if columns is None:
        return False
    expected = {name: comparable(value) for name, value in read_sample(payload, schema).items()}
    assert {name: comparable(value) for name, (value,) in columns.items()} == expected, payload
    return True


def split_once(rng):
    """Checks the texts that are found in a few cells. Their lengths lie about the edges of a varint's sizes."""
    sizes = [0, 0, 1, 2, 127, 128, 129, 16_383, 16_384]
    records = [
        [rng.randbytes(rng.choice(sizes)).replace(b"\xff", b"a") for _ in range(rng.randint(0, 4))]
        for _ in range(rng.randint(0, 3))
    ]
    lists = chunks.split_cells(Slices.of([b"\xff".join(texts) for texts in records]), b"\xff")
    assert list(lists) == [[text.decode(errors="replace") for text in texts if text] for texts in records]
    return isinstance(lists, chunks.TextLists)


def choose_once(rng):
    """Whether the extension chose a caption for each of a few records."""
    pieces = [*(text.encode() for text in ("a", "b", "é", "☕", "🐈", "nine long")), rng.choice(BROKEN_TEXTS)]
    weights = [9] * 6 + [3 * rng.random()]
    records = [
        [b"".join(rng.choices(pieces, weights, k=rng.randint(0, 5))) for _ in range(rng.randint(0, 5))]
        for _ in range(rng.randint(1, 3))
    ]
    payloads = [serialize_example({"image": b"", "image_name": "", "caption": captions}) for captions in records]
    policy, draws = rng.choice(list(POLICIES.values())), [rng.getrandbits(64) for _ in records]
    lists = chunks.read_columns(joined(payloads), Schema())["caption"]
    chosen = lists.choose(policy, np.array(draws, np.uint64).tobytes())
    texts = [[caption.decode(errors="replace") for caption in captions] for captions in records]
    expected = [policy.choose(each, draw) if each else "" for each, draw in zip(texts, draws, strict=True)]
    assert chosen == expected or (chosen is None and "\ufffd" in str(texts)), records
    return chosen is not None
