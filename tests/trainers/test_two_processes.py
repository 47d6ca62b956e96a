"""The real Lightning and the real accelerate, each in one launch of two processes."""

from collections import Counter

import pytest
import torch

from tests.support.data import make_dataset
from tests.trainers import launch
from tests.trainers.loaders import by_hand, joined, make_loader

# Three steps of two ranks, the last one short and with a filler.
RECORDS = 21


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data"), [6, 5, 7, 3])


def run_job(trainer, data, out):
    output = launch.run(launch.torchrun(2, launch.JOBS / f"{trainer}_job.py", data, out, preload=trainer))
    return [torch.load(out / f"{rank}.pt") for rank in range(2)], output


def check_epochs(ranks):
    orders = [
        [
            int(name)
            for seen in ranks
            for name, _, filler, _ in joined(seen["finite"]["whole"][at : at + 3])
            if not filler
        ]
        for at in (0, 3, 6)
    ]
    assert [sorted(order) for order in orders] == [list(range(RECORDS))] * 3
    assert len(set(map(tuple, orders))) == 3


def check_resumes(ranks, data, job, hooks, **options):
    for rank, seen in enumerate(ranks):
        expected = joined(by_hand(make_loader(data, rank=rank, world_size=2, **options), loops=3, limit=3))
        assert seen[job]["whole"] == expected
        assert {hook for hook, _ in seen[job]["rests"]} == hooks
        assert seen[job]["rests"] == {(hook, step): expected[step:] for hook, step in seen[job]["rests"]}


def test_lightning(data, tmp_path):
    ranks, output = run_job("lightning", data, tmp_path)

    check_epochs(ranks)
    check_resumes(ranks, data, "finite", {"batch", "validation", "epoch"})
    check_resumes(ranks, data, "endless", {"batch"}, repeat=True)
    check_resumes(ranks, data, "stream", {"batch"}, repeat=True, order="stream")
    check_resumes(ranks, data, "stream, in epochs", {"batch", "epoch"}, repeat=True, order="stream")

    for rank, seen in enumerate(ranks):
        assert seen["finite"]["validations"][1:] == by_hand(make_loader(data, rank=rank, world_size=2), loops=1) * 3
        assert "Lightning would hang" in seen["uneven"]

    assert (tmp_path / "alone.ckpt").exists()
    assert output.count("not every rank joined in") == 1


def test_accelerate(data, tmp_path):
    ranks, _ = run_job("accelerate", data, tmp_path)

    check_epochs(ranks)
    check_resumes(ranks, data, "finite", {"start", "batch", "epoch"})
    check_resumes(ranks, data, "endless", {"start", "batch"}, repeat=True)
    check_resumes(ranks, data, "stream", {"start", "batch"}, repeat=True, order="stream")

    for mode in ("dispatched", "dispatched, forked", "dispatched, spawned"):
        assert "feeds every rank from rank 0's share" in ranks[0]["prepared"][mode]
    for mode in ("sharded", "sharded, forked"):
        assert all("shards each rank's share again" in seen["prepared"][mode] for seen in ranks)

    # With world_size=1 the sharding is accelerate's alone. It fills its last batches with repeats.
    counts = Counter(int(name) for seen in ranks for name in seen["sharded by accelerate"])
    assert (sorted(counts), counts.total()) == (list(range(RECORDS)), 24)

    assert "Call accelerator.save_state() on every process" in ranks[0]["alone"]
