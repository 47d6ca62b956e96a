import collections
import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.support.audits import PLANTED, audit, facts, write


def saved(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".npy"):
        np.save(path, value)
    elif str(path).endswith(".safetensors"):
        save_file({"anything": torch.tensor(value)}, path)
    else:
        torch.save(value, path)
    return str(path)


class EncodesAs:
    def __init__(self, ids):
        self.ids = ids

    def encode(self, path):
        return self.ids


KINDS = {
    "tensor": torch.tensor,
    "int16 tensor": lambda ids: torch.tensor(ids, dtype=torch.int16),
    "float tensor": lambda ids: torch.tensor(ids, dtype=torch.float32, requires_grad=True),
    "array": np.array,
    "big-endian array": lambda ids: np.array(ids, ">i4"),
    "list": list,
    "tuple": tuple,
    "list of scalars": lambda ids: [np.int32(ids[0]), float(ids[1]), *torch.tensor(ids[2:])],
    "text": lambda ids: " ".join(map(str, ids)),
    "JSON text": json.dumps,
    ".pt": lambda ids: saved(f"{ids[1]}.pt", torch.tensor(ids)),
    ".pt of a list": lambda ids: saved(f"{ids[1]}.pt", ids),
    ".pt of a dict": lambda ids: saved(f"{ids[1]}.pt", {"rate": 25, "tokens": torch.tensor(ids)}),
    ".npy": lambda ids: saved(f"{ids[1]}.npy", ids),
    ".safetensors": lambda ids: saved(f"{ids[1]}.safetensors", ids),
    "stored for audio": lambda ids: saved(f"tokens/{ids[1]}.pt", ids) and f"{ids[1]}.wav",
}


@pytest.mark.parametrize("kind", KINDS)
def test_planted_ids_are_counted_exactly_in_every_kind_of_entry(kind):
    flow, samples = audit({"entries": [KINDS[kind]([0, 4095, 9]), KINDS[kind](PLANTED)], "tokens_root": "tokens"})
    assert [facts(sample) for sample in samples] == [
        (((3,),), 0, 4095, 0, 0, None),
        (((8,),), -1, 4096, 1, 3, None),
    ]
    assert (flow.samples, flow.out_of_range, flow.negative, flow.too_large, flow.ids) == (2, 1, 1, 3, 11)
    assert (flow.offenders, flow.codes_used, flow.clean) == ((samples[1],), 4, False)


@pytest.mark.parametrize(
    "ids", [torch.tensor([PLANTED]), [PLANTED], ["".join(f"<|speech_{code}|>" for code in PLANTED)]]
)
def test_planted_ids_are_counted_exactly_in_what_an_encoder_returns(ids):
    encoder = EncodesAs(ids[0] if isinstance(ids[0], str) else ids)
    _, (sample,) = audit({"entries": [write("a.wav", "RIFF")]}, config={"audio_encoder": {"object": encoder}})
    assert facts(sample)[1:] == (-1, 4096, 1, 3, None)


@pytest.mark.parametrize(
    ("entry", "codebook_size", "expected"),
    [
        (np.array([65535, 4095], np.uint16), 4096, (4095, 65535, 0, 1)),
        (np.array([65535], np.uint16), 65536, (65535, 65535, 0, 0)),
        (torch.tensor([255], dtype=torch.uint8), 4096, (255, 255, 0, 0)),
        (torch.tensor([40000], dtype=torch.uint16), 4096, (40000, 40000, 0, 1)),
        (np.array([2**64 - 1, 2**63, 1], np.uint64), 4096, (1, 2**64 - 1, 0, 2)),
        (torch.tensor([2**63], dtype=torch.uint64), 4096, (2**63, 2**63, 0, 1)),
        ([-1, 2**64, 2**53, 2**53 + 1], 2**53 + 1, (-1, 2**64, 1, 2)),
        (torch.tensor([4096], dtype=torch.bfloat16), 4097, (4096, 4096, 0, 0)),
    ],
)
def test_ids_are_compared_without_wrapping(entry, codebook_size, expected):
    _, (sample,) = audit({"entries": [entry], "codebook_size": codebook_size})
    assert facts(sample)[1:] == (*expected, None)


class Unloadable:
    def __reduce__(self):
        return os.mkdir, ("it ran",)


def test_each_bad_entry_is_a_finding_and_the_audit_goes_on():
    os.mkfifo("pipe.npy")
    whole = Path(saved("whole.pt", torch.arange(99))).read_bytes()
    bad = [
        ("gone.pt", "missing"),
        ("gone.wav", "missing"),
        ([], "empty"),
        (torch.zeros(1, 0), "empty"),
        ("", "empty"),
        (write("nothing.pt", ""), "empty"),
        ([1, 2.5], "fractional value 2.5"),
        (np.array([1, np.nan]), "NaN"),
        (torch.tensor([float("inf")]), "infinite"),
        ([[1], [1, 2]], "different lengths"),
        (7, "unsupported type"),
        (None, "unsupported type"),
        ([True, 1], "unsupported type"),
        (["1"], "unsupported type"),
        (np.array([True]), "unsupported type"),
        (torch.tensor([1j]), "unsupported type"),
        (torch.eye(2).to_sparse(), "unsupported type"),
        (write("notes.txt", "1"), "unsupported type"),
        ("s3://bucket/a.pt?signature=secret", "unsupported type"),
        ("a\0b.pt", "missing"),
        ("pipe.npy", "not a regular file"),
        (write("cut.pt", whole[:300]), "damaged"),
        (write("text.npy", "some text here"), "damaged"),
        (write("text.safetensors", "some text here"), "damaged"),
        (saved("two.pt", {"a": [1], "b": [2]}), "['a', 'b']"),
        (saved("object.pt", Unloadable()), "pickled"),
        (saved("object.npy", np.array([Unloadable()])), "pickled"),
    ]
    flow, samples = audit({"entries": [entry for entry, _ in bad] + [[1]]})
    for sample, (_, words) in zip(samples, bad, strict=False):
        assert words in sample.problem, sample
    assert (flow.samples, flow.unchecked, samples[-1].clean, flow.clean) == (len(bad) + 1, len(bad), True, False)
    assert not Path("it ran").exists() and "secret" not in repr(flow)


