"""One iteration over an I1Dataset."""

import os
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from torch_i1._running.blueprint import Blueprint, close_abandoned, order_state
from torch_i1._running.shared_memory import check_room_for, warn_if_tiny
from torch_i1._running.shared_pool import SharedPool, is_worth_sharing
from torch_i1._running.worker_sample import WorkerSample
from torch_i1.errors import StateError
from torch_i1.order.recipe import Layout, State
from torch_i1.pipes._batches import count_rows, sample_at
from torch_i1.pipes._buffers import BufferPool
from torch_i1.pipes._spans import Columns


class DatasetIterator(Iterator[Columns]):
    """Yields batches or samples, and has the state that torchdata's StatefulDataLoader asks for."""

    def __init__(self, blueprint: Blueprint, layout: Layout, epoch: int) -> None:
        self._blueprint, self._layout = blueprint, layout
        self._planner = blueprint.planner(layout[:2])
        self._planner.set_epoch(epoch)
        self._by_sample = self._planner.batch_size is None
        # A sample gets memory of its own as it is converted: a view would keep its whole chunk alive.
        self._chain = blueprint.chain(self._planner, torch.uint8 if self._by_sample else blueprint.dtype)
        self._pool = BufferPool()
        self._chunk: Columns = {}
        self._rows: deque[int] = deque()
        self._rows_given = 0
        self._state: State | None = None
        self._ending: BaseException | None = None
        self._shared = None if torch.utils.data.get_worker_info() is None else SharedPool()
        self._room_checked = self._shared is None
        weakref.finalize(self, close_abandoned, self._chain, os.getpid()).atexit = False

    def __next__(self) -> Columns:
        if self._ending is not None:
            raise self._ending
        try:
            return self._next_sample() if self._by_sample else self._next_batch()
        except StopIteration:
            self._close(StopIteration)  # type: ignore[arg-type]
            raise
        except BaseException as error:
            self._close(error)
            raise

    def state_dict(self) -> State:
        if self._state is None:
            self._state = order_state(self._chain.state_dict())
        return {"order": self._state, "rows_given": self._rows_given, "layout": list(self._layout)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["rows_given"] and state["layout"] != list(self._layout):
            raise StateError(
                f"This state was saved part way through a chunk of samples by {Layout(*state['layout'])}, but this is "
                f"{self._layout}. Give I1Dataset a batch_size and use I1Loader to resume on another layout."
            )
        self._planner.preset_state = state["order"]
        self._chain.reset()
        self._state, self._rows_given, self._ending = state["order"], state["rows_given"], None
        self._rows.clear()

    def _next_chunk(self) -> Columns:
        chunk: Columns = next(self._chain)
        if not self._room_checked:
            self._room_checked = True
            if self._by_sample:
                warn_if_tiny(self._layout)
            else:
                check_room_for(chunk, self._layout.workers)
        return chunk

    def _next_batch(self) -> Columns:
        batch = self._next_chunk()
        self._state = order_state(self._chain.state_dict())
        if self._shared is None:
            return batch
        return {name: self._shared.copy(value) if is_worth_sharing(value) else value for name, value in batch.items()}

    def _next_sample(self) -> Columns:
        # The state is the one from before the current chunk, and how many of its rows have been given.
        while not self._rows:
            self._state = order_state(self._chain.state_dict())
            self._chunk = self._next_chunk()
            self._rows.extend(range(self._rows_given, count_rows(self._chunk)))
            self._rows_given *= bool(self._rows)
        sample = sample_at(self._chunk, self._rows.popleft())
        self._rows_given += 1
        if not self._rows:
            self._state, self._rows_given = order_state(self._chain.state_dict()), 0
        for name, value in sample.items():
            if isinstance(value, torch.Tensor):
                is_image = name in self._blueprint.schema.image_keys
                converted = self._pool.convert(value, self._blueprint.dtype) if is_image else value
                sample[name] = value.clone() if converted is value else converted
        if self._shared is not None:
            sample = WorkerSample(sample)
            sample.pool = self._shared
        return sample

    def _close(self, ending: BaseException) -> None:
        self._ending, self._chunk = ending, {}
        self._chain.close()
