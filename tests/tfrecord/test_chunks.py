"""The C routes for a whole chunk, against the record-by-record ones."""

import random

import pytest

from tests.support.data import make_dataset, rows
from tests.support.examples import SCHEMAS, compare_once, regular_payload
from tests.support.jobs import loader_for
from torch_i1.pipes import ExampleDecoder, FsspecOpener, RecordSplitter, ShardLister, SpanPlanner
from torch_i1.storage import RangeReader, local
from torch_i1.tfrecord import chunks
from torch_i1.tfrecord.schema import read_sample


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("lend", [True, False])
def test_regular_records_are_taken_and_read_as_protobuf_reads_them(schema, lend):
    payloads = tuple(memoryview(regular_payload(random.Random(seed))) for seed in range(200))
    samples = [read_sample(payload, schema) for payload in payloads]
    columns = chunks.read_columns(payloads, schema, lend_images=lend)
    assert list(columns.items()) == [(name, [sample[name] for sample in samples]) for name in samples[0]]
    assert {type(image) for image in columns["image"]} == {memoryview if lend else bytes}


def test_a_mutated_record_is_declined_or_read_as_the_reference_reads_it():
    taken = sum(compare_once(random.Random(seed)) for seed in range(10_000))
    assert 2000 < taken < 8000


def test_tensorflows_own_records_need_no_detour(reference, monkeypatch):
    loader = loader_for(reference[0] / "plain", batch_size=5)
    len(loader)
    for owner, name in [(RangeReader, "read"), (RecordSplitter, "_check"), (ExampleDecoder, "_read")]:
        monkeypatch.delattr(owner, name)
    assert len(rows(loader)) == loader.dataset.num_records


def test_batches_are_the_same_without_the_extensions(tmp_path, monkeypatch):
    make_dataset(tmp_path, [20, 13], changes={5: {"image_name": 77}})
    expected = rows(loader_for(tmp_path, batch_size=4))
    monkeypatch.setattr(chunks, "_native", None)
    monkeypatch.setattr(local, "_native", None)
    assert rows(loader_for(tmp_path, batch_size=4)) == expected


def test_records_that_a_user_keeps_never_change_and_images_reach_users_as_bytes(tmp_path):
    make_dataset(tmp_path, [60], shape=(90, 90))
    records = RecordSplitter(FsspecOpener(SpanPlanner(ShardLister(tmp_path), batch_size=8)))
    kept = [(chunk[0].payload, bytes(chunk[0].payload)) for chunk in records]
    assert all(view == copy for view, copy in kept)
    records.reset()
    assert {type(image) for chunk in ExampleDecoder(records) for image in chunk["image"]} == {bytes}
