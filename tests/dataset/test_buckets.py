import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchdata.nodes import Loader
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.support.data import encode, make_dataset, names, pixels_of, rows, write_records
from tests.support.jobs import assert_resumes_from_every_step, job_of, loader_for, take_steps, through_json
from tests.support.selections import parquet
from tests.support.shapes import SHAPES, SQUARE, TALL, WIDE, make_shapes, shape_of
from torch_i1 import Align, Buckets, ConfigError, I1Dataset, I1Loader, I1Stream, Schema, Table, Tokenize, pipes
from torch_i1.base.buckets import with_shapes
from torch_i1.cli import main

BUCKETS = Buckets(shapes=SHAPES)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    return folder, make_shapes(folder, [14, 27, 55])


def steps_of(job):
    return [[batch for batch in step if batch] for step in itertools.zip_longest(*job)]


@pytest.mark.parametrize(("size", "step", "ratio"), [(1024, 64, 2), (512, 64, 2), (256, 32, 3), ((512, 768), 16, 4)])
def test_shapes_are_multiples_of_the_step_with_nearly_the_area_of_size(size, step, ratio):
    shapes = with_shapes(Buckets(step=step, max_ratio=ratio), size).shapes
    area = size**2 if isinstance(size, int) else math.prod(size)
    assert {(width, height) for height, width in shapes} == set(shapes)
    for height, width in itertools.product(range(step, 2049, step), repeat=2):
        cannot_grow = height * width <= area < min((height + step) * width, height * (width + step))
        assert (height, width) in shapes or not (cannot_grow and 1 / ratio <= height / width <= ratio)
    for shape in shapes:
        assert not shape[0] % step
        assert not shape[1] % step
        assert max(shape) <= ratio * min(shape)
        assert 0.8 * area < math.prod(shape) <= area


def test_each_record_gets_the_shape_that_crops_it_least(tmp_path):
    sizes = np.random.default_rng(0).integers(20, 60, (150, 2)).tolist()
    records = [
        {"image": encode(pixels_of(0, size)), "caption": "", "image_name": str(n)} for n, size in enumerate(sizes)
    ]
    shapes = with_shapes(buckets := Buckets(step=4), 24).shapes

    def kept(size, shape):
        scale = max(shape[0] / size[0], shape[1] / size[1])
        return math.prod(shape) / (math.prod(size) * scale**2)

    batches = list(I1Dataset(write_records(tmp_path, [records]), size=24, buckets=buckets, batch_size=1))
    assert len(batches) == 150
    for batch in batches:
        size = sizes[int(batch["name"][0])]
        assert kept(size, shape_of(batch)) == pytest.approx(max(kept(size, shape) for shape in shapes))


def test_pixels_and_conditioning_are_those_of_a_dataset_of_that_one_shape(data):
    options = {"batch_size": 1, "crop": "random", "flip": True}
    fixed = {shape: {b["name"][0]: b for b in I1Dataset(data[0], size=shape, **options)} for shape in SHAPES}
    for batch in I1Dataset(data[0], buckets=BUCKETS, **options):
        (name,) = batch["name"]
        for key in ("image", "original_size", "crop_offset"):
            assert torch.equal(batch[key], fixed[data[1][name]][name][key])


def test_the_crop_offset_is_where_the_crop_lies_in_the_resized_picture(tmp_path):
    picture = pixels_of(0, (20, 60))
    write_records(tmp_path, [[{"image": encode(picture), "caption": "", "image_name": "0"}]])
    (batch,) = I1Dataset(tmp_path, buckets=BUCKETS, batch_size=1, crop="random", dtype=torch.uint8, seed=2)
    resized = np.array(Image.fromarray(picture).resize((12, 4), Image.Resampling.LANCZOS))
    top, left = batch["crop_offset"][0].tolist()
    assert batch["original_size"].tolist() == [[20, 60]]
    assert np.array_equal(batch["image"][0].permute(1, 2, 0), resized[top : top + 4, left : left + 8])


