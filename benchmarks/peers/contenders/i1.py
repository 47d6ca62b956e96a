"""torch_i1, at its defaults."""

from collections.abc import Iterator

from torch.utils.data import DataLoader

from benchmarks.peers.job import BATCH_SIZE, Batch, Inputs
from torch_i1 import I1Dataset, I1Loader


def with_i1_loader(inputs: Inputs, size: int, *, threads: int | None = None, repeat: bool = True) -> Iterator[Batch]:
    dataset = I1Dataset(
        inputs.folder, size=size, batch_size=BATCH_SIZE, repeat=repeat, threads=threads, cache_dir=inputs.cache_dir
    )
    for batch in I1Loader(dataset):
        yield Batch(batch["image"], batch["caption"], batch["name"])


def with_data_loader(inputs: Inputs, size: int, *, num_workers: int) -> Iterator[Batch]:
    dataset = I1Dataset(inputs.folder, size=size, repeat=True, cache_dir=inputs.cache_dir)
    for batch in DataLoader(dataset, batch_size=BATCH_SIZE, num_workers=num_workers):
        yield Batch(batch["image"], batch["caption"], batch["name"])
