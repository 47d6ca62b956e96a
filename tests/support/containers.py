"""Random tars and fields, and the checks that the containers' C gives what their Python does."""

import io
import tarfile
from unittest import mock

import numpy as np

from tests.support.examples import comparable
from torch_i1.sources.containers import native, tars
from torch_i1.sources.containers.parts import features_of
from torch_i1.sources.containers.usual_samples import usual_payloads
from torch_i1.storage import Shard
from torch_i1.tfrecord.example import parse_example, serialize_example

_VALUES = [None, True, 0, -1, 127, 128, 2**63 - 1, -(2**63), 2**63, 0.1, -1e30, 1e300, float("nan"), b"", b"\xff" * 200]
_VALUES += ["", "é猫🐈", "x" * 20_000, "\ud83d", [], ["a", b"b"], [1, 2], ["a", None], {"inner": 1}]
_CAPTIONS = [b"words"] * 6 + [b"", b" words\r\n", b"a\nb", b"a\rb", b"caf\xe9", b"\xef\xbb\xbfwords", b"```\nwords"]
_DESCRIPTIONS = [b'{"a": 1, "b": null, "caption": "words"}\n'] * 6 + [b"", b"{} x", b"[1]", b' {"a": "\\ud83d"}']
_DESCRIPTIONS += [
    b'{"caption": "other"}',
    b'{"caption": null}',
    b'{"image": 1}',
    b'{"a": {"b": 2}}',
    b'{"txt": "\xe9"}',
]


def random_tar(rng, *, odd_texts=False):
    """Its bytes, and each sample's name and picture."""
    file, samples = io.BytesIO(), []
    format = rng.choice([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    shape = rng.choice(["{}", "{}", "v1.{}", "é" * 40 + "/" + "d" * 50 + "/{}", "a.b/{}"])
    with tarfile.open(fileobj=file, mode="w", format=format) as tar:
        for number in range(rng.randint(1, 12)):
            files = {"jpg": rng.randbytes(rng.choice([1, 512, 700, 9000])), "txt": b"words", "json": b"{}"}
            files |= {"txt": rng.choice(_CAPTIONS), "json": rng.choice(_DESCRIPTIONS)} if odd_texts else {}
            samples.append((shape.format(number), files["jpg"]))
            members = [(f"{samples[-1][0]}.{rest}", data) for rest, data in rng.sample(sorted(files.items()), 3)]
            members += [(f"._{number}.jpg", b"fork")] * (rng.random() < 0.05) + [("sub/", b"")] * (rng.random() < 0.05)
            for name, data in members:
                info = tarfile.TarInfo(name)
                info.size, info.mtime, info.type = len(data), rng.choice([5, 5.5]), b"5" if name == "sub/" else b"0"
                tar.addfile(info, io.BytesIO(data))
    return file.getvalue(), samples


def _mutated(rng, content):
    """Mostly in a header, and mostly with that one's checksum put right."""
    data = bytearray(content)
    headers = [at for at in range(0, len(data), 512) if data[at + 257 : at + 262] == b"ustar"]
    for at in rng.choices(headers, k=rng.randint(0, 3)):
        place = rng.choice([rng.randrange(12), rng.randrange(124, 136), 156, 345, rng.randrange(1024)])
        data[at + place] = rng.choice([*b"\0 ./017xAL", rng.randrange(256)])
        if rng.random() < 0.8:
            data[at + 148 : at + 156] = b"%06o\0 " % (sum(data[at : at + 148] + data[at + 156 : at + 512]) + 256)
    return bytes(data[: rng.choice([None, None, rng.randrange(1, len(data))])])


def compare_tars(rng):
    """Whether the extension took the first sample."""
    content = _mutated(rng, random_tar(rng, odd_texts=True)[0])

    def read(start, stop):
        # With no spare byte at its end, in which an overrun could hide from AddressSanitizer.
        return np.frombuffer(content[start:stop], np.uint8).copy().data

    def outcomes():
        scanner = tars.TarScanner(shard, read, limit)
        records = scanner.block(0, len(content)).records
        return records, [scanner.unpack(found.start, read(found.start, found.stop)) for found in records]

    shard, limit = Shard("a.tar", "a.tar", len(content), "", container="tar"), rng.choice([10**6, 5000])
    quick = outcomes()
    with mock.patch.object(tars, "native", None):
        assert quick == outcomes()
    records = [read(found.start, found.stop) for found in quick[0]]
    for payload, found in zip(usual_payloads([shard] * len(records), records, limit), quick[1], strict=True):
        assert payload in (None, found.payload)
    return isinstance(native.split_sample(read(0, len(content)), False), tuple)


def compare_payloads(rng):
    """Whether the extension took the fields."""
    fields = {rng.choice(["", "a", "猫", "n" * 200]) + str(n): rng.choice(_VALUES) for n in range(rng.randint(0, 4))}
    if (payload := native.serialize_plain(fields)) is None:
        return False
    quick, slow = (parse_example(each) for each in (payload, serialize_example(features_of(fields))))
    assert {name: comparable(each) for name, each in quick.items()} == {
        name: comparable(each) for name, each in slow.items()
    }
    return True