def test_pairs_share_their_shape_crop_and_flip(tmp_path):
    pictures = [encode(pixels_of(n, shape)) for n, shape in enumerate([(30, 9), (9, 30)] * 4)]
    write_records(tmp_path, [[{"image": each, "control": each, "caption": "", "image_name": "0"} for each in pictures]])
    options = {"crop": "random", "flip": True, "schema": Schema(extra_images=["control"])}
    batches = list(I1Dataset(tmp_path, buckets=BUCKETS, batch_size=2, **options))
    assert Counter(map(shape_of, batches)) == {TALL: 2, WIDE: 2}
    assert all(torch.equal(batch["image"], batch["control"]) for batch in batches)


@pytest.mark.parametrize("remainder", ["pad", "drop", "uneven"])
@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 5), (3, 2), (4, 3)])
def test_all_ranks_have_one_shape_and_each_buckets_last_step_follows_remainder(data, ranks, batch_size, remainder):
    folder, shapes = data
    job = job_of(folder, ranks, buckets=BUCKETS, batch_size=batch_size, remainder=remainder)
    lengths, steps, whole = list(map(len, job)), steps_of(job), ranks * batch_size
    for step in steps:
        assert len({shapes[name] for name in names(step, fillers=True)} | set(map(shape_of, step))) == 1
        assert remainder == "uneven" or [len(batch["name"]) for batch in step] == [len(step[0]["name"])] * ranks
    found = names(itertools.chain(*steps))
    assert len(set(found)) == len(found)
    dropped = {shape: count % whole * (remainder == "drop") for shape, count in Counter(shapes.values()).items()}
    assert Counter(map(shapes.get, found)) == Counter(shapes.values()) - Counter(dropped)
    assert lengths == [sum(len(step) > rank for step in steps) for rank in range(ranks)]


@pytest.mark.parametrize("repeat", [True, False])
def test_shapes_take_turns_in_proportion_to_their_records(data, repeat):
    batches = itertools.islice(I1Dataset(data[0], buckets=BUCKETS, batch_size=1, repeat=repeat), 300)
    counts = Counter()
    for step, batch in enumerate(batches, 1):
        counts[shape_of(batch)] += 1
        assert all(abs(counts[shape] - step * n / 96) < 2 for shape, n in zip(SHAPES, [14, 27, 55], strict=True))


