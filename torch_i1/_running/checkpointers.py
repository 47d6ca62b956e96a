"""Lightning and accelerate ask every rank for its state, and write rank 0's. In the stream order it must be the job's.

The states travel through the process group's store. A collective would hang when only some ranks are saving, as
they may after an exception, or under ``if accelerator.is_main_process``.
"""

import itertools
import json
import logging
from datetime import timedelta
from typing import Literal

import torch.distributed as dist

from torch_i1._running.callers import callers
from torch_i1.errors import StateError
from torch_i1.order.recipe import State
from torch_i1.pipes._place import process_group_rank

WAIT_SECONDS = 60
_saves = itertools.count()


def calling_checkpointer() -> Literal["Lightning", "accelerate"] | None:
    module = next((module for module, _ in callers() if not module.startswith("torch_i1.")), "")
    if module in ("lightning.pytorch.utilities.combined_loader", "pytorch_lightning.utilities.combined_loader"):
        return "Lightning"
    return "accelerate" if module == "accelerate.checkpointing" else None


def states_for_checkpointer(own: State) -> list[State] | None:
    """All ranks' states, on rank 0 of a job whose trainer is saving a checkpoint. Otherwise None."""
    rank, world_size = process_group_rank() or (0, 1)
    if world_size == 1 or (checkpointer := calling_checkpointer()) is None:
        return None
    default_store = dist.distributed_c10d._get_default_store()
    store = dist.PrefixStore(f"torch_i1/save{next(_saves)}", default_store)  # type: ignore[attr-defined]
    if rank:
        store.set(str(rank), json.dumps(own))
        return None
    keys = [str(other) for other in range(1, world_size)]
    try:
        store.wait(keys, timedelta(seconds=WAIT_SECONDS))
    except dist.DistError:
        problem = (
            f"{checkpointer} is saving a checkpoint, but not every rank joined in within {WAIT_SECONDS} s. In the "
            "stream order the ranks' states differ, so the loader cannot resume from this checkpoint."
        )
        if checkpointer == "accelerate":
            raise StateError(f"{problem} Call accelerator.save_state() on every process.") from None
        # Lightning does this in an emergency, when the model is still worth saving.
        logging.getLogger("torch_i1").warning(problem)
        return None
    states = [own, *(json.loads(store.get(key)) for key in keys)]
    for key in keys:
        store.delete_key(key)
    return states
