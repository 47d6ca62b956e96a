"""Running a chain in each of a DataLoader's worker processes, for I1Loader."""

import copyreg
import io
import multiprocessing
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.data import DataLoader, IterableDataset

from torch_i1.engine.collation import Batch, to_tensor
from torch_i1.engine.context import Context, Counters
from torch_i1.engine.feed import Feed, Item, Resources
from torch_i1.engine.options import LoaderOptions
from torch_i1.engine.workers.lifetime import exit_with_parent
from torch_i1.engine.workers.shared_memory import check_room_for
from torch_i1.engine.workers.shared_pool import SharedPool, is_worth_sharing
from torch_i1.errors import I1Error
from torch_i1.tfrecord.tensors import from_torch

# Each shared tensor holds a file descriptor for as long as it is kept. Past this many, batches are copied out.
_MOST_SHARED_TENSORS = 64


@dataclass
class _Delivery:
    counted: Counters
    """What has been counted since the last delivery."""
    position: Any = None
    """None in a worker's last delivery, which has no batch."""
    shared: Batch | None = None
    """The batch's large tensors, with None in the place of each other column."""
    rest: bytes = b""
    error: I1Error | None = None


class WorkerFeed(Iterator[Item]):
    """Yields the workers' batches in turn, each with that worker's position.

    It must be read on a thread other than the main one: a DataLoader's queues deadlock if Ctrl-C strikes inside them.
    """

    def __init__(self, context: Context, options: LoaderOptions) -> None:
        self._context, self._options = context, options
        self._stop = multiprocessing.Pipe(duplex=False)
        self._deliveries: Any = None
        self._shared: list[StorageWeakRef] = []

    def start(self, open_chain: Callable[[Counters, Resources], Feed]) -> None:
        options = self._options
        loader = DataLoader(
            _Worker(open_chain, dict(self._context.counters.skipped), options, self._stop[0]),
            batch_size=None,
            num_workers=options.num_workers,
            collate_fn=_as_it_is,
            prefetch_factor=options.prefetch,
            multiprocessing_context=options.multiprocessing_context,
            generator=torch.Generator(),  # Otherwise each pass would take a number from the trainer's generator.
        )
        self._deliveries = iter(loader)

    def __next__(self) -> Item:
        while (item := self._receive()) is None:
            pass
        return item

    def rounds(self) -> Iterator[list[Item]]:
        """One item from each worker that has any left, in the workers' order."""
        working = self._options.num_workers
        while items := [item for _ in range(working) if (item := self._receive()) is not None]:
            working = len(items)
            yield items

    def _receive(self) -> Item | None:
        """None when the worker whose turn it is has ended."""
        delivery: _Delivery = next(self._deliveries)
        self._context.counters.add(delivery.counted)
        if delivery.error is not None:
            raise delivery.error
        self._context.check_error_count()
        if delivery.position is None:
            return None
        return delivery.shared and self._unpack(delivery.shared, delivery.rest), delivery.position

    def cancel(self) -> None:
        if not self._stop[1].closed:
            self._stop[1].send_bytes(b"stop")

    def release(self, deadline: float) -> None:
        if self._deliveries is not None:
            _shut_down(self._deliveries)
        self._deliveries = None
        for end in self._stop:
            end.close()

    def _unpack(self, shared: Batch, rest: bytes) -> Batch:
        self._shared = [each for each in self._shared if not each.expired()]
        tensors = {name: tensor for name, tensor in shared.items() if tensor is not None}
        if len(self._shared) < _MOST_SHARED_TENSORS:
            self._shared += [StorageWeakRef(tensor.untyped_storage()) for tensor in tensors.values()]
        else:
            shared |= {name: tensor.clone() for name, tensor in tensors.items()}
        others = pickle.loads(rest).items()
        return shared | {name: to_tensor(each.array) if type(each) is _Array else each for name, each in others}


def _shut_down(deliveries: Any) -> None:
    """Uses a DataLoader's private names. It has no ``close``, only garbage collection, which a traceback delays."""
    deliveries._shutdown_workers()  # noqa: SLF001
    workers, queues = deliveries._workers, deliveries._index_queues  # noqa: SLF001
    while workers:
        workers.pop().join()
    for queue in queues:
        if (sender := queue._thread) is not None:  # noqa: SLF001
            sender.join(timeout=5)
    for queue in (*queues, deliveries._worker_result_queue):  # noqa: SLF001
        for end in (queue._reader, queue._writer):  # noqa: SLF001
            with suppress(OSError):
                end.close()
    deliveries._task_info.clear()  # noqa: SLF001


@dataclass
class _Worker(IterableDataset[_Delivery]):
    open_chain: Callable[[Counters, Resources], Feed]
    skipped: dict[tuple[str, int], str]
    options: LoaderOptions
    stop: Connection

    def __iter__(self) -> Iterator[_Delivery]:
        # Ctrl-C reaches the whole process group. The trainer decides what it means, and may go on with this loop.
        signal.signal(signal.SIGINT, lambda *_: None)
        counters, resources, pool = Counters(skipped=self.skipped), Resources(), SharedPool()
        exit_with_parent(self.stop, resources.cancel)
        news = counters.changes()
        try:
            for number, (batch, position) in enumerate(self.open_chain(counters, resources)):
                if number == 0:
                    check_room_for(batch or {}, self.options.num_workers, prefetch=self.options.prefetch)
                yield _Delivery(next(news), position, *(_pack(batch, pool) if batch else ()))
        except I1Error as error:
            yield _Delivery(next(news), error=error)  # As a value: a DataLoader would bury its message in a traceback.
        resources.close()
        yield _Delivery(next(news))


class _Array(NamedTuple):
    """A small tensor on its way. NumPy's pickles are much quicker than torch's."""

    array: Any


def _pack(batch: Batch, pool: SharedPool) -> tuple[Batch, bytes]:
    """Done here, since a failure in a DataLoader's own sending thread loses the batch and hangs the trainer."""
    shared: Batch = dict.fromkeys(batch)
    rest = {}
    for name, value in batch.items():
        value = value.detach() if isinstance(value, torch.Tensor) else value
        if is_worth_sharing(value):
            shared[name] = pool.copy(value)
        else:
            rest[name] = _Array(from_torch(value)) if isinstance(value, torch.Tensor) else value
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dispatch_table = copyreg.dispatch_table | {torch.Tensor: _reduce_inner}
    pickler.dump(rest)
    return shared, file.getvalue()


def _reduce_inner(tensor: torch.Tensor) -> Any:
    """For a tensor in a list. Torch cannot load its own pickles of the newer dtypes, such as uint16 and float8."""
    if str(tensor.dtype).startswith(("torch.uint", "torch.float8")) and tensor.is_cpu:
        return to_tensor, (from_torch(tensor),)
    return tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def _as_it_is(delivery: Any) -> Any:
    return delivery
