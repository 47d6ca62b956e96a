"""Loaders that make every random choice there is, and what plain loops get from them."""

import itertools

from tests.support.data import rows
from torch_i1 import I1Dataset, I1Loader

RANDOM = {"size": (4, 6), "crop": "random", "flip": True, "caption": "random", "caption_dropout": 0.2}


def make_loader(folder, *, num_workers=0, **options):
    return I1Loader(I1Dataset(folder, **{"batch_size": 4, "threads": 1, **RANDOM, **options}), num_workers=num_workers)


def by_hand(loader, *, loops, limit=None):
    """What plain loops get from the loader, a list of batches for each."""
    with loader:
        return [[rows([batch]) for batch in itertools.islice(loader, limit)] for _ in range(loops)]


def joined(lists):
    return list(itertools.chain(*lists))
