"""Work on threads, with results in order and memory in bounds."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MAX_THREADS = 32


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    return min(allowed_cores(), _MAX_THREADS)


def in_order(
    function: Callable[[T], R], items: Iterable[T], *, threads: int, ahead: int, abort: Callable[[], None] | None = None
) -> Generator[R, None, None]:
    """Like ``Executor.map``, which would take all items at once. At most ``ahead`` results wait.

    No thread outlives the last result. If the results are given up sooner, a call may be stalled in a read. Then
    ``abort`` ends that and the threads are waited for; without it they are left until the caller closes its reader.
    """
    executor = ThreadPoolExecutor(threads, "torch_i1-map")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BaseException:
        if abort:
            abort()
        executor.shutdown(wait=abort is not None, cancel_futures=True)
        raise
    executor.shutdown()
