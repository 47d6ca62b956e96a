"""Noticing trainers that would lose or repeat an I1Dataset's records without a word."""

import functools
import logging

from torch.utils.data import get_worker_info

from torch_i1._running.callers import callers
from torch_i1._running.lightning import Fetch
from torch_i1.errors import ConfigError

_ACCELERATE_WRAPPERS = {
    "DataLoaderDispatcher": "feeds every rank from rank 0's share",
    "IterableDatasetShard": "shards each rank's share again",
}


def check_trainer(world_size: int, *, epoch_was_set: bool) -> None:
    """Called when a dataset is iterated, or sent to a worker."""
    _refuse_second_sharding(world_size)
    worker = get_worker_info()
    if not epoch_was_set and (worker is None or worker.id == 0) and (fetch := Fetch.find()) and fetch.training:
        warn_once(
            "Lightning never calls I1Dataset.set_epoch(), so every epoch will give the same records in the same order, "
            "and a resumed job will start its data over. Give Lightning I1Loader(dataset) in place of a DataLoader."
        )


def _refuse_second_sharding(world_size: int) -> None:
    for module, frame in callers() if world_size > 1 else ():
        effect = _ACCELERATE_WRAPPERS.get(frame.f_code.co_qualname.partition(".")[0])
        if effect is not None and module == "accelerate.data_loader":
            raise ConfigError(
                f"accelerate's prepare() has wrapped this DataLoader and {effect}, so that only 1 record in "
                f"{world_size} would be seen: I1Dataset shards itself. Use I1Loader(dataset, "
                "device=accelerator.device), or leave the DataLoader out of prepare()."
            )


@functools.cache
def warn_once(message: str) -> None:
    logging.getLogger("torch_i1").warning(message)
