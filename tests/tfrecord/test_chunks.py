"""The C routes for a whole chunk, against the record-by-record ones."""

import random

import pytest

from tests.support.data import make_dataset, rows
from tests.support.examples import (
    BROKEN_TEXTS,
    SCHEMAS,
    choose_once,
    comparable,
    compare_once,
    joined,
    regular_payload,
    split_once,
)
from tests.support.jobs import loader_for
from torch_i1.base.packed import Slices
from torch_i1.engine.chunks import Spans
from torch_i1.engine.stages import parse
from torch_i1.pipes import ExampleDecoder, FsspecOpener, RecordSplitter, ShardLister, SpanPlanner
from torch_i1.storage import RangeReader, local
from torch_i1.text.captions import POLICIES, Policy
from torch_i1.tfrecord import chunks
from torch_i1.tfrecord.example import serialize_example
from torch_i1.tfrecord.schema import Schema, read_sample


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("one_buffer", [True, False])
def test_regular_records_are_taken_and_read_as_protobuf_reads_them(schema, one_buffer):
    payloads = [regular_payload(random.Random(seed)) for seed in range(200)]
    samples = [read_sample(payload, schema) for payload in payloads]
    columns = chunks.read_columns(joined(payloads) if one_buffer else payloads, schema)
    expected = [(name, [comparable(sample[name]) for sample in samples]) for name in samples[0]]
    assert [(name, list(map(comparable, column))) for name, column in columns.items()] == expected


def test_a_caption_is_chosen_as_the_policy_chooses_it_or_left_to_the_policy():
    taken = sum(choose_once(random.Random(seed)) for seed in range(10_000))
    assert 7000 < taken < 9500


@pytest.mark.parametrize("policy", POLICIES.values())
def test_characters_are_counted_as_python_counts_them_at_each_edge_of_utf8(policy):
    def choose(captions):
        payload = serialize_example({"image": b"", "image_name": "", "caption": captions})
        return chunks.read_columns([payload], Schema())["caption"].choose(policy, bytes(8))

    for code in [0, 0x7F, 0x80, 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF]:
        assert choose(["abc", chr(code) * 2]) == [chr(code) * 2 if policy.shortest_first else "abc"]
    for broken in BROKEN_TEXTS:
        assert choose([b"abc", broken]) == (None if policy.shortest_first else ["abc"])
    assert choose(["long"] * 70 + ["a"]) == (None if policy.shortest_first else ["long"])


def test_a_mutated_record_is_declined_or_read_as_the_reference_reads_it():
    taken = sum(compare_once(random.Random(seed)) for seed in range(10_000))
    assert 2000 < taken < 8000


def test_tensorflows_own_records_need_no_detour(reference, monkeypatch):
    loader = loader_for(reference[0] / "plain", batch_size=5)
    len(loader)
    for owner, name in [(RangeReader, "read"), (parse, "scanner_for"), (parse, "read_sample")]:
        monkeypatch.delattr(owner, name)
    for kind in (Spans, Slices, chunks.TextLists):
        monkeypatch.setattr(kind, "unpack", lambda _: pytest.fail("an object was made for each record"))
    monkeypatch.setattr(Policy, "choose", lambda *_: pytest.fail("Python chose a caption"))
    assert len(rows(loader)) == loader.dataset.num_records


@pytest.mark.parametrize("order", ["global", "stream"])
def test_batches_are_the_same_without_the_extensions(tmp_path, monkeypatch, order):
    make_dataset(tmp_path, [20, 13], changes={5: {"image_name": 77}})
    expected = rows(loader_for(tmp_path, batch_size=4, order=order, buffer_bytes=30_000))
    monkeypatch.setattr(chunks, "native", None)
    monkeypatch.setattr(local, "native", None)
    assert rows(loader_for(tmp_path, batch_size=4, order=order, buffer_bytes=30_000)) == expected


@pytest.mark.parametrize("order", ["global", "stream"])
def test_records_that_a_user_keeps_never_change_and_images_reach_users_as_bytes(tmp_path, order):
    make_dataset(tmp_path, [60], shape=(90, 90))
    records = RecordSplitter(FsspecOpener(SpanPlanner(ShardLister(tmp_path), batch_size=8, order=order)))
    kept = [(chunk[0].payload, bytes(chunk[0].payload)) for chunk in records]
    assert all(view == copy for view, copy in kept)
    records.reset()
    assert {type(image) for chunk in ExampleDecoder(records) for image in chunk["image"]} == {bytes}


@pytest.mark.parametrize("in_c", [True, False])
def test_cells_are_split_into_their_texts(in_c, monkeypatch):
    if not in_c:
        monkeypatch.setattr(chunks, "native", None)
    assert {split_once(random.Random(seed)) for seed in range(300)} == {in_c}


@pytest.mark.parametrize("seed", range(30))
def test_rows_of_captions_are_replaced_as_in_plain_lists(seed):
    rng = random.Random(seed)

    def packed(lists):
        return chunks.split_cells(Slices.of([";".join(texts).encode() for texts in lists]), b";")

    expected = [[f"own {row}", "é"][: rng.randint(0, 2)] for row in range(9)]
    lists, is_packed = packed(expected), True
    for turn in range(3):
        chosen = sorted(rng.sample(range(9), rng.choice([1, 4, 9])))
        others = [None if rng.random() < 0.05 else [f"{turn} of {row}"] * rng.randint(0, 2) for row in chosen]
        lists = chunks.with_rows(lists, chosen, others if None in others else packed(others))
        is_packed = None not in others and (is_packed or len(chosen) == 9)
        for row, texts in zip(chosen, others, strict=True):
            expected[row] = expected[row] if texts is None else texts
        assert (list(lists), isinstance(lists, chunks.TextLists)) == (expected, is_packed)
