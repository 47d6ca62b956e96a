import gc
import os
import signal
import threading

import psutil
import pytest

from tests.support.data import flip_bit, make_dataset, rows, shards_in
from tests.support.jobs import loader_for
from torch_i1 import CorruptRecordError, I1Dataset, I1Stream


def held():
    process = psutil.Process()
    return set(threading.enumerate()), process.children(recursive=True), process.num_fds()


@pytest.fixture
def before(folder):
    """What the process holds once torch has set up what it keeps for good. The collector is off meanwhile."""
    list(loader_for(folder, batch_size=40, workers=1))
    gc.collect()
    for thread in threading.enumerate():
        if thread.name.startswith(("torch_i1", "closing")):
            thread.join(5)  # What the collector has just freed of earlier tests may still be ending.
    gc.disable()
    yield held()
    gc.enable()


@pytest.mark.parametrize("order", ["global", "stream"])
@pytest.mark.parametrize("workers", [0, 2])
def test_close_leaves_no_thread_process_or_file(folder, before, order, workers):
    loader = loader_for(folder, size=256, batch_size=4, repeat=True, order=order, workers=workers)
    batches = iter(loader)
    next(batches)
    assert held() != before
    loader.close()
    assert held() == before


@pytest.mark.parametrize("workers", [0, 2])
def test_nothing_is_left_after_a_pass_or_an_error(folder, before, tmp_path, workers):
    loader = loader_for(folder, batch_size=4, workers=workers)
    list(loader)
    assert held() == before
    flip_bit(*shards_in(make_dataset(tmp_path, [20])), 40)
    with pytest.raises(CorruptRecordError):
        list(loader_for(tmp_path, batch_size=4, workers=workers))
    assert held()[:2] == before[:2]


@pytest.mark.parametrize("order", ["global", "stream"])
def test_a_hundred_abandoned_iterators_leave_nothing(folder, before, order):
    dataset = I1Dataset(folder, size=8, batch_size=4, order=order)
    for _ in range(100):
        next(iter(dataset))
        next(iter(loader_for(folder, batch_size=4, order=order)))
    assert held() == before


def test_a_stream_closes_at_the_end_of_its_block(folder, before):
    with I1Stream(folder, size=8) as stream:
        stream.batch(3)
    assert held() == before


def test_a_killed_worker_is_an_error_and_the_next_loop_loses_nothing(folder):
    loader, found = loader_for(folder, batch_size=2, workers=2), []
    others = psutil.Process().children()
    with pytest.raises(RuntimeError, match="worker"):
        for batch in loader:
            found += rows([batch])
            if len(found) == 4:
                os.kill(next(child for child in psutil.Process().children() if child not in others).pid, signal.SIGKILL)
    assert found + rows(loader) == rows(loader_for(folder, batch_size=2))
