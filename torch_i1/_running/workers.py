"""Running a chain in each of a DataLoader's worker processes, for I1Loader."""

import itertools
import multiprocessing
import pickle
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.context import BaseContext
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from torch_i1._running.blueprint import Blueprint, order_state
from torch_i1._running.shared_memory import check_room_for
from torch_i1._running.shared_pool import SharedPool, is_worth_sharing
from torch_i1.errors import I1Error
from torch_i1.order.recipe import Layout, State
from torch_i1.pipes._base import Node, lineage
from torch_i1.pipes._context import Tally
from torch_i1.pipes._spans import Columns


@dataclass
class _Delivery:
    worker: int
    tally: Tally
    """What has been counted since the last delivery."""
    state: State | None = None
    shared: Columns | None = None
    """The batch's large tensors, with None in the place of each other column."""
    rest: bytes = b""
    error: I1Error | None = None


class WorkerFeed(Node[Columns]):
    """Yields the workers' batches in turn, with images as uint8. Its state is each worker's latest."""

    def __init__(
        self,
        blueprint: Blueprint,
        layout: Layout,
        state: State,
        tally: Tally,
        *,
        prefetch: int,
        start_method: BaseContext | str | None,
    ) -> None:
        super().__init__(replace(blueprint.lister.context, tally=tally))
        self._work = blueprint, layout, state
        self._prefetch, self._start_method = prefetch, start_method
        self._deliveries: Any = None
        self._stop: tuple[Connection, ...] = ()
        self._reports: dict[int, State] = {}
        self._last = 0

    def reset(self, initial_state: State | None = None) -> None:
        super().reset(initial_state)
        self._stop = multiprocessing.Pipe(duplex=False)
        loader = DataLoader(
            _Worker(*self._work, dict(self.context.tally.skipped), self._prefetch, self._stop[0]),
            batch_size=None,
            num_workers=self._work[1].workers,
            collate_fn=_as_it_is,
            prefetch_factor=self._prefetch,
            multiprocessing_context=self._start_method,
            generator=torch.Generator(),  # Otherwise each pass would take a number from the trainer's generator.
        )
        self._deliveries = iter(loader)

    def get_state(self) -> State:
        return {"reports": dict(self._reports), "last": self._last}

    def pull(self) -> Columns:
        delivery: _Delivery = next(self._deliveries)
        self.context.tally.add(delivery.tally)
        if delivery.error is not None:
            raise delivery.error
        self.context.check_error_count()
        if delivery.state is None or delivery.shared is None:
            return {}
        self._reports[delivery.worker], self._last = delivery.state, delivery.worker
        rest = {name: _from_plain(value) for name, value in pickle.loads(delivery.rest).items()}
        return delivery.shared | rest

    def release(self) -> None:
        if self._stop:
            self._stop[1].send_bytes(b"stop")
        if self._deliveries is not None:
            _shut_down(self._deliveries)
        for end in self._stop:
            end.close()
        self._deliveries, self._stop = None, ()


def _shut_down(deliveries: Any) -> None:
    """A DataLoader offers only the garbage collector for this, which a traceback can hold off."""
    deliveries._shutdown_workers()
    for process in deliveries._workers:
        process.join()
    for queue in deliveries._index_queues:
        if queue._thread is not None:
            queue._thread.join(timeout=5)
    for queue in (*deliveries._index_queues, deliveries._worker_result_queue):
        for end in (queue._reader, queue._writer):
            with suppress(OSError):
                end.close()
    deliveries._task_info.clear()
    deliveries._workers.clear()


@dataclass
class _Worker(IterableDataset[_Delivery]):
    blueprint: Blueprint
    layout: Layout
    state: State
    skipped: dict[tuple[str, int], str]
    prefetch: int
    stop: Connection

    def __iter__(self) -> Iterator[_Delivery]:
        tally = Tally(skipped=self.skipped)
        planner = self.blueprint.planner(self.layout[:2], tally=tally, keep_empty_chunks=True)
        planner.preset_state = self.state
        chain = self.blueprint.chain(planner, torch.uint8)
        threading.Thread(target=_cancel_on_signal, args=(self.stop, chain), daemon=True).start()
        news, pool = _changes(tally), SharedPool()
        failure = None
        try:
            for number, batch in enumerate(chain):
                if number == 0:
                    check_room_for(batch or {}, self.layout.workers, prefetch=self.prefetch)
                state = order_state(chain.state_dict())
                yield _Delivery(planner.layout.worker, next(news), state, *_pack(batch or {}, pool))
        except I1Error as error:
            failure = error  # As a value, since a DataLoader would bury its message in a traceback.
        finally:
            chain.close()
        yield _Delivery(planner.layout.worker, next(news), error=failure)


def _cancel_on_signal(stop: Connection, chain: Node[Any]) -> None:
    """A DataLoader tells a worker to end only between batches, which a stalled read never gets to."""
    stop.poll(None)
    for node in lineage(chain):
        if isinstance(node, Node):
            node.cancel()


def _changes(tally: Tally) -> Iterator[Tally]:
    before, known = Tally(), 0
    while True:
        now = replace(tally, skipped=dict(itertools.islice(tally.skipped.items(), known, None)))
        yield Tally(
            now.bytes - before.bytes,
            now.retries - before.retries,
            now.truncated_captions - before.truncated_captions,
            now.skipped,
        )
        before, known = now, known + len(now.skipped)


@dataclass
class _Plain:
    array: Any


def _pack(batch: Columns, pool: SharedPool) -> tuple[Columns, bytes]:
    """Done here, since a failure in a DataLoader's own sending thread loses the batch and hangs the trainer."""
    shared: Columns = dict.fromkeys(batch)
    rest = {}
    for name, value in batch.items():
        value = value.detach() if isinstance(value, torch.Tensor) else value
        # NumPy has no bfloat16.
        if is_worth_sharing(value) or (isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16):
            shared[name] = pool.copy(value)
        else:
            rest[name] = _Plain(value.numpy(force=True)) if isinstance(value, torch.Tensor) else value
    return shared, pickle.dumps(rest)


def _from_plain(value: Any) -> Any:
    return torch.from_numpy(value.array) if isinstance(value, _Plain) else value


def _as_it_is(delivery: Any) -> Any:
    return delivery
