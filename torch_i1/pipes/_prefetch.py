"""Running a chain on another thread. Unlike torchdata's Prefetcher, this can be closed and keeps its errors."""

from collections import deque
from concurrent.futures import Future
from typing import Any, TypeVar

from torchdata.nodes import BaseNode

from torch_i1.order.recipe import State
from torch_i1.pipes._base import Pipe

T = TypeVar("T")


class Prefetch(Pipe[T]):
    def __init__(self, node: BaseNode[T], depth: int) -> None:
        super().__init__(node)
        self._depth = depth
        self._ahead: deque[Future[tuple[T | None, State]]] = deque()
        self._state: State = {}

    def reset(self, initial_state: State | None = None) -> None:
        super().reset(initial_state)
        self._state = self.source.state_dict()

    def get_state(self) -> State:
        return {"source": self._state}

    def pull(self) -> T:
        while len(self._ahead) <= self._depth:
            self._ahead.append(self.threads(1).submit(_take, self.source))
        chunk, self._state = self._ahead.popleft().result()
        if chunk is None:
            raise StopIteration
        return chunk

    def release(self) -> None:
        super().release()
        self._ahead.clear()


def _take(source: BaseNode[Any]) -> tuple[Any, State]:
    return next(source, None), source.state_dict()
