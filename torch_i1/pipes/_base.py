"""The shells that our pipes are built on."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ClassVar, Generic, TypeVar

from torchdata.nodes import BaseNode

from torch_i1.errors import ConfigError
from torch_i1.order.recipe import State
from torch_i1.pipes._batches import check_columns
from torch_i1.pipes._context import Context
from torch_i1.pipes._spans import Span, unpack

THREAD_PREFIX = "torch_i1"
T = TypeVar("T")
Job = TypeVar("Job")
_MAKERS = {
    "spans": "a ShardLister",
    "bytes": "an FsspecOpener",
    "records": "a RecordSplitter",
    "columns": "an ExampleDecoder",
}


def lineage(node: BaseNode[Any]) -> Iterator[BaseNode[Any]]:
    """A node and those before it, whatever other people's nodes call the attribute that leads there."""
    seen: list[BaseNode[Any]] = []
    current: BaseNode[Any] | None = node
    while current is not None:
        yield current
        seen.append(current)
        held = [getattr(current, "source", None), *vars(current).values()]
        current = next((value for value in held if isinstance(value, BaseNode) and value not in seen), None)


def find(kind: type[T], node: BaseNode[Any]) -> T | None:
    return next((each for each in lineage(node) if isinstance(each, kind)), None)


def call(function: Callable[..., T], *arguments: Any) -> T:
    """Run code that may be the user's. A StopIteration from it must not pass for the end of the data."""
    try:
        return function(*arguments)
    except StopIteration as error:
        raise RuntimeError("A function in the data pipeline raised StopIteration.") from error


def _never_preempt() -> None:
    """Keeps this thread's share of the cores, but stops it from displacing its waker, who holds the GIL."""
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class Node(BaseNode[T]):
    """A node whose errors are final, that yields no empty chunk, and whose chain can be closed."""

    _yields: ClassVar[str] = "columns"

    def __init__(self, context: Context) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.context = context
        self._failure: BaseException | None = None
        self._executor: ThreadPoolExecutor | None = None

    def pull(self) -> T:
        raise NotImplementedError

    def next(self) -> T:
        return unpack(self.next_packed())  # type: ignore[no-any-return]

    def next_packed(self) -> T:
        """The next chunk, in which a ``Packed`` may stand for any list. Only our own pipes get to see that."""
        # After an error the chain's place is unknown, and to carry on might lose records quietly.
        if self._failure is not None:
            raise self._failure
        try:
            while not (chunk := self.pull()) and not self.context.keep_empty_chunks:
                pass
        except StopIteration:
            raise
        except BaseException as error:
            self._failure = error
            raise
        return chunk

    def reset(self, initial_state: State | None = None) -> None:
        super().reset(initial_state)
        self.cancel()
        self.release()
        self._failure = None

    def close(self) -> None:
        """Stop the threads and close the files of this pipe and those before it. ``reset`` starts them again."""
        ours = [node for node in lineage(self) if isinstance(node, Node)]
        for node in ours:
            node.cancel()
        for node in ours:
            node.release()
            node._failure = ConfigError("This pipe is closed. Call reset() to use it again.")

    def threads(self, count: int) -> ThreadPoolExecutor:
        """This pipe's own threads, which start on first use, and so after any fork."""
        if self._executor is None:
            self._executor = ThreadPoolExecutor(count, f"{THREAD_PREFIX}-{type(self).__name__}", _never_preempt)
        return self._executor

    def cancel(self) -> None:
        """Make work in progress end soon. Any thread may call this."""

    def release(self) -> None:
        """Wait for this pipe's threads, and let go of what it holds."""
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None


class Pipe(Node[T]):
    """A node that follows another."""

    _takes: ClassVar[str] = "columns"
    _takes_packed: ClassVar[bool] = False

    def __init__(self, node: BaseNode[Any]) -> None:
        if not isinstance(node, BaseNode):
            raise ConfigError(f"{type(self).__name__} takes the node before it first, not {node!r:.80}.")
        if isinstance(node, Node) and node._yields != self._takes:
            raise ConfigError(f"{type(self).__name__} must follow {_MAKERS[self._takes]}, not {type(node).__name__}.")
        head = find(Node, node)
        super().__init__(Context() if head is None else head.context)
        self.source = node

    def reset(self, initial_state: State | None = None) -> None:
        super().reset(initial_state)
        self.source.reset(None if initial_state is None else initial_state["source"])

    def get_state(self) -> State:
        return {"source": self.source.state_dict()}

    def take(self) -> Any:
        """The source's next chunk. Someone else's node may have left it with no rows, or with unequal columns."""
        if self._takes_packed and type(self.source).next is Node.next:
            return Node.next_packed(self.source)  # type: ignore[arg-type]
        chunk = next(self.source)
        return chunk if isinstance(self.source, Node) or self._takes != "columns" else check_columns(chunk)

    def replay(self, span: Span) -> T:
        """The chunk that this pipe would yield for one record, out of turn. This is how fillers arrive."""
        raise NotImplementedError

    def replay_source(self, span: Span) -> Any:
        assert isinstance(self.source, Pipe)
        chunk = self.source.replay(span)
        return chunk if self._takes_packed else unpack(chunk)


class MapPipe(Pipe[T]):
    """Turns each chunk into another, and remembers nothing."""

    def process(self, chunk: Any) -> T:
        raise NotImplementedError

    def pull(self) -> T:
        chunk = self.take()
        return call(self.process, chunk) if chunk else chunk

    def replay(self, span: Span) -> T:
        return call(self.process, self.replay_source(span))


class AheadPipe(Pipe[T], Generic[T, Job]):
    """Starts work on chunks before they are asked for. Results, errors and the state keep their order."""

    def __init__(self, node: BaseNode[Any]) -> None:
        super().__init__(node)
        self._jobs: deque[tuple[Job | None, State]] = deque()
        self._ending: Exception | None = None
        self._state: State = {}

    def launch(self, chunk: Any) -> Job:
        raise NotImplementedError

    def finish(self, job: Job) -> T:
        raise NotImplementedError

    def depth(self) -> int:
        """How many chunks to have in hand, counting the one that is being waited for."""
        return 2

    def reset(self, initial_state: State | None = None) -> None:
        super().reset(initial_state)
        self._state = self.source.state_dict()

    def get_state(self) -> State:
        return {"source": self._state}

    def pull(self) -> T:
        while self._ending is None and len(self._jobs) < self.depth():
            try:
                chunk = self.take()
                self._jobs.append((call(self.launch, chunk) if chunk else None, self.source.state_dict()))
            except StopIteration:
                self._ending = StopIteration()
            except Exception as error:
                self._ending = error
        if not self._jobs:
            assert self._ending is not None
            if isinstance(self._ending, StopIteration):
                self._state = self.source.state_dict()
                raise StopIteration
            raise self._ending
        job, state = self._jobs.popleft()
        result: Any = {} if job is None else call(self.finish, job)
        self._state = state
        return result  # type: ignore[no-any-return]

    def release(self) -> None:
        super().release()
        self._jobs.clear()
        self._ending = None
