import copy
import json
import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.support.data import make_dataset, names, numbers, rows
from torch_i1 import ConfigError, I1Dataset, I1Loader


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data"), [40, 0, 1, 59])


@pytest.mark.parametrize("order", ["global", "stream"])
@pytest.mark.parametrize(("own", "loaders"), [(None, 7), (7, None), (None, None)])
@pytest.mark.parametrize("workers", [0, 3])
def test_a_plain_dataloader_gives_each_record_once(folder, order, own, loaders, workers):
    dataset = I1Dataset(folder, size=8, batch_size=own, order=order)
    items = list(DataLoader(dataset, batch_size=loaders, num_workers=workers))
    found = numbers(items) if own or loaders else [int(sample["name"]) for sample in items]
    assert sorted(found) == list(range(100)) != found


@pytest.mark.parametrize("order", ["global", "stream"])
@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_without_shuffling_records_come_in_file_order(tmp_path, order, compression):
    make_dataset(tmp_path, [30, 0, 25], compression=compression)
    dataset = I1Dataset(tmp_path, size=8, batch_size=4, shuffle=False, order="auto" if compression else order)
    assert numbers(dataset) == list(range(55))


def test_plain_and_compressed_files_with_any_suffix_make_one_dataset(tmp_path):
    kinds = {"a.tfrecord": "gzip", "b.tfrecords": None, "c.tfrec": "zlib", "d.tfrecord.gz": None}
    for name, compression in kinds.items():
        next(make_dataset(tmp_path / "new", [9], prefix=name, compression=compression).iterdir()).rename(
            tmp_path / name
        )
    dataset = I1Dataset(tmp_path, size=8, batch_size=5)
    assert sorted(names(dataset)) == [f"{name}{n}" for name in kinds for n in range(9)]
    assert dataset.num_records == 36


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("counts", [[0], [0, 0]])
def test_empty_shards_are_no_records_and_no_error(tmp_path, counts, compression):
    dataset = I1Dataset(make_dataset(tmp_path, counts, compression=compression), batch_size=2)
    assert (list(dataset), list(I1Loader(dataset)), dataset.num_records) == ([], [], 0)


def test_the_order_depends_on_the_seed_and_the_epoch_and_on_no_global_generator(folder):
    def order(seed, epoch, noise):
        random.seed(noise), np.random.seed(noise), torch.manual_seed(noise)
        dataset = I1Dataset(folder, size=8, batch_size=9, seed=seed, flip=True)
        dataset.set_epoch(epoch)
        return rows(dataset)

    assert order(0, 0, noise=1) == order(0, 0, noise=2)
    assert len({tuple(order(seed, epoch, 0)) for seed in (0, 1) for epoch in (0, 1)}) == 4


@pytest.mark.parametrize(("method", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_set_epoch_reaches_workers(folder, method, persistent):
    dataset, alone = (I1Dataset(folder, size=8, batch_size=9) for _ in range(2))
    loader = DataLoader(dataset, None, num_workers=1, persistent_workers=persistent, multiprocessing_context=method)
    for epoch in (0, 1, 5):
        dataset.set_epoch(epoch), alone.set_epoch(epoch)
        assert numbers(loader) == numbers(alone)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda dataset: pickle.loads(pickle.dumps(dataset))])
def test_a_copy_keeps_the_epoch_and_then_goes_its_own_way(folder, duplicate):
    dataset = I1Dataset(folder, size=8, batch_size=9)
    dataset.set_epoch(3)
    expected, twin = numbers(dataset), duplicate(dataset)
    dataset.set_epoch(4)
    assert numbers(DataLoader(twin, None, num_workers=1)) == expected != numbers(dataset)


def test_with_repeat_batches_straddle_passes_that_each_hold_every_record(folder):
    for order in ("global", "stream"):
        batches = iter(I1Dataset(folder, size=8, batch_size=30, repeat=True, order=order))
        passes = np.reshape([numbers([next(batches)]) for _ in range(10)], (3, 100))
        assert (np.sort(passes) == np.arange(100)).all()
        assert len(set(map(tuple, passes))) == 3


def test_slices_hold_records_out(folder):
    train, held = (I1Dataset(folder, size=8, batch_size=7, split=split) for split in ("train[:90%]", "train[-10:]"))
    assert (sorted(numbers(train)), sorted(numbers(held))) == (list(range(90)), list(range(90, 100)))
    assert (train.num_records, held.num_records, len(train), len(held)) == (90, 10, 13, 2)


@pytest.mark.parametrize(
    "options", [{"repeat": True}, {"order": "stream"}, {"remainder": "uneven", "on_error": "skip"}]
)
def test_a_length_that_cannot_be_known_is_a_type_error(folder, options):
    dataset = I1Dataset(folder, batch_size=4, **options)
    for each in (dataset, I1Loader(dataset)):
        with pytest.raises(TypeError, match="num_records"):
            len(each)
    assert dataset and dataset.num_records == 100


def test_metadata_that_disagrees_with_the_files_is_a_warning(tmp_path):
    make_dataset(tmp_path, [3, 4])
    (tmp_path / "dataset_info.json").write_text(json.dumps({"splits": [{"name": "train", "shardLengths": ["3", "9"]}]}))
    with pytest.warns(UserWarning, match="has 4 records.*says 9"):
        assert len(I1Dataset(tmp_path)) == 7


WRONG = [
    *({"size": size} for size in (0, -1, 2.5, "256", (8,), (8, 0), True)),
    *({name: value} for name in ("batch_size", "threads", "buffer_bytes", "max_pixels") for value in (0, 1.5, "2")),
    *({name: "false"} for name in ("shuffle", "flip", "repeat")),
    *({name: "nonsense"} for name in ("crop", "caption", "order", "remainder", "on_error", "dtype", "seed", "schema")),
    *({name: "nonsense"} for name in ("transform", "tokenize", "storage_options", "retry_for")),
    *({"caption_dropout": share} for share in (-0.1, 1.1, float("nan"))),
    *({name: -1} for name in ("start", "max_errors", "max_record_bytes", "cache_dir", "retry_for")),
    {"dtype": torch.int64},
    {"start": 8},
    {"remainder": "drop"},
    {"rank": 1},
    {"rank": 2, "world_size": 2},
    {"start": 8, "batch_size": 4, "order": "stream"},
    {"split": "train[:5]", "order": "stream"},
    {"remainder": "pad", "order": "stream", "rank": 0, "world_size": 2},
]


@pytest.mark.parametrize("options", WRONG, ids=str)
def test_a_wrong_argument_is_refused_at_construction(folder, options):
    name = next(iter(options))
    with pytest.raises(ConfigError, match="uneven" if options.get("remainder") == "pad" else name):
        I1Dataset(folder, **options)


@pytest.mark.parametrize("weight", [0, -1, float("inf"), float("nan"), "1", None])
def test_a_wrong_weight_is_refused(folder, weight):
    with pytest.raises(ConfigError, match="weight"):
        I1Dataset({folder: weight}, repeat=True)


def test_compressed_shards_refuse_the_global_order(tmp_path):
    with pytest.raises(ConfigError, match="is gzip"):
        I1Dataset(make_dataset(tmp_path, [2], compression="gzip"), order="global")
