"""The global order: a counter that every rank agrees on, and the record at each of its positions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from torch_i1.errors import StateError
from torch_i1.order.hashing import derive_key, words
from torch_i1.order.mixture import Mixture
from torch_i1.order.permutation import permute
from torch_i1.order.recipe import Layout, Recipe, State

Remainder: TypeAlias = Literal["pad", "drop", "uneven"]


@dataclass(frozen=True)
class Progress:
    epoch: int
    position: int
    """Samples that the job has consumed: of this pass, or with ``repeat`` since the mixture last changed."""
    bases: tuple[int, ...]
    """What each source had served before the mixture last changed."""


class Step(NamedTuple):
    """One rank's share of a global batch."""

    positions: range
    padded: bool
    """Whether a filler follows, to match the ranks that got one more."""
    end: int
    """The job's position after this step."""


Draw: TypeAlias = tuple[int, int, int]
"""A source, one of its passes, and a slot in that pass."""


class Draws(NamedTuple):
    """Those of some draws that come from one source."""

    source: int
    rows: NDArray[np.intp]
    epochs: list[int]
    epoch_of: NDArray[np.intp]
    """For each row, an index into ``epochs``."""
    slots: NDArray[np.int64]

    @classmethod
    def only(cls, draw: Draw) -> "Draws":
        source, epoch, slot = draw
        return cls(source, np.zeros(1, np.intp), [epoch], np.zeros(1, np.intp), np.array([slot]))


