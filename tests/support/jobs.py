"""Jobs of several ranks, played in one process, and the check that a loader resumes from any step."""

import itertools
import json
import traceback
from contextlib import contextmanager

import pytest

from tests.support.data import rows
from torch_i1 import I1Dataset, I1Loader

# Every random choice is on, so that a resume must get captions and pixels right too.
RANDOM_CHOICES = {"size": (4, 8), "crop": "random", "flip": True, "caption": "random", "caption_dropout": 0.2}


def loader_for(source, *, workers=0, **options):
    return I1Loader(I1Dataset(source, **RANDOM_CHOICES | options), num_workers=workers)


def job_of(source, ranks, **options):
    """A loader for each rank."""
    return [loader_for(source, rank=rank, world_size=ranks, **options) for rank in range(ranks)]


def through_json(state):
    return json.loads(json.dumps(state))


def epochs_of(loader):
    """Batches from one `for` loop after another, without end."""
    while True:
        yield from loader


def take(batches, count):
    """The rows of each of the next batches."""
    return [rows([batch]) for batch in itertools.islice(batches, count)]


def take_steps(job, count):
    """The rows of each global batch, for ranks that all get a batch at each step."""
    shares = [take(epochs_of(loader), count) for loader in job]
    return [list(itertools.chain(*step)) for step in zip(*shares, strict=True)]


def assert_resumes_from_every_step(make_loader, steps):
    """Each state, from before the first batch on, gives the rest of an uninterrupted run."""
    with make_loader() as loader:
        expected = take(epochs_of(loader), steps)
    with make_loader() as loader:
        saved = [(0, loader.state_dict())]
        while saved[-1][0] < steps:
            for _ in itertools.islice(loader, steps - saved[-1][0]):
                saved.append((saved[-1][0] + 1, loader.state_dict()))
            # Trainers also save between epochs.
            if saved[-1][0] < steps:
                saved.append((saved[-1][0], loader.state_dict()))
    for done, state in saved[:-1]:
        with make_loader() as loader:
            loader.load_state_dict(through_json(state))
            assert take(epochs_of(loader), steps - done) == expected[done:], f"resumed after {done} steps"
    return expected


@contextmanager
def raises_through_workers(kind, match):
    """As `pytest.raises`. A DataLoader's iterator that is left to the garbage collector waits 5 s for each worker."""
    with pytest.raises(kind, match=match) as caught:
        yield caught
    traceback.clear_frames(caught.tb)
