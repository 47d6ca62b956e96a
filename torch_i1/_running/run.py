"""One ``for`` loop over an I1Loader."""

import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from torch_i1._running.blueprint import close_abandoned, order_state
from torch_i1._running.lightning import Fit
from torch_i1.errors import ConfigError
from torch_i1.order.global_order import GlobalOrder
from torch_i1.order.recipe import Layout, State
from torch_i1.order.stream_state import StreamLedger
from torch_i1.pipes._base import Node
from torch_i1.pipes._batches import count_rows, sample_at
from torch_i1.pipes._context import Tally
from torch_i1.pipes._spans import Columns


@dataclass
class Counters:
    tally: Tally = field(default_factory=Tally)
    records: int = 0
    wait_seconds: float = 0.0


class Run(Iterator[Columns]):
    """It never refers to its loader, so dropping the loader stops its threads at once."""

    def __init__(
        self,
        build: Callable[[Layout, State], Node[Columns]],
        ledger: GlobalOrder | StreamLedger,
        layout: Layout,
        state: State,
        counters: Counters,
        *,
        resumed: bool,
        by_sample: bool,
        fit: Fit | None = None,
    ) -> None:
        self._build, self._ledger, self._layout, self._counters = build, ledger, layout, counters
        self._by_sample, self.fit = by_sample, fit
        # On several ranks, one with nothing left of a pass must wait for the others to end theirs.
        self._may_skip_empty_pass = resumed and layout.world_size == 1
        self._received = 0
        self._exhausted = self.failed = False
        self._ending: BaseException | None = None
        self._begin(state)

    def _begin(self, state: State) -> None:
        self._first_state = state
        # The states after the last few batches: Lightning may be training on one and holding the next.
        self._recent: deque[State] = deque(maxlen=3)
        self._chain = self._build(self._layout, state)
        self._finalizer = weakref.finalize(self, close_abandoned, self._chain, os.getpid())
        self._finalizer.atexit = False

    def _untrained(self) -> int:
        return 0 if self.fit is None else min(self._received, self.fit.untrained(exhausted=self._exhausted))

    @property
    def used_any(self) -> bool:
        return self._received > self._untrained()

    @property
    def finished(self) -> bool:
        """Whether the training loop is done with this pass."""
        if self._exhausted and not self._untrained():
            return True
        return self.fit is not None and not self._ledger.recipe.repeat and self.used_any and self.fit.epoch_is_over()

    def state(self) -> State:
        """Where the training loop has got to."""
        state = self._first_state
        if self.used_any:
            latest = self._recent[-1 - self._untrained()]
            reports, last = (latest["reports"], latest["last"]) if "reports" in latest else ({0: latest}, 0)
            state = self._ledger.merge(state, reports, last)
        return self._ledger.next_pass(state, self._layout) if self.finished else state

    def __next__(self) -> Columns:
        if self._exhausted:
            raise StopIteration
        if self._ending is not None:
            raise self._ending
        began = time.perf_counter()
        try:
            batch = self._next_batch()
        except StopIteration:
            self._exhausted = True
            self.close()
            raise
        except BaseException as error:
            self.failed, self._ending = True, error
            self.close()
            raise
        finally:
            self._counters.wait_seconds += time.perf_counter() - began
        self._recent.append(order_state(self._chain.state_dict()))
        self._received += 1
        self._counters.records += count_rows(batch)
        return sample_at(batch, 0) if self._by_sample else batch

    def _next_batch(self) -> Columns:
        batch: Columns | None = next(self._chain, None)
        if batch is None and self._may_skip_empty_pass and not self._received:
            # The state was saved after the pass's last batch, before anyone could know that it was the last.
            self._may_skip_empty_pass = False
            self._finalizer()
            self._begin(self._ledger.next_pass(self._first_state, self._layout))
            batch = next(self._chain, None)
        if batch is None:
            raise StopIteration
        return batch

    def close(self) -> None:
        if self._ending is None:
            self._ending = ConfigError("This iterator has ended: its loader was closed, loaded or iterated anew.")
        self._finalizer()