@pytest.mark.parametrize("repeat", [True, False])
def test_global_batches_and_states_are_the_same_on_any_ranks_workers_and_threads(data, repeat):
    def steps(ranks, **options):
        job = job_of(data[0], ranks, buckets=BUCKETS, batch_size=6 // ranks, repeat=repeat, remainder="drop", **options)
        found, states = take_steps(job, 20), [loader.state_dict() for loader in job]
        assert all(state == states[0] for state in states)
        return found, states[0]

    assert steps(1, threads=1) == steps(3, threads=3) == steps(2, workers=2)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_plain_dataloader_gives_the_same_batches(data, workers):
    dataset = I1Dataset(data[0], buckets=BUCKETS, batch_size=5)
    assert rows(DataLoader(dataset, batch_size=None, num_workers=workers)) == rows(dataset)


@pytest.mark.parametrize("repeat", [True, False])
def test_buckets_resume_from_every_step(data, repeat):
    assert_resumes_from_every_step(lambda: loader_for(data[0], buckets=BUCKETS, batch_size=10, repeat=repeat), 14)


@pytest.mark.parametrize("repeat", [True, False])
def test_start_skips_whole_steps(data, repeat):
    def steps(start, count):
        return take_steps(job_of(data[0], 2, buckets=BUCKETS, batch_size=2, start=start, repeat=repeat), count)

    whole = steps(0, 40)
    assert steps(20, 35) == whole[5:]
    consumed = sum(not filler for step in whole[:30] for _, _, filler, _ in step)
    assert steps(consumed, 10) == whole[30:]
    with pytest.raises(ConfigError, match="between two steps"):
        steps(3, 1)


def test_a_small_bucket_gives_its_records_to_the_nearest_shape_and_says_so(data, caplog):
    batches = list(I1Dataset(data[0], buckets=BUCKETS, batch_size=16))
    assert "less than a global batch of 16" in caplog.text
    assert "14 from (8, 4) to (6, 6)" in caplog.text
    expected = {name: SQUARE if shape == TALL else shape for name, shape in data[1].items()}
    assert {name: shape_of(batch) for batch in batches for name in batch["name"]} == expected


def test_records_that_have_to_be_enlarged_are_counted(tmp_path, caplog):
    pictures = [encode(pixels_of(0, shape)) for shape in [(6, 6), (5, 5), (4, 7), (4, 8), (3, 30)]]
    write_records(tmp_path, [[{"image": each, "caption": ""} for each in pictures]])
    I1Dataset(tmp_path, buckets=BUCKETS, batch_size=1)
    assert "3 of 5 records are smaller than their bucket" in caplog.text


def test_a_bad_records_filler_comes_from_its_bucket(tmp_path):
    spoilt = {n: {"image": encode(pixels_of(n, (8, 16)))[:-30]} for n in range(0, 30, 4)}
    shapes = make_shapes(tmp_path, [10, 10, 10], changes=spoilt)
    batches = list(I1Dataset(tmp_path, buckets=BUCKETS, batch_size=3, on_error="skip"))
    assert sum(int(batch["filler"].sum()) for batch in batches) == len(spoilt)
    assert all(shapes[name] == shape_of(batch) for batch in batches for name in batch["name"])


def test_each_source_keeps_its_share_whatever_its_shapes(tmp_path):
    shapes = make_shapes(tmp_path / "a", [20, 3, 0], prefix="a") | make_shapes(tmp_path / "b", [1, 9, 40], prefix="b")
    dataset = I1Dataset({tmp_path / "a": 3, tmp_path / "b": 1}, buckets=BUCKETS, batch_size=4, repeat=True)
    batches = list(itertools.islice(dataset, 230))
    assert all(shapes[name] == shape_of(batch) for batch in batches for name in batch["name"])
    times = Counter(names(batches))
    assert abs(sum(count for name, count in times.items() if name[0] == "a") - 690) <= 8
    assert all(abs(times[name] - (30 if name[0] == "a" else 4.6)) < 2 for name in shapes)


def test_buckets_compose_with_a_selection_and_a_join(data, tmp_path):
    folder, shapes = data
    table = parquet(tmp_path / "t.parquet", name=list(shapes), text=[f"new {n}" for n in shapes], score=list(range(96)))
    join = Table(table, on="name", captions=["text"], keep=["score"])
    dataset = I1Dataset(folder, buckets=BUCKETS, batch_size=4, join=join, where="score < 50", exclude=["7"])
    found = [(*row, shape_of(b)) for b in dataset for row in zip(b["score"].tolist(), b["caption"], strict=True)]
    assert sorted(found) == [(n, f"new {n}", shapes[str(n)]) for n in range(50) if n != 7]
    assert tuple(dataset.get("9")["image"].shape[1:]) == shapes["9"]


@pytest.mark.parametrize("repeat", [True, False])
def test_a_run_resumes_with_another_size_and_repeats_nothing(data, repeat):
    first, second = (
        loader_for(data[0], size=size, buckets=Buckets(step=2), batch_size=1, repeat=repeat) for size in (8, 16)
    )
    found = names(itertools.islice(first, 40))
    second.load_state_dict(through_json(first.state_dict()))
    later = list(itertools.islice(second, 56))
    assert {math.prod(shape_of(batch)) > 200 for batch in later} == {True}
    found += names(later)
    # In an endless run, each bucket goes on to its next pass by itself.
    assert len(set(found)) > 90 if repeat else sorted(found) == sorted(data[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "stream"}, 'not possible in the stream order.*pass "global"'),
        ({"batch_size": None}, "need a batch_size"),
        ({"size": None, "buckets": Buckets()}, "Give a size"),
        ({"size": 32, "buckets": Buckets()}, "Pass a smaller step"),
        ({"size": 4096, "buckets": Buckets(step=1)}, "more than 256 buckets"),
        ({"buckets": True}, "a torch_i1.Buckets"),
    ],
)
def test_buckets_that_cannot_work_say_what_to_do(data, options, message):
    with pytest.raises(ConfigError, match=message):
        I1Dataset(data[0], **{"buckets": BUCKETS, "batch_size": 2} | options)