class GlobalOrder:
    def __init__(self, recipe: Recipe, sizes: Sequence[int], *, batch_size: int, remainder: Remainder) -> None:
        self.recipe = recipe
        self.sizes = sizes
        self.batch_size = batch_size
        self.remainder = remainder
        self._mixture = Mixture(recipe.weights)

    def steps(self, position: int, layout: Layout, *, skip: int = 0) -> Iterator[Step]:
        """Every ``layout.workers``-th step from a position on, after the first ``skip``."""
        stride = self.batch_size * layout.world_size
        position += skip * stride
        while self.recipe.repeat or position < self.pass_end(position, layout):
            yield self._step(position, layout)
            position += stride * layout.workers

    def pass_end(self, position: int, layout: Layout) -> int:
        """Where a finite pass stops when it is continued from this position."""
        if self.remainder != "drop" or position >= self.sizes[0]:
            return self.sizes[0]
        return self.sizes[0] - (self.sizes[0] - position) % (self.batch_size * layout.world_size)

    def count_steps(self, position: int, layout: Layout) -> int:
        """How many steps of a finite pass give this rank something."""
        whole, rest = divmod(self.pass_end(position, layout) - position, self.batch_size * layout.world_size)
        return whole + (rest > (layout.rank if self.remainder == "uneven" else 0))

    def _step(self, position: int, layout: Layout) -> Step:
        count = self.batch_size * layout.world_size
        if not self.recipe.repeat:
            count = min(count, self.sizes[0] - position)
        share, extra = divmod(count, layout.world_size)
        first = position + layout.rank * share + min(layout.rank, extra)
        padded = self.remainder == "pad" and 0 < extra <= layout.rank
        return Step(range(first, first + share + (layout.rank < extra)), padded, position + count)

    def draws(self, progress: Progress, steps: Sequence[Step]) -> Iterator[Draws]:
        """What fills these steps' positions, which are the rows."""
        # Python's own integers, where NumPy's could overflow.
        kind = np.int64 if steps[-1].end + max(progress.bases) < 2**62 else object
        positions = np.concatenate(
            [np.arange(len(step.positions), dtype=kind) + step.positions.start for step in steps]
        )
        for source, rows, served in self._mixture.locate_all(positions):
            counts, size = served + progress.bases[source], self.sizes[source]
            passes, epoch_of = np.unique(counts // size, return_inverse=True)
            epochs = [progress.epoch + each for each in passes.tolist()]
            yield Draws(source, rows, epochs, epoch_of, (counts % size).astype(np.int64))

    def padding(self, progress: Progress, layout: Layout) -> Draw:
        """A slot past the pass's end, for ``filler`` to fill."""
        return 0, progress.epoch, self.sizes[0] + layout.rank

    def records(self, draws: Draws) -> NDArray[np.int64]:
        """The record in each slot, counted within the source's split."""
        if not self.recipe.shuffle:
            return draws.slots
        keys = words([self._key("records", draws.source, epoch) for epoch in draws.epochs])
        return permute(draws.slots, self.sizes[draws.source], keys[draws.epoch_of])

    def filler(self, draw: Draw, attempt: int) -> Draw:
        """The slot of the same pass whose record stands in. Attempts visit every slot before any repeats."""
        source, epoch, _ = draw
        return source, epoch, (self._key("filler", *draw) + attempt) % self.sizes[source]

    def _key(self, purpose: str, source: int, *parts: int) -> int:
        return derive_key(purpose, self.recipe.seed, self.recipe.sources[source], *parts)

    def begin(self, epoch: int, start: int, layout: Layout) -> Progress:
        """The start of a pass, or the place ``start`` samples into the job if that comes later."""
        fresh = Progress(epoch, 0, (0,) * len(self.sizes))
        if self.recipe.repeat:
            return replace(fresh, position=start)
        passes, position = divmod(start, self.pass_end(0, layout) or start + 1)
        if passes < epoch or not self.pass_end(0, layout):
            return fresh
        return replace(fresh, epoch=passes, position=position)

    def encode(self, progress: Progress) -> State:
        own = {"epoch": progress.epoch, "position": progress.position, "bases": list(progress.bases)}
        return self.recipe.header() | own

    def decode(self, state: Mapping[str, Any], *, strict: bool = True) -> Progress:
        """A state's progress, as it is. A finite pass may have nothing left."""
        places = self.recipe.match(state, strict=strict)
        progress = Progress(state["epoch"], state["position"], tuple(state["bases"]))
        if not self.recipe.is_same_mixture(state):
            served = Mixture(state["weights"]).counts(progress.position)
            bases = tuple(0 if place is None else progress.bases[place] + served[place] for place in places)
            progress = Progress(progress.epoch, 0, bases)
        if self.recipe.repeat or not self.sizes[0]:
            return progress
        served_in_all = progress.bases[0] + progress.position
        passes = max(0, served_in_all - 1) // self.sizes[0]
        return Progress(progress.epoch + passes, served_in_all - passes * self.sizes[0], (0,))

    # What I1Loader needs of an order. StreamLedger has the same methods.

    def fresh_state(self, epoch: int, start: int, layout: Layout) -> State:
        return self.encode(self.begin(epoch, start, layout))

    def adopt(self, states: Sequence[Mapping[str, Any]], layout: Layout, *, strict: bool = True) -> State:
        """The state from which this rank carries on."""
        found = {self.decode(state, strict=strict) for state in states}
        if len(found) > 1 and (self.recipe.repeat or self.remainder != "uneven"):
            raise StateError("The ranks' states were saved at different steps. Save them all at the same one.")
        # With "uneven", some ranks sit out the last step, which the others' states include.
        progress = max(found, key=lambda each: (each.epoch, each.position))
        state = self.encode(progress)
        finished = 0 < progress.position >= self.pass_end(progress.position, layout)
        return self.next_pass(state, layout) if finished and not self.recipe.repeat else state

    def next_pass(self, state: State, layout: Layout) -> State:
        return self.fresh_state(state["epoch"] + 1, 0, layout)

    def merge(self, state: State, reports: Mapping[int, State], last: int) -> State:
        """The rank's state, given each worker's latest and which of them delivered last."""
        return {key: reports[last][key] for key in state}

    def first_worker(self, state: State) -> int:
        return 0

    def combine(self, states: Sequence[State], layout: Layout) -> State:
        return self.adopt(states, layout)
