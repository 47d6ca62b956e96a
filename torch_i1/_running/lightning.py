"""Keeping an I1Loader in step with Lightning's Trainer.

The Trainer reads one batch ahead of a loader with no ``len()``, sets no epoch on it, and does not always load the
state that it saved. It has no hook for any of this, so this file, and no other, reads its loops' attributes.
"""

import logging
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch_i1._running.callers import lightning_callers
from torch_i1.errors import ConfigError
from torch_i1.order.recipe import State
from torch_i1.pipes._spans import Columns

_log = logging.getLogger("torch_i1")


@dataclass(frozen=True)
class Fetch:
    """One of Lightning's loops, asking for data."""

    training: bool
    loop: Any

    @classmethod
    def find(cls) -> "Fetch | None":
        for number, (module, frame) in enumerate(lightning_callers()):
            if number == 0 and module != "utilities.combined_loader":
                return None  # One of the user's hooks.
            if module in ("loops.fit_loop", "loops.training_epoch_loop"):
                return cls(True, frame.f_locals["self"].trainer.fit_loop)
            if module in ("loops.evaluation_loop", "loops.prediction_loop"):
                return cls(False, frame.f_locals["self"])
        return None

    @property
    def loaders(self) -> list[Any]:
        return list(self.loop._combined_loader.flattened)

    def is_of(self, loader: object) -> bool:
        return any(each is loader for each in self.loaders)


def is_measuring() -> bool:
    """Whether Lightning is asking for ``len()``, which it does once and takes for the length of every epoch."""
    return next(lightning_callers(), ("", None))[0] in ("loops.fit_loop", "utilities.data", "utilities.combined_loader")


class Fit:
    """How far ``Trainer.fit`` has got with the batches of one loop. It does not keep the Trainer alive."""

    def __init__(self, fetch: Fetch, loader: object) -> None:
        self._loop = weakref.proxy(fetch.loop)
        self._batches = fetch.loop.epoch_loop.batch_progress
        stateful = [each for each in fetch.loaders if _is_stateful(each)]
        self._place = next(place for place, each in enumerate(stateful) if each is loader)
        self._alone = len(fetch.loaders) == 1
        self.reads_ahead = 0

    @property
    def epoch(self) -> int:
        return int(self._loop.epoch_progress.current.processed)

    @property
    def restarting(self) -> bool:
        return bool(self._loop.restarting)

    def untrained(self, *, exhausted: bool) -> int:
        """Batches that Lightning has taken, and has not finished training on."""
        current = self._batches.current
        return int(current.ready - current.processed) + (0 if exhausted else self.reads_ahead)

    def epoch_is_over(self) -> bool:
        return bool(self._batches.is_last_batch and self._batches.current.ready == self._batches.current.processed)

    def note_fetch(self) -> None:
        fetcher = self._loop._data_fetcher
        self.reads_ahead = getattr(fetcher, "prefetch_batches", 0) if fetcher.length is None else 0

    def epoch_is_full(self) -> bool:
        """Resumed at an epoch's end with ``max_steps`` set, Lightning asks that epoch for one more batch."""
        return not self.reads_ahead and self._batches.current.completed >= self._loop.max_batches

    def take_skipped_state(self) -> State | None:
        """Lightning loads no state that it saved at an epoch's end, nor any after ``estimated_stepping_batches``."""
        states = self._loop._combined_loader_states_to_load
        if self._place >= len(states):
            return None
        state: State | None = states[self._place]
        states[self._place] = None
        return state

    def refuse_uneven_epochs(self) -> None:
        if not isinstance(self._loop.trainer.limit_train_batches, int):
            raise ConfigError(
                'With remainder="uneven" the ranks get different numbers of batches, and Lightning would hang at the '
                'end of the epoch. Pass repeat=True, or in the global order remainder="pad".'
            )

    def warn_if_starting_over(self) -> None:
        step = self._loop.trainer.global_step
        if step and not any(self._loop._combined_loader_states_to_load):
            _log.warning(
                "Lightning is at step %d, but this endless I1Loader is new and has no state, so its data start over. "
                "Keep one loader for the whole job, or load a state into the new one.",
                step,
            )

    def warn_if_cut_short(self, position: int, global_batch: int) -> None:
        lost = self._batches.current.processed * global_batch - position
        if self._alone and position and lost >= global_batch:
            _log.warning(
                "The global batch has grown since this checkpoint, and Lightning counts an epoch in batches, so it "
                "will end this epoch about %d records early. Keep batch_size * world_size, or use repeat=True.",
                lost,
            )


def _is_stateful(loader: object) -> bool:
    return hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")


class FitIterator(Iterator[Columns]):
    """What Lightning's training loop iterates over.

    Lightning makes it before it has restored its loops or run the first epoch's hooks. ``renew`` is therefore asked
    before each batch, and returns other batches if the loop should have begun elsewhere.
    """

    def __init__(self, fit: Fit, batches: Iterator[Columns], renew: Callable[[], Iterator[Columns] | None]) -> None:
        self._fit, self._batches, self._renew = fit, batches, renew
        self._held: Columns | None = None

    def __next__(self) -> Columns:
        self._fit.note_fetch()
        if (renewed := self._renew()) is not None:
            self._batches = renewed
            if self._held is not None:
                # Lightning has read this batch ahead, and is about to train on it.
                first = next(renewed)
                self._held.clear()
                self._held.update(first)
        if self._fit.epoch_is_full():
            raise StopIteration
        batch = next(self._batches)
        self._held = batch if self._fit.reads_ahead else None
        return batch