def test_compressed_shards_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="Decompress"):
        I1Dataset(make_dataset(tmp_path, [3], compression="gzip"), buckets=BUCKETS, batch_size=2)


def test_a_bucket_of_nothing_but_bad_records_gets_fillers_from_another(tmp_path):
    make_shapes(tmp_path, [0, 0, 9], changes={n: {"image": b"broken"} for n in range(4)})
    batches = list(I1Dataset(tmp_path, buckets=BUCKETS, batch_size=2, on_error="skip"))
    assert sorted(names(batches)) == list("45678")
    assert len(names(batches, fillers=True)) == 9


def test_a_chain_of_pipes_gives_the_datasets_batches(data):
    lister = pipes.ShardLister(data[0], where="name != '3'", exclude=["5"])
    node = pipes.FsspecOpener(pipes.SpanPlanner(lister, batch_size=4, buckets=Buckets(step=2), size=8))
    node = pipes.ResizeCrop(pipes.CaptionSampler(pipes.ExampleDecoder(pipes.RecordSplitter(node))))
    dataset = I1Dataset(data[0], where="name != '3'", exclude=["5"], batch_size=4, buckets=Buckets(step=2), size=8)
    assert rows(Loader(node)) == rows(dataset)


def test_captions_are_tokenized_in_every_shape(data):
    tokenizer = pytest.importorskip("transformers").ByT5Tokenizer()
    dataset = I1Dataset(data[0], buckets=BUCKETS, batch_size=7, tokenize=Tokenize(tokenizer, max_length=24))
    for batch in dataset:
        assert tokenizer.batch_decode(batch["input_ids"], skip_special_tokens=True) == batch["caption"]


def test_pairs_are_aligned_in_every_shape(tmp_path):
    scene, shapes = pixels_of(0, (120, 120)), [(96, 48), (64, 64), (48, 96)]
    records = [
        {"image": encode(scene[9 : 9 + h, 9 : 9 + w]), "edited": encode(scene[12 : 12 + h, 7 : 7 + w]), "caption": ""}
        for h, w in shapes * 2
    ]
    options = {"buckets": Buckets(shapes=shapes), "batch_size": 2, "schema": Schema(extra_images=["edited"])}
    batches = list(I1Loader(I1Dataset(write_records(tmp_path, [records]), **options), align=Align()))
    assert sorted(map(shape_of, batches)) == sorted(shapes)
    assert all(batch["shift"].tolist() == [[3, -2]] * 2 for batch in batches)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_dataloader_resumes_buckets_and_a_selection(data, workers):
    def make():
        dataset = I1Dataset(data[0], buckets=BUCKETS, batch_size=10, exclude=["4", "9"])
        return StatefulDataLoader(dataset, None, num_workers=workers)

    loader = make()
    steps = [(batch, loader.state_dict()) for batch in loader]
    for done in (1, 4, len(steps) - 2, len(steps) - 1):
        (loader := make()).load_state_dict(steps[done - 1][1])
        assert rows(loader) == rows(batch for batch, _ in steps[done:])


def test_a_stream_of_any_batch_sizes_refuses_buckets(data):
    with pytest.raises(ConfigError, match="takes no buckets"):
        I1Stream(data[0], buckets=BUCKETS)


def test_info_refuses_the_buckets_that_the_dataset_refuses(tmp_path, capsys):
    assert main(["info", str(make_dataset(tmp_path, [3], compression="gzip")), "--buckets"])
    assert "buckets need the global order" in capsys.readouterr().err
