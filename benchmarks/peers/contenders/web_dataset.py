"""WebDataset, on the same images and captions in tars."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import webdataset  # type: ignore[import-not-found]

from benchmarks.peers.contenders._with_pillow import Normalise, Row, collate, consume, make_row
from benchmarks.peers.job import BATCH_SIZE, Batch, Inputs


def batches(
    inputs: Inputs, size: int, *, num_workers: int, normalise: Normalise, torch_threads: int = 1
) -> Iterator[Batch]:
    def decode(sample: dict[str, Any]) -> Row:
        return make_row(sample["image"], json.loads(sample["json"]), sample["__key__"], size, normalise)

    buffer = inputs.shuffle_buffer // num_workers
    dataset = (
        webdataset.WebDataset(inputs.tars, resampled=True, shardshuffle=False)
        .shuffle(buffer, initial=buffer)
        .map(decode)
        .batched(BATCH_SIZE, collation_fn=partial(collate, normalise=normalise))
    )
    return consume(webdataset.WebLoader(dataset, batch_size=None, num_workers=num_workers), normalise, torch_threads)
