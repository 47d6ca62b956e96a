import itertools

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.support.data import numbers, rows
from tests.support.jobs import RANDOM_CHOICES, raises_through_workers
from torch_i1 import I1Dataset, StateError


def stateful(folder, *, own=True, workers=0, persistent=False, **options):
    dataset = I1Dataset(folder, batch_size=10 if own else None, **RANDOM_CHOICES, **options)
    return StatefulDataLoader(dataset, None if own else 10, num_workers=workers, persistent_workers=persistent)


@pytest.mark.parametrize("order", ["global", "stream"])
@pytest.mark.parametrize("own", [True, False], ids=["our batches", "its batches"])
@pytest.mark.parametrize("workers", [0, 2])
def test_it_resumes_from_every_step(sources, order, own, workers):
    def make():
        return stateful(sources["plain"], own=own, workers=workers, order=order)

    loader = make()
    loader.dataset.set_epoch(3)
    batches, states = [], [loader.state_dict()]
    for batch in loader:
        batches.append(batch)
        states.append(loader.state_dict())
    assert sorted(numbers(batches)) == list(range(47))
    for done, state in enumerate(states):
        loader = make()
        loader.load_state_dict(state)
        assert rows(loader) == rows(batches[done:])


@pytest.mark.parametrize("order", ["global", "stream"])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_resumes_chain_and_the_next_epoch_is_whole(sources, order, workers, persistent):
    def make():
        return stateful(sources["plain"], own=False, workers=workers, persistent=persistent, order=order)

    found, state = [], None
    for steps in (1, 2, None):
        loader = make()
        if state:
            loader.load_state_dict(state)
        found += rows(itertools.islice(loader, steps))
        state = loader.state_dict()
    fresh = make()
    assert found == rows(fresh)
    for each in (loader, fresh):
        each.dataset.set_epoch(1)
    assert rows(loader) == rows(fresh) != found


@pytest.mark.parametrize("order", ["global", "stream"])
@pytest.mark.parametrize("own", [True, False], ids=["our batches", "its batches"])
def test_workers_refuse_another_world_size_which_it_does_not_check(sources, order, own):
    def make(world_size):
        return stateful(sources["plain"], own=own, workers=2, order=order, repeat=True, rank=0, world_size=world_size)

    before, after = make(2), make(3)
    next(iter(before))
    after.load_state_dict(before.state_dict())
    with raises_through_workers(StateError, "world_size"):
        next(iter(after))
