"""Noticing wrappers that would shard this dataset a second time."""

import inspect

from torch_i1.errors import ConfigError

_ACCELERATE_WRAPPERS = {
    "DataLoaderDispatcher": "feeds every rank from rank 0's share",
    "IterableDatasetShard": "shards each rank's share again",
}


def refuse_second_sharding(world_size: int) -> None:
    """accelerate tells a dataset nothing, so the only sign of its wrappers is that they are calling us."""
    frame = inspect.currentframe() if world_size > 1 else None
    while frame is not None:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            effect = _ACCELERATE_WRAPPERS.get(frame.f_code.co_qualname.partition(".")[0])
            if effect is not None:
                raise ConfigError(
                    f"accelerate's prepare() has wrapped this DataLoader and {effect}, so that only 1 record in "
                    f"{world_size} would be seen: I1Dataset shards itself. Use I1Loader(dataset, "
                    "device=accelerator.device), or leave the DataLoader out of prepare()."
                )
        frame = frame.f_back
