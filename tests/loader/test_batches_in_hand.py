"""How many batches take memory at once. It is counted in buffers, with the limits shrunk to fit small batches."""

import itertools
import threading

import pytest
import torch

from tests.support.data import make_dataset
from torch_i1 import I1Dataset
from torch_i1.engine import buffers
from torch_i1.engine.stages import batching, fetch

SIZE, BATCH = 64, 16
BATCH_BYTES = BATCH * 3 * SIZE * SIZE * 4


def count_buffers(folder, threads):
    batches = I1Dataset(folder, size=SIZE, batch_size=BATCH, threads=threads, repeat=True)
    return len({batch["image"].data_ptr() for batch in itertools.islice(batches, 60)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("small"), [40])


def test_many_threads_share_the_batches_that_fit(folder, monkeypatch):
    assert count_buffers(folder, 16) > 12
    monkeypatch.setattr(batching, "_WORKING_BYTES", 4 * BATCH_BYTES)
    assert count_buffers(folder, 16) <= 6


def test_huge_batches_are_decoded_one_at_a_time(folder, monkeypatch):
    monkeypatch.setattr(batching, "_WORKING_BYTES", 1)
    monkeypatch.setattr(batching, "HUGE_BYTES", BATCH_BYTES)
    assert count_buffers(folder, 4) == 2


def test_a_huge_buffer_that_is_about_to_come_back_is_waited_for(monkeypatch):
    monkeypatch.setattr(buffers, "HUGE_BYTES", BATCH_BYTES)
    monkeypatch.setattr(buffers, "_RETURN_SECONDS", 5)
    pool = buffers.BufferPool()
    held = [pool.empty((BATCH_BYTES,), torch.uint8)]
    address = held[0].ctypes.data
    threading.Timer(0.05, held.clear).start()
    assert pool.empty((BATCH_BYTES,), torch.uint8).ctypes.data == address


@pytest.mark.parametrize(("bearable_wait", "expected"), [(1.0, 1), (0.0, 2)], ids=["quick disk", "slow disk"])
def test_large_chunks_are_read_ahead_only_once_the_wait_is_long(folder, monkeypatch, bearable_wait, expected):
    def names():
        dataset = I1Dataset(folder, size=SIZE, batch_size=BATCH, threads=2, repeat=True)
        return [batch["name"] for batch in itertools.islice(dataset, 12)]

    def start(fetcher, chunk):
        in_hand.append(in_hand[-1] + 1)
        return real_start(fetcher, chunk)

    def finish(fetcher, job):
        in_hand.append(in_hand[-1] - 1)
        return real_finish(fetcher, job)

    usual, in_hand, real_start, real_finish = names(), [0], fetch.Fetcher.start, fetch.Fetcher.finish
    monkeypatch.setattr(fetch.Fetcher, "start", start)
    monkeypatch.setattr(fetch.Fetcher, "finish", finish)
    monkeypatch.setattr(fetch, "_LARGE_CHUNK_BYTES", 1)
    monkeypatch.setattr(fetch, "_BEARABLE_WAIT", bearable_wait)
    assert names() == usual
    assert in_hand[:5] == [0, 1, 0, 1, 0]
    assert max(in_hand) == max(in_hand[-4:]) == expected
