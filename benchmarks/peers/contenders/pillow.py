"""A DataLoader over Pillow, which reads single records through an index and checks no checksum."""

import os
import sys
from collections.abc import Iterator
from functools import partial

from tfrecord.example_pb2 import Example  # type: ignore[import-not-found]
from torch.utils.data import DataLoader, Dataset, RandomSampler

from benchmarks.peers.contenders._with_pillow import Normalise, Row, collate, consume, make_row
from benchmarks.peers.job import BATCH_SIZE, Batch, Inputs


class Records(Dataset[Row]):
    def __init__(self, inputs: Inputs, size: int, normalise: Normalise) -> None:
        self._files = {shard: os.open(shard, os.O_RDONLY) for shard in inputs.shards}
        self._spans, self._size, self._normalise = inputs.spans(), size, normalise

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, number: int) -> Row:
        shard, offset, length = self._spans[number]
        features = Example.FromString(os.pread(self._files[shard], length, offset)).features.feature
        image, captions, name = (features[key].bytes_list.value for key in ("image", "caption", "image_name"))
        return make_row(image[0], [text.decode() for text in captions], name[0].decode(), self._size, self._normalise)


def batches(
    inputs: Inputs, size: int, *, num_workers: int, normalise: Normalise, torch_threads: int = 1
) -> Iterator[Batch]:
    records = Records(inputs, size, normalise)
    loader = DataLoader(
        records,
        batch_size=BATCH_SIZE,
        sampler=RandomSampler(records, num_samples=sys.maxsize // 2),  # One permutation after another.
        num_workers=num_workers,
        collate_fn=partial(collate, normalise=normalise),
    )
    return consume(loader, normalise, torch_threads)
