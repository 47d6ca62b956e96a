"""Small files for the storage tests, framed without the code under test."""

import json
import random
import struct

import crc32c


def framed(payload):
    def masked(data):
        crc = crc32c.crc32c(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    length = struct.pack("<Q", len(payload))
    return length + masked(length) + payload + masked(payload)


def records(count, size=100, seed=0):
    generator = random.Random(seed)
    return b"".join(framed(generator.randbytes(size)) for _ in range(count))


def tfds_name(index, total, split="train"):
    return f"dataset-{split}.tfrecord-{index:05}-of-{total:05}"


def write_files(folder, *names, content=None):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(records(1) if content is None else content)
    return folder


def write_tfds(folder, counts=(3, 1, 2), *, split="train", size=100, metadata=True):
    """A folder of shards with these numbers of records, each of `size` + 16 bytes."""
    for index, count in enumerate(counts):
        write_files(folder, tfds_name(index, len(counts), split), content=records(count, size, index))
    if metadata:
        write_metadata(folder, counts, sum(counts) * size, split)
    return folder


def write_metadata(folder, counts, num_bytes, split="train"):
    path = folder / "dataset_info.json"
    splits = json.loads(path.read_text())["splits"] if path.exists() else []
    new = {"name": split, "numBytes": str(num_bytes), "shardLengths": list(map(str, counts))}
    path.write_text(json.dumps({"splits": [old for old in splits if old["name"] != split] + [new]}))


def names(listing):
    return [shard.name for shard in listing.shards]