def test_stored_tokens_come_first_by_path_and_then_by_digest(tmp_path):
    write("elsewhere/real.wav", "RIFF")
    for name in ("audio/x/a.1.wav", "audio/raw.wav"):
        write(name, "RIFF")
    Path("audio/link.wav").symlink_to(tmp_path / "elsewhere/real.wav")
    for audio, code in [("elsewhere/real.wav", 2), ("audio/x/a.1.wav", 99)]:
        digest = hashlib.sha1(str((tmp_path / audio).resolve()).encode()).hexdigest()
        saved(f"tokens/{digest[:2]}/{digest[2:4]}/{digest}.pt", [code])
    saved("tokens/x/a.1.npy", [1])
    saved("tokens/absent.safetensors", [3])
    names = ["x/a.1.wav", "x\\a.1.wav", "x/a.1", tmp_path / "audio/x/a.1.wav", "link.wav", "absent.wav", "raw.wav"]
    write("index.csv", "id,speech\n" + "".join(f"0,{name}\n" for name in names))
    flow = {"index": "index.csv", "column": "speech", "root": "audio", "tokens_root": "tokens"}
    _, samples = audit(flow, config={"audio_encoder": {"object": EncodesAs([4])}})
    assert [sample.max for sample in samples] == [1, 1, 1, 1, 2, 3, 4]
    assert (samples[0].name, samples[0].where) == ("tokens/x/a.1.npy", "index.csv, line 2")


def test_a_name_finds_its_file_however_its_accents_are_stored():
    saved("cafe\u0301.npy", [1])
    saved("tokens/th\u00e9.npy", [2])
    _, samples = audit({"entries": ["caf\u00e9.npy", "the\u0301.wav"], "tokens_root": "tokens"})
    assert [sample.max for sample in samples] == [1, 2]


def test_an_index_holds_ids_or_paths_from_its_own_folder():
    saved("set/a.npy", [[5, 6], [7, 8]])
    write("set/index.jsonl", '{"ids": [1, 2]}\n{"ids": "a.npy"}\n{"other": 1}\n{"ids": [NaN]}\n{"ids"\n')
    _, samples = audit({"index": "set/index.jsonl", "column": "ids"})
    assert [sample.shapes for sample in samples[:2]] == [((2,),), ((2, 2),)]
    assert [
        words in sample.problem for words, sample in zip(["no 'ids'", "NaN", "JSON"], samples[2:], strict=True)
    ] == [True] * 3


@pytest.mark.parametrize(
    ("content", "words"), [(None, "missing"), ("", "no entries"), ("ids\n", "no entries"), ("id\n1 2\n", "no column")]
)
def test_an_index_that_gives_no_samples_is_not_clean(content, words):
    if content is not None:
        write("index.csv", content)
    flow, _ = audit({"index": "index.csv", "column": "ids"})
    assert not flow.clean and words in flow.problems[0]


def test_totals_match_numpys():
    generator = np.random.default_rng(0)
    entries = [generator.integers(0, 900, (2, length)) for length in generator.integers(1, 40, 137)]
    lengths, everything = [entry.shape[1] for entry in entries], np.concatenate(entries, axis=1)
    flow, _ = audit({"entries": entries, "codebook_size": 1000, "max_length": 30})
    assert list(flow.lengths.values()) == np.percentile(lengths, [0, 50, 90, 99, 100], method="inverted_cdf").tolist()
    assert flow.cut_share == np.mean(np.array(lengths) > 30)
    assert flow.codebook_share == len(np.unique(everything)) / 1000
    assert (flow.ids, flow.min, flow.max, flow.clean) == (everything.size, everything.min(), everything.max(), True)


def test_a_sample_is_seeded_fair_and_without_replacement():
    def drawn(samples, seed=0):
        return [sample.max for sample in audit({"entries": [[n] for n in range(20)]}, samples=samples, seed=seed)[1]]

    assert drawn(5) == drawn(5) != drawn(5, seed=1)
    assert len(set(drawn(19))) == 19
    assert all(drawn(samples) == list(range(20)) for samples in (None, 0, -3, 20, 21))
    counts = collections.Counter(code for seed in range(100) for code in drawn(10, seed))
    assert len(counts) == 20 and 30 < min(counts.values()) <= max(counts.values()) < 70
