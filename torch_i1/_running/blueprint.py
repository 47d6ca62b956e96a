"""A dataset's arguments, from which a new chain of pipes is built for each pass and process."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from torch_i1.order.recipe import State
from torch_i1.pipes import (
    CaptionSampler,
    ExampleDecoder,
    FsspecOpener,
    PoolShuffler,
    RecordSplitter,
    ResizeCrop,
    ShardLister,
    SpanPlanner,
    Tokenizer,
)
from torch_i1.pipes._base import THREAD_PREFIX, Node
from torch_i1.pipes._spans import Columns
from torch_i1.text.tokenize import Tokenize
from torch_i1.tfrecord.schema import Schema


@dataclass(frozen=True)
class Blueprint:
    lister: ShardLister
    order_options: Mapping[str, Any]
    schema: Schema
    caption_options: Mapping[str, Any]
    image_options: Mapping[str, Any]
    dtype: torch.dtype
    tokenize: Tokenize | None

    def planner(self, rank: tuple[int, int] | None = None, **context: Any) -> SpanPlanner:
        place = {} if rank is None else {"rank": rank[0], "world_size": rank[1]}
        return SpanPlanner(self.lister._branch(**context), **{**self.order_options, **place})

    def chain(self, planner: SpanPlanner, dtype: torch.dtype) -> Node[Columns]:
        records: Node[Any] = RecordSplitter(FsspecOpener(planner))
        if planner.order == "stream":
            records = PoolShuffler(records)
        captioned = CaptionSampler(ExampleDecoder(records, schema=self.schema), **self.caption_options)
        batches = ResizeCrop(captioned, dtype=dtype, **self.image_options)
        return batches if self.tokenize is None else Tokenizer(batches, self.tokenize)


def order_state(state: State) -> State:
    """The innermost part of a chain's state. The other pipes of a blueprint's chain remember nothing."""
    while "source" in state:
        state = state["source"]
    return state


def close_abandoned(chain: Node[Any], owner: int) -> None:
    """Close a chain from the garbage collector, which may run on any thread, or in a forked child."""
    if os.getpid() != owner:
        return
    if threading.current_thread().name.startswith(THREAD_PREFIX):
        threading.Thread(target=chain.close, name="closing").start()  # A thread cannot wait for itself.
    else:
        chain.close()
