"""Payloads near the edge of what is a tf.train.Example, and the check that C reads them as protobuf does."""

import numpy as np

from torch_i1.errors import SchemaError
from torch_i1.tfrecord import chunks
from torch_i1.tfrecord.example import serialize_example
from torch_i1.tfrecord.framing import find_problem, frame
from torch_i1.tfrecord.schema import Schema, read_sample

SCHEMAS = [Schema(), Schema(extra_images=("edited",)), Schema(caption=None, name=None), Schema(caption="image_name")]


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


def compare_once(rng):
    """Whether the extension took the mutated payload."""
    record = frame(regular_payload(rng))
    record = mutate(rng, record) if rng.random() < 0.7 else record
    assert chunks.sound_payloads((_exactly_sized(record),)) == (None if find_problem(record) else [record[12:-4]])

    payload, schema = mutate(rng, regular_payload(rng)), rng.choice(SCHEMAS)
    columns = chunks.read_columns((_exactly_sized(payload),), schema, lend_images=rng.random() < 0.5)
    try:
        expected = {name: [value] for name, value in read_sample(payload, schema).items()}
    except SchemaError:
        expected = None
    assert columns in (None, expected), payload
    return columns is not None
